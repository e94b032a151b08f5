"""How much data an experiment needs."""
