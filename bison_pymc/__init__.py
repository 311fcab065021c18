"""Edge weights with uncertainty."""
