from soromox.native._fuse import filtered_jit
from soromox.native._fuse import fuse as kernel

__all__ = ["filtered_jit", "kernel"]
