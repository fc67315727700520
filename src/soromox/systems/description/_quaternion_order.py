"""Base poses whose quaternion may have its scalar first or last.

A program for SoRoMoX 0.5 expects the scalar last, and ours have it first. Nothing in a task tells
which release it was written for, but the constructor that built its robot does. That constructor
marks the robot's structure, which is the one object that all updated copies of a robot share.
"""

import copy
import weakref
from typing import Any, TypeVar

import numpy as np
from jaxtyping import ArrayLike

from soromox._base import checks
from soromox.systems.description._fields import as_choice

__all__ = ["as_quaternion_order", "expects_scalar_last", "marked_scalar_last", "scalar_first"]

Structure = TypeVar("Structure")

# They are found by identity, since an equal structure may come from any other constructor.
_marked: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def as_quaternion_order(value: Any) -> str:
    return as_choice(("wxyz", "xyzw"), "quaternion_order", value)


def scalar_first(base_pose: ArrayLike | None, quaternion_order: str) -> ArrayLike | None:
    """`[qw, qx, qy, qz, x, y, z]`, from a pose whose quaternion has the given order."""
    if as_quaternion_order(quaternion_order) == "wxyz" or base_pose is None:
        return base_pose
    layout = "[qx, qy, qz, qw, x, y, z]"
    checks.as_finite("base_pose", base_pose, (7,), layout)
    pose = checks.as_numbers("base_pose", base_pose)
    if not checks.is_traced(pose) and np.linalg.norm(pose[:4]) <= 1e-12:
        raise ValueError(
            f"`base_pose` is {layout} here, and its quaternion must not be zero. For no rotation, "
            "start it with [0, 0, 0, 1]."
        )
    return checks.as_float("base_pose", pose[np.array([3, 0, 1, 2, 4, 5, 6])])


def marked_scalar_last(structure: Structure) -> Structure:
    """An equal structure, for a robot whose program is taken to write the scalar last."""
    own = copy.copy(structure)
    _marked[id(own)] = own
    return own


def expects_scalar_last(model: object) -> bool:
    """Whether a robot, or any part of it, has a structure that was marked so."""
    parts = getattr(model, "parts", ())
    return id(getattr(model, "structure", None)) in _marked or any(
        expects_scalar_last(part.model) for part in parts
    )
