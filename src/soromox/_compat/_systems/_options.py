"""The keywords that all constructors of upstream 0.5 share."""

from typing import Any

import numpy as np
from jaxtyping import Array, ArrayLike, Float

from soromox import _checks

__all__ = ["constructor_keywords", "scalar_first"]


def scalar_first(base_pose: ArrayLike | None) -> Float[Array, "7"] | None:
    """Our `[qw, qx, qy, qz, x, y, z]`, from upstream 0.5's `[qx, qy, qz, qw, x, y, z]`."""
    if base_pose is None:
        return None
    layout = "[qx, qy, qz, qw, x, y, z]"
    _checks.as_finite("base_pose", base_pose, (7,), layout)
    pose = _checks.as_numbers("base_pose", base_pose)
    if not _checks.is_traced(pose) and np.linalg.norm(pose[:4]) <= 1e-12:
        raise ValueError(
            f"`base_pose` is {layout} here, and its quaternion must not be zero. For no rotation, "
            "start it with [0, 0, 0, 1]."
        )
    return _checks.as_float("base_pose", pose[np.array([3, 0, 1, 2, 4, 5, 6])])


def constructor_keywords(
    *, floating_base: bool = False, backend: str = "auto", **others: Any
) -> tuple[dict[str, Any], bool]:
    """The keywords that are left for our own constructor, and whether the base is to float."""
    if backend not in ("auto", "jax"):
        raise ValueError(
            f'`backend` must be "auto" or "jax", which are the same here; got {backend!r}. '
            "Leave it out."
        )
    return others, _checks.as_switch("floating_base", floating_base)
