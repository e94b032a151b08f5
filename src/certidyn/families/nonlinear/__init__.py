"""Nonlinear equations of measured states."""
