"""A finer sum for the patches whose depth is far from a parabola, as it is over a sharp edge.

The solver still sees the few Gauss points of such a patch, each of which pushes in proportion to
δ ∇φ. Their ∇φ get a correction that is linear along the patch. It is chosen so that they give the
force of the finer sum, and the first moment of that force.
"""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from soromox.mechanics.interface import POINTS_PER_PATCH, Scalar, Vector, gauss_legendre
from soromox.native.interface import call_when, map_over

__all__ = ["refined_gradients"]

# Where two patches merge, the force jumps by the error of their sums. With 16 points, that was
# seen to be 0.5 %.
_FINE_POINTS = 32
# The finer sum fades in between these two values of a patch's *roughness*. That is how far the
# parabola through its points misses the depths at its ends, over its mean depth.
_SMOOTH, _ROUGH = 0.03, 0.06
_LEAST_VARIANCE = 0.01  # of the points' fractions, weighted by their loads. Even loads have 1/12.
_FADING = 0.05  # A point fades out if the correction leaves it less than this part of its load.

Gradients = Float[Array, "point 3"]


def refined_gradients(
    pressure_at: Callable[[Scalar], Vector],
    depths: Float[Array, " point"],
    gradients: Gradients,
    end_depths: Float[Array, "2"],
    is_wanted: Bool[Array, ""],
) -> Gradients:
    """The ∇φ with which the points of a patch carry its whole force, at the depths that they have.

    `pressure_at` gives δ ∇φ at a fraction of the patch.
    """
    (nodes, weights), depths = gauss_legendre(POINTS_PER_PATCH), jnp.maximum(depths, 0.0)
    to_ends = np.vander([0.0, 1.0], len(nodes)) @ np.linalg.inv(np.vander(nodes))
    misses, loads = to_ends @ depths - end_depths, weights * depths
    mean = loads.sum()

    def change() -> Gradients:
        fractions, fine_weights = gauss_legendre(_FINE_POINTS)
        pushes = fine_weights[:, None] * map_over(pressure_at, fractions)
        centroid = loads @ nodes / mean
        levers = nodes - centroid
        missing_force = pushes.sum(axis=0) - loads @ gradients
        missing_moment = (fractions - centroid) @ pushes - (loads * levers) @ gradients
        variance = jnp.maximum(loads @ levers**2 / mean, _LEAST_VARIANCE)
        correction = (missing_force + jnp.outer(levers / variance, missing_moment)) / mean
        roughness = jnp.sqrt(misses @ misses) / mean
        rise = jnp.minimum((roughness - _SMOOTH) / (_ROUGH - _SMOOTH), 1.0)
        refined = gradients + rise**2 * (3 - 2 * rise) * correction
        # A point whose load has turned against its normal fades out, so that it never pulls.
        along, square = (jnp.sum(x * gradients, axis=1) for x in (refined, gradients))
        fade = jnp.clip(along / jnp.where(square > 0, _FADING * square, 1.0), 0, 1)
        return fade[:, None] * refined - gradients

    is_rough = (mean > 0) & (misses @ misses > (_SMOOTH * mean) ** 2)
    return gradients + call_when(is_wanted & is_rough, change)
