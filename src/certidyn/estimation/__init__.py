"""Fitting, and the results that it returns."""
