"""Read a text log while it is being written."""
