"""Finite-sample bounds."""
