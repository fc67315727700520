"""Compile JAX functions of small arrays to native CPU kernels."""

from soromox.native._fuse import fuse
from soromox.native._switch import use_xla

__all__ = ["fuse", "use_xla"]
