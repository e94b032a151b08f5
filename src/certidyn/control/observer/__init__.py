"""What the plant is doing now: a fit that is run beside it, and corrected by its readings."""
