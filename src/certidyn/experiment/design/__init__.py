"""Which input to apply."""
