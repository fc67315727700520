"""A small quadratic program with bounds on its unknowns, and any number of other inequalities."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from soromox._base.numerics import diagonal, precision
from soromox.native.interface import in_memory, map_over, row, times

__all__ = ["NO_ROW", "Minimum", "Polytope", "held_rows", "least_in_polytope"]

Vector = Float[Array, " n"]

NO_ROW = -1  # in a slot that holds none
_ROUNDS_PER_UNKNOWN = (
    8  # Each needs one or two. The limit only ends a cycle at a degenerate vertex.
)


class Polytope(NamedTuple):
    """All x with lower ≤ x ≤ upper and `margins` + `normals` x ≥ 0."""

    lower: Vector
    upper: Vector
    normals: Float[Array, "rows n"]
    margins: Float[Array, " rows"]


class Minimum(NamedTuple):
    """No more rows than unknowns can hold it back, so those that do are listed in a few slots."""

    x: Vector
    side: Vector  # −1 for an unknown that is held at its lower bound, 1 at its upper, and else 0
    rows: Int[Array, " slots"]
    multipliers: Float[Array, " slots"]


def held_rows(table: Float[Array, "rows ..."], rows: Int[Array, " slots"]) -> Array:
    """The row of the table for each slot, and zeros for an empty one."""
    if not len(rows):
        return table[:0]
    table = in_memory(table)
    return jax.lax.map(lambda i: jnp.where(i == NO_ROW, 0, row(table, jnp.maximum(i, 0))), rows)


class _Round(NamedTuple):
    point: Minimum
    has_changed: Bool[Array, ""]
    number: Array | int


def least_in_polytope(H: Float[Array, "n n"], g: Vector, polytope: Polytope) -> Minimum:
    """The minimum of gᵀx + ½ xᵀH x, by the primal active-set method (Nocedal and Wright, 16.5).

    It starts at the point within the bounds that is nearest to zero, which must meet all rows. An
    unknown without curvature stays there.
    """
    n, num_rows = len(g), len(polytope.margins)
    has_effect, start = diagonal(H) > 0, jnp.clip(0.0, polytope.lower, polytope.upper)
    scale = jax.lax.rsqrt(jnp.where(has_effect, diagonal(H), 1.0))
    H, g = scale[:, None] * H * scale + precision(1) * np.eye(n), scale * g
    lower, upper = (jnp.where(has_effect, x, start) / scale for x in polytope[:2])
    unknowns, slots = np.arange(n), np.arange(min(n, num_rows))

    def normalized(item: tuple[Vector, Array]) -> tuple[Vector, Array, Array]:
        normal = item[0] * scale * has_effect
        factor = jax.lax.rsqrt(jnp.where(normal @ normal > 0, normal @ normal, 1.0))
        return factor * normal, factor * item[1], factor

    if num_rows:
        C, margins, factors = map_over(normalized, (polytope.normals, polytope.margins))
    else:
        C, margins, factors = polytope.normals, polytope.margins, polytope.margins

    def first_row_met(x: Vector, move: Vector, held: Array) -> tuple[Array, Array]:
        """Its index, and the fraction of the move at which it is met."""
        # A row that depends on those that are held changes only by rounding, as they do.
        rounding = precision(3 / 4) * jnp.abs(move).max() + 10 * jnp.abs(held @ move).max()

        def room(item: tuple[Vector, Array]) -> Array:
            rate, margin = item[0] @ move, jnp.maximum(item[1] + item[0] @ x, 0.0)
            return jnp.where(rate < -rounding, margin / -rate, np.inf)

        rooms = map_over(room, (C, margins))
        return jax.lax.argmin(rooms, 0, np.int32), rooms.min()

    def improve(old: _Round) -> _Round:
        x, side, rows, _ = old.point
        is_free, is_used, held = side == 0, rows != NO_ROW, held_rows(C, rows)
        # Move toward the minimum along all that is held, as far as the first other limit.
        among_free = jnp.where(is_free[:, None] & is_free, H, np.eye(n))
        system = jnp.block(
            [[among_free, -(held * is_free).T], [held * is_free, jnp.diag(1.0 - is_used)]]
        )
        force = jnp.where(is_free, -g - times(H, x), 0.0)
        move, multipliers = jnp.split(jnp.linalg.solve(system, jnp.pad(force, (0, len(rows)))), [n])
        move = jnp.where(is_free & (is_used.sum() < is_free.sum()), move, 0.0)
        wall = jnp.where(move > 0, upper, lower)
        to_walls = jnp.where(move == 0, np.inf, jnp.maximum((wall - x) / move, 0.0))
        met, to_row = first_row_met(x, move, held) if num_rows else (NO_ROW, jnp.array(np.inf))
        fraction = jnp.minimum(jnp.minimum(to_walls.min(), to_row), 1.0)
        is_blocked = fraction < 1
        hits_wall = is_blocked & (unknowns == jnp.argmin(to_walls)) & (to_walls <= to_row)
        x = jnp.where(hits_wall, wall, x + fraction * move)
        # If no limit was met, release the one from which x is pulled away hardest.
        slope = g + times(H, x) - multipliers @ held
        pulls = jnp.append(jnp.where(lower < upper, side * slope, 0.0), -multipliers * is_used)
        is_released = (np.arange(len(pulls)) == jnp.argmax(pulls)) & (pulls > 0) & ~is_blocked
        side = jnp.where(hits_wall, jnp.sign(move), jnp.where(is_released[:n], 0.0, side))
        if num_rows:
            is_filled = is_blocked & ~hits_wall.any() & (slots == jnp.argmin(rows))
            rows = jnp.where(is_filled, met, jnp.where(is_released[n:], NO_ROW, rows))
        has_changed = is_blocked | is_released.any()
        return _Round(Minimum(x, side, rows, multipliers), has_changed, old.number + 1)

    x = start / scale
    slope = g + times(H, x)
    side = jnp.where((x == lower) & (slope >= 0), -1.0, jnp.where(x == upper, 1.0 * (slope < 0), 0))
    none = jnp.full(len(slots), NO_ROW, np.int32)
    first = _Round(Minimum(x, side, none, jnp.zeros(len(slots))), jnp.array(True), 0)
    goes_on = lambda last: last.has_changed & (last.number < _ROUNDS_PER_UNKNOWN * n)
    x, side, rows, multipliers = jax.lax.while_loop(goes_on, improve, first).point
    return Minimum(scale * x, side, rows, jnp.maximum(multipliers, 0) * held_rows(factors, rows))
