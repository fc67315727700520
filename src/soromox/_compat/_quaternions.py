"""Keeps programs written for upstream 0.5 from giving a task quaternions in the wrong order.

Such a program expects their scalar last, and ours have it first. Nothing in the task tells which
release it was written for, but the constructor that built its robot does. That constructor marks
the robot's structure, which is the one object that all updated copies of a robot share.
"""

import copy
import functools
import weakref
from typing import Any, TypeVar

__all__ = ["install", "marked_scalar_last"]

Structure = TypeVar("Structure")

# They are found by identity, since an equal structure may come from any other constructor.
_marked: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def marked_scalar_last(structure: Structure) -> Structure:
    """An equal structure, for a robot whose program is taken to write the scalar last."""
    own = copy.copy(structure)
    _marked[id(own)] = own
    return own


def _is_marked(model: Any) -> bool:
    """Whether a robot, or any part of it, has such a structure."""
    parts = getattr(model, "parts", ())
    return id(getattr(model, "structure", None)) in _marked or any(
        _is_marked(part.model) for part in parts
    )


def install() -> None:
    """Make `OperationalSpaceDynamics` refuse quaternions for such a robot."""
    # That package imports `soromox.systems`, which imports this module, so it cannot come first.
    from soromox.coordinate_transformations import OperationalSpaceDynamics

    task_class: Any = OperationalSpaceDynamics
    ours = task_class.__init__

    @functools.wraps(ours)
    def constructor(self: Any, *args: Any, **keywords: Any) -> None:
        ours(self, *args, **keywords)
        if self.rotation_representation.name == "QUATERNION" and _is_marked(self.robot):
            raise ValueError(
                "The quaternions of a task are [qw, qx, qy, qz], but `robot` was built as in "
                "SoRoMoX 0.5, which puts the scalar last. Put it first wherever your program "
                "writes out a quaternion or takes one apart, `base_pose` included, and pass "
                '`quaternion_order="wxyz"` to `from_links` or `from_segments`.'
            )

    task_class.__init__ = constructor
