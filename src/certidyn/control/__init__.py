"""Controllers from models and certificates."""
