"""Confidence sets and the checks of their assumptions. Nothing here knows about model families."""
