"""Least squares on mergeable statistics. Nothing here knows about dynamics."""

from certidyn.regression.kernel_cache import ensure_kernel_cache

ensure_kernel_cache()  # every kernel lies in this layer or above it
