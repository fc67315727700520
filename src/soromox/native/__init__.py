"""Compile JAX functions of small arrays to native kernels."""

from soromox.native._backend import use_xla
from soromox.native._explain import Report, explain
from soromox.native._fuse import fuse

__all__ = ["Report", "explain", "fuse", "use_xla"]
