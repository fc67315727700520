"""What the other packages of the library may use of this one. It is not for users."""

from soromox.systems.concentric._appearance import SlidingRods

__all__ = ["SlidingRods"]
