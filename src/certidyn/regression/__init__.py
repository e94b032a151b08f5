"""Least squares on mergeable statistics. Nothing here knows about dynamics."""
