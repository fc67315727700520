"""The cells with which a rigid solid probes for contact.

A cell is a ball that is swept along a parabola through three samples.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

__all__ = ["BALL_PROFILE", "EDGE_RADIUS", "Outline"]

EDGE_RADIUS = 0.02  # of the cells along a sharp edge, over the thickness of their solid

# A ball of radius r is a cell whose three samples lie at its centre. Its radius is r (1 − u²/2), so
# its depth falls off with u as that of the ball does at the distance u r from the deepest point.
# A `length` of r then gives the force of half a ball, and 2r gives that of a whole one.
BALL_PROFILE = 1, 7 / 8, 1 / 2  # not an array, since JAX would remember its first precision


class Outline(NamedTuple):
    """The cells of a rigid shape, in the frame in which the shape is given."""

    position: Float[Array, "cell 3 3"]
    radius: Float[Array, "cell 3"]
    length: Float[Array, " cell"]  # over which its pressure acts; it may exceed the cell's own

    @staticmethod
    def of_balls(centers: Float[Array, "ball 3"], radii: Float[Array, " ball"]) -> "Outline":
        return Outline(
            jnp.stack([centers] * 3, axis=1), radii[:, None] * np.array(BALL_PROFILE), 2 * radii
        )
