"""Monte Carlo studies of an experiment."""
