"""Compile JAX functions of small arrays to native CPU kernels."""

from soromox.native._explain import Report, explain
from soromox.native._fuse import fuse
from soromox.native._switch import use_xla

__all__ = ["Report", "explain", "fuse", "use_xla"]
