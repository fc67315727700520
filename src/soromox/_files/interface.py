"""What the other packages of the library may use of this one. It is not for users."""

from soromox._files._reader import Reader

__all__ = ["Reader"]
