"""Models whose state matrix depends on the input."""
