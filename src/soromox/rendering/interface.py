"""What the other packages of the library may use of this one. It is not for users."""

from soromox.rendering._video import Video

__all__ = ["Video"]
