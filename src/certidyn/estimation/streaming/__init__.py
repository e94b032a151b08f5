"""Fits of logs that are too large to load."""
