"""A step test with random signs, whose response is proven with no model."""
