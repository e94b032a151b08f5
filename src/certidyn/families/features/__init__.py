"""Models that are linear in features of the log."""
