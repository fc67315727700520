"""What the other packages of the library may use of this one. It is not for users."""

from soromox.environment._anatomy import Anatomy, Body, Junction, SolidBody, solid_body_of

__all__ = ["Anatomy", "Body", "Junction", "SolidBody", "solid_body_of"]
