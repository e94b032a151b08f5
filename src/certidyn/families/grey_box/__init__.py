"""Differential equations with named parameters."""
