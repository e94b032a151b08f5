"""Causes of a misfit, each named only if a model of it explains the log better."""
