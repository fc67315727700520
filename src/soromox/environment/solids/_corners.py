"""The signed distance to a solid whose faces meet at right angles, from that to each face."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from soromox.mechanics.interface import Scalar, norm

__all__ = ["blended_distance", "distance_to_corner"]

# The p of `blended_distance`. A face that is twice as far as the nearest takes 0.05 % off a depth.
_POWER = 8


def distance_to_corner(beyond: Float[Array, " axis"]) -> Scalar:
    """The exact distance of a point that is so far beyond the nearer face along each axis."""
    nearest = beyond.max()
    return jnp.where(nearest > 0, norm(jnp.where(beyond > 0, beyond, 0.0)), nearest)


def blended_distance(beyond: Float[Array, " axis"], widths: Float[Array, " axis"]) -> Scalar:
    """The same outside the solid. Inside, it is −(Σ d⁻ᵖ)^(−1/p) for the depths d below all faces.

    The gradient of the exact distance jumps where two faces are equally near, and this one's does
    not. The solid has these `widths` between its opposite faces.
    """
    nearest = beyond.max()

    def inside() -> Scalar:
        # The result does not depend on this scale, which keeps the powers in range.
        least = jax.lax.stop_gradient(-nearest)
        ratios = least / jnp.concatenate([-beyond, widths + beyond])
        return -least * jnp.sum(ratios**_POWER) ** (-1 / _POWER)

    return jax.lax.cond(nearest < 0, inside, lambda: distance_to_corner(beyond))
