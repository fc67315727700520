"""How far a strand is certainly clear of a solid, so that the search can pass over its pieces.

A point at the distance d from the solid is the centre of an empty ball. Two such balls hold a
cylinder of the radius R between their centres, if those are at most √(d₀² − R²) + √(d₁² − R²)
apart. Where a strand grazes a wall, that is many times as far as the gaps d − R reach.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from soromox.environment.contact._cells import Cell, parabola
from soromox.mechanics.interface import Scalar, Vector, norm
from soromox.native.interface import choose

__all__ = ["clear_until"]

_BOLDNESS = 0.85  # of the stride that would just do if the distance stayed the same


class _Walk(NamedTuple):
    u: Scalar  # up to which the cell is clear
    distance: Scalar  # there
    stride: Scalar  # to try next


def clear_until(
    cell: Cell,
    distance_of: Callable[[Vector], Scalar],
    start: Scalar,
    distance: Scalar,
    margin: Scalar,
    shortest: Scalar,
    is_wanted: Bool[Array, ""],
) -> Scalar:
    """A u up to which a round cell keeps the margin, from the `start` that has this `distance`.

    Strides under the `shortest` are not worth trying.
    """
    _, tangent, bend = map(norm, parabola(cell.position, 0.5))
    widest = cell.radius.max() + jnp.abs(parabola(cell.radius, 0.5)[2]) / 16

    def reach(distance: Scalar, stride: Scalar | float) -> Scalar:
        """In u. The cylinder has to hold the cell's bulge over the stride too."""
        radius = widest + margin + bend * stride**2 / 4
        half_length = jnp.sqrt(distance**2 - radius**2) / (tangent + bend)
        return jnp.where(distance > radius, half_length, -1.0)

    def from_place(u: Scalar, distance: Scalar) -> _Walk:
        return _Walk(u, distance, 2 * _BOLDNESS * reach(distance, 0.0))

    def try_stride(old: _Walk) -> _Walk:
        u = jnp.minimum(old.u + old.stride, 1.0)
        stride, distance = u - old.u, distance_of(parabola(cell.position, u)[0])
        reaches = jnp.stack([reach(old.distance, stride), reach(distance, stride)])
        is_clear = (reaches.min() > 0) & (reaches.sum() >= stride)
        return choose(is_clear, from_place(u, distance), old._replace(stride=stride / 2))

    goes_on = lambda at: is_wanted & (at.u < 1) & (at.stride > shortest)
    return jax.lax.while_loop(goes_on, try_stride, from_place(start, distance)).u
