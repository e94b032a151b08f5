"""Whether a fitted model still holds on another log, and what has changed."""
