"""Linear models of measured states."""
