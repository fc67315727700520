"""The pieces of 4 × 4 transforms, which `se2`, `se3` and `poses` share."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from soromox._base.checks import as_shaped
from soromox.geometry._screw import Twist, Vector, cross, stumpff

__all__ = ["Transform", "rotation_and_position", "transform_of", "twist_to"]

Transform = Float[Array, "4 4"]


def twist_to(omega: Vector, position: Vector) -> Twist:
    """The twist that reaches a position while it turns by ω, which may be anything under 2π."""
    c, turned = stumpff(omega @ omega), cross(omega, position)
    v = position - turned / 2 + (c[3] - 2 * c[4]) / (2 * c[2]) * cross(omega, turned)
    return jnp.concatenate([omega, v])


def transform_of(R: Float[Array, "3 3"], p: Vector) -> Transform:
    return jnp.vstack([jnp.column_stack([R, p]), np.eye(4)[3]])


def rotation_and_position(transform: Transform) -> tuple[Float[Array, "3 3"], Vector]:
    g = as_shaped("transform", transform, (4, 4))
    return g[:3, :3], g[:3, 3]
