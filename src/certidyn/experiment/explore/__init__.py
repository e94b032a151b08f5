"""Experiments that redesign their input as they run."""
