"""Linear models whose state is hidden, or is measured with noise."""
