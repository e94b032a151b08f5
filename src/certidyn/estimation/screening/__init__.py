"""Find the values in a log that are no readings of the plant, before any model is fitted."""
