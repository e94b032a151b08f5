"""What is worked out from a system: its steady state, its linearisation and its factors."""
