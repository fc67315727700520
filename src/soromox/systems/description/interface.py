"""What the other packages of the library may use of this one. It is not for users."""

from soromox.systems.description._distant_paths import distant_paths_allowed
from soromox.systems.description._fields import (
    MAX_GAUSS_POINTS,
    ample_gauss_points,
    as_choice,
    as_number_of,
)
from soromox.systems.description._mounting import MOUNTINGS, mounting_pose
from soromox.systems.description._quaternion_order import expects_scalar_last

__all__ = [
    "MAX_GAUSS_POINTS",
    "MOUNTINGS",
    "ample_gauss_points",
    "as_choice",
    "as_number_of",
    "distant_paths_allowed",
    "expects_scalar_last",
    "mounting_pose",
]
