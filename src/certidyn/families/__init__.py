"""Model families: systems, which hold numbers, and structures, which say what to fit."""
