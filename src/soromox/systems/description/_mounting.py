"""The base poses that have names."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from soromox._base.checks import as_finite, as_float, is_traced

__all__ = ["MOUNTINGS", "mounting_pose"]

_ROOT_HALF = math.sqrt(0.5)
# The rotation of each mounting: a planar angle, and a quaternion with its scalar first.
MOUNTINGS = {
    "horizontal": ((0.0,), (1.0, 0.0, 0.0, 0.0)),
    "upright": ((math.pi / 2,), (_ROOT_HALF, 0.0, -_ROOT_HALF, 0.0)),
    "hanging": ((-math.pi / 2,), (_ROOT_HALF, 0.0, _ROOT_HALF, 0.0)),
}


def mounting_pose(is_planar: bool, mounting: str, position: Any) -> Float[Array, " pose"]:
    """With the base at `position`, or at the origin if that is None."""
    dimension = 2 if is_planar else 3
    position = np.zeros(dimension) if position is None else position
    position = as_finite("base_position", position, (dimension,))
    rotation = np.array(MOUNTINGS[mounting][0 if is_planar else 1])
    xp = jnp if is_traced(position) else np
    return as_float("base_pose", xp.concatenate([rotation, position]))
