"""Joint models of ties and outcomes."""
