"""Choosing by the clock: each site is timed alone on the local GPU, and the whole engine has the last word."""

from . import kernels, rewrites

__all__ = ["kernels", "rewrites"]
