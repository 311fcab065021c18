"""What both packages share; nothing here imports PyMC."""
