"""Model families. Each folder holds one family's structure, system, fit and kernels."""
