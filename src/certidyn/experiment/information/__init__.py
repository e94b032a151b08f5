"""What a coming experiment will tell about the quantities of a tolerance, for a fit of any family."""
