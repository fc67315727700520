"""What the other packages of the library may use of this one. It is not for users."""

from soromox.native.c._c_emit import c_function

__all__ = ["c_function"]
