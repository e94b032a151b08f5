"""Markov jump models, with modes that are logged or hidden."""
