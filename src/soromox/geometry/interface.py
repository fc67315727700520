"""What the other packages of the library may use of this one. It is not for users."""

from soromox.geometry._polylines import arc_lengths, interpolate, transported_frames
from soromox.geometry._screw import Scalar, Screw, Twist, Vector, cross, skew, stumpff

__all__ = [
    "Scalar",
    "Screw",
    "Twist",
    "Vector",
    "arc_lengths",
    "cross",
    "interpolate",
    "skew",
    "stumpff",
    "transported_frames",
]
