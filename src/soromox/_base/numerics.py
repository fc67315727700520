"""Small pieces of linear algebra that statics, fits and planners share."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import lineax as lx
import numpy as np
from jaxtyping import Array, Bool, Float

__all__ = ["diagonal", "least_in_box", "precision", "solve", "solve_free"]

Vector = Float[Array, " n"]
Square = Float[Array, "n n"]


def precision(power: float) -> float:
    """A power of the rounding error, so that one tolerance serves 32 and 64 bits."""
    return float(jnp.finfo(jnp.result_type(float)).eps) ** power


def diagonal(matrix: Float[Array, "... n n"]) -> Float[Array, "... n"]:
    return matrix[(..., *np.diag_indices(matrix.shape[-1]))]


def solve(matrix: Square, vector: Vector) -> Vector:
    return lx.linear_solve(lx.MatrixLinearOperator(matrix), vector, lx.LU(), throw=False).value


def solve_free(H: Square, b: Vector, free: Bool[Array, " n"]) -> Vector:
    """H⁻¹ b among the `free` unknowns that have any effect, and zero for the others."""
    size = jnp.abs(diagonal(H))
    free = free & (size > 0)
    scale = jnp.where(free, jax.lax.rsqrt(jnp.where(free, size, 1.0)), 0.0)
    matrix = scale[:, None] * H * scale + jnp.diag(jnp.where(free, precision(1), 1.0))
    return scale * solve(matrix, scale * b)


class _ActiveSet(NamedTuple):
    d: Vector
    free: Bool[Array, " n"]  # the entries that no wall of the box holds
    has_changed: Bool[Array, ""]
    rounds: Array | int


def least_in_box(
    H: Square, g: Vector, lower: Vector, upper: Vector, solve_free: Callable = solve_free
) -> Vector:
    """The minimum of gᵀd + ½ dᵀH d in a box about d = 0, by the primal active-set method."""
    index = np.arange(len(g))

    def improve(state: _ActiveSet) -> _ActiveSet:
        # Move toward the minimum among the free entries, as far as the first wall.
        move = -solve_free(H, g + H @ state.d, state.free)
        wall = jnp.where(move > 0, upper, lower)
        room = jnp.where(move == 0, np.inf, (wall - state.d) / move)
        blocked = (index == jnp.argmin(room)) & (room < 1)
        d = jnp.where(blocked, wall, state.d + jnp.minimum(room.min(), 1.0) * move)
        # If no wall was met, release the entry that is pulled hardest away from its own.
        slope = g + H @ d
        inward = ~state.free & jnp.where(slope < 0, d < upper, d > lower) & ~blocked.any()
        pull = jnp.where(inward & (diagonal(H) > 0), slope**2 / diagonal(H), 0.0)
        released = (index == jnp.argmax(pull)) & (pull > 0)
        free = (state.free & ~blocked) | released
        return _ActiveSet(d, free, (blocked | released).any(), state.rounds + 1)

    def goes_on(state: _ActiveSet) -> Bool[Array, ""]:
        return state.has_changed & (state.rounds < 4 * len(g) + 4)

    start = _ActiveSet(
        jnp.zeros_like(g), jnp.where(g < 0, upper > 0, lower < 0), jnp.array(True), 0
    )
    return jax.lax.while_loop(goes_on, improve, start).d
