"""A warning for programs written for upstream 0.5 that describe a task with quaternions.

Such a program expects their scalar last, and ours have it first. Nothing in the task tells which
release it was written for, but the constructor that built its robot does.
"""

import functools
import warnings
from typing import Any

__all__ = ["install", "note_scalar_last_program"]

_is_scalar_last_program = False


def note_scalar_last_program() -> None:
    """Remember that this process has built a spatial robot in the way that only 0.5 has."""
    global _is_scalar_last_program
    _is_scalar_last_program = True


def install() -> None:
    """Make `OperationalSpaceDynamics` warn when such a program asks it for quaternions."""
    # That package imports `soromox.systems`, which imports this module, so it cannot come first.
    from soromox.coordinate_transformations import OperationalSpaceDynamics

    task_class: Any = OperationalSpaceDynamics
    ours = task_class.__init__

    @functools.wraps(ours)
    def constructor(self: Any, *args: Any, **keywords: Any) -> None:
        ours(self, *args, **keywords)
        has_quaternions = self.rotation_representation.name == "QUATERNION" and not self.is_planar
        if has_quaternions and _is_scalar_last_program:
            warnings.warn(
                "The quaternions of this task are [qw, qx, qy, qz], with the scalar first, whereas "
                "SoRoMoX 0.5 puts it last. Reorder any that your program writes out or takes "
                "apart; those from `operational_space_poses` can be passed on as they are.",
                UserWarning,
                stacklevel=4,
            )

    task_class.__init__ = constructor
