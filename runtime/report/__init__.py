"""What `obliq inspect` shows."""
