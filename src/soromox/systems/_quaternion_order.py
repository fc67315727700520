"""Base poses whose quaternion may have its scalar first or last."""

from typing import Any

import numpy as np
from jaxtyping import ArrayLike

from soromox import _checks
from soromox.systems._fields import as_choice

__all__ = ["as_quaternion_order", "scalar_first"]


def as_quaternion_order(value: Any) -> str:
    return as_choice(("wxyz", "xyzw"), "quaternion_order", value)


def scalar_first(base_pose: ArrayLike | None, quaternion_order: str) -> ArrayLike | None:
    """`[qw, qx, qy, qz, x, y, z]`, from a pose whose quaternion has the given order."""
    if as_quaternion_order(quaternion_order) == "wxyz" or base_pose is None:
        return base_pose
    layout = "[qx, qy, qz, qw, x, y, z]"
    _checks.as_finite("base_pose", base_pose, (7,), layout)
    pose = _checks.as_numbers("base_pose", base_pose)
    if not _checks.is_traced(pose) and np.linalg.norm(pose[:4]) <= 1e-12:
        raise ValueError(
            f"`base_pose` is {layout} here, and its quaternion must not be zero. For no rotation, "
            "start it with [0, 0, 0, 1]."
        )
    return _checks.as_float("base_pose", pose[np.array([3, 0, 1, 2, 4, 5, 6])])
