"""Follow a live experiment, and say when it can stop."""
