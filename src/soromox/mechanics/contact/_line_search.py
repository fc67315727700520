"""How far to go along a step of Newton's method, by the slope of a convex function."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from soromox.mechanics.chain._spatial import Scalar

__all__ = ["line_search"]

_MOST_TRIES = 8
_SLOPE_LEFT = 0.5  # of the slope at the start of the step, with which the search may end
_SURELY_LITTLE = 0.05  # of a guess of that slope, below which it need not be found


class _Search(NamedTuple):
    length: Scalar  # to be tried next, or the result
    bracket: Float[Array, "2"]  # the lengths between which the slope is zero
    slopes: Float[Array, "2"]  # at those
    first_slope: Scalar
    count: Array  # type: ignore[assignment]
    is_running: Bool[Array, ""]


def line_search(
    slope_at: Callable[[Scalar], Scalar], guessed_slope: Scalar, is_needed: Array
) -> Scalar:
    """The fraction of the step at which the function has about stopped falling; 1 if it never does.

    It tries the whole step, then its start, and then narrows the two down by false position.
    """

    def try_length(old: _Search) -> _Search:
        slope, is_end, is_start = slope_at(old.length), old.count == 0, old.count == 1
        first_slope = jnp.where(is_start, slope, old.first_slope)
        replaces = (is_start | (slope < 0)) == np.array([True, False])
        bracket, slopes = (
            jnp.where(replaces, old.length, old.bracket),
            jnp.where(replaces, slope, old.slopes),
        )
        allowed = -jnp.where(is_end, _SURELY_LITTLE, _SLOPE_LEFT) * first_slope
        takes_whole = (is_end & (slope <= allowed)) | (
            is_start & ((slopes[1] <= allowed) | ~(slope < 0))
        )
        is_done = takes_whole | ((old.count > 1) & (jnp.abs(slope) <= allowed))
        fraction = jnp.clip(slopes[0] / (slopes[0] - slopes[1]), 0.1, 0.9)
        following = jnp.where(is_end, 0.0, bracket[0] + fraction * (bracket[1] - bracket[0]))
        length = jnp.where(takes_whole, 1.0, jnp.where(is_done, old.length, following))
        is_running = ~is_done & (old.count + 1 < _MOST_TRIES)
        return _Search(length, bracket, slopes, first_slope, old.count + 1, is_running)

    first_slope, none = -jnp.abs(guessed_slope), jnp.zeros((), np.int32)
    first = _Search(jnp.ones(()), jnp.array([0.0, 1.0]), jnp.zeros(2), first_slope, none, is_needed)
    return jax.lax.while_loop(lambda search: search.is_running, try_length, first).length
