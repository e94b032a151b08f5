"""What all fits share, and the results that they return."""
