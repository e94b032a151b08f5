"""Logged data and the validation of what users pass in."""
