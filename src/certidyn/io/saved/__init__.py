"""The files that `save` writes."""
