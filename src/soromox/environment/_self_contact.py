"""The robot as its own obstacle.

A cell meets the nearest place of the body before it. It may also be wedged between two places. If
it met only the nearer one, its force would jump from one to the other. So the body before it is cut
in two between those places, and the cell meets each stretch.
"""

from collections.abc import Callable
from typing import NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from soromox.environment._obstacles import norm
from soromox.environment._patches import (
    Counterpart,
    Law,
    Near,
    Touch,
    touches,
    velocity_at,
    wrench_at,
)
from soromox.environment._surface import Cell, Surface, parabola
from soromox.mechanics._forces import LowRank
from soromox.mechanics._spatial import Scalar, Vector
from soromox.mechanics._sweep import Sweep
from soromox.native._fuse import call_when
from soromox.native._loops import map_over
from soromox.native._trees import frozen, row

__all__ = ["Body", "has_vague_touch", "self_touches", "strongest_slope"]

_LEAST_CONVEXITY = 0.04
_STIFF_CELLS = 4  # whose slopes reach Newton's matrix


class Place(NamedTuple):
    """On the backbone."""

    cell: Int[Array, ""]
    u: Scalar
    center: Vector
    # How sharply the distance rises to either side: 1 on a straight rod, 0 at a bend's centre.
    convexity: Scalar

    def velocity(self, twists: Float[Array, "cell 3 6"], x: Vector) -> Vector:
        """Of the point x, if it is fixed to the section here."""
        return velocity_at(self.u, x - self.center, row(twists, self.cell))


class _Seen(NamedTuple):
    """On the way along the cells, by one of them."""

    square: Scalar  # of the distance to the cell just passed
    has_receded: Bool[Array, ""]  # whether that distance has grown since `first`
    # Of the cells in reach.
    first: Int[Array, ""]
    second: Int[Array, ""]  # the first one that comes nearer again
    last: Int[Array, ""]


class Stretch(NamedTuple):
    """The cells from `first` to `last`. It is empty if `last` is the smaller."""

    first: Int[Array, ""]
    last: Int[Array, ""]
    cut: Int[Array, ""]  # the cell at whose start it borders on the other stretch; −1 if none


class Seams(NamedTuple):
    """At the start and at the end of each cell.

    Neighbouring parabolas meet at a slight angle. Inside a bend, the nearest point would jump
    there, and a derivative would miss the jump in the force. So both take the mean direction.
    """

    is_smooth: Bool[Array, "cell 2"]  # whether the surface goes on without a step
    turn: Float[Array, "cell 2 3"]  # added to the parabola's tangent

    @staticmethod
    def of(cells: Cell) -> "Seams":
        def between(pair: tuple[Cell, Cell]) -> tuple[Array, Array, Array]:
            a, b = pair
            leaving, entering = parabola(a.position, 1.0)[1], parabola(b.position, 0.0)[1]
            step = jnp.abs(a.radius[2] - b.radius[0]) + norm(a.position[2] - b.position[0])
            is_smooth = (step < 1e-3 * a.radius[2]) & (leaving @ entering > 0)
            ratio = jnp.where(is_smooth, norm(leaving), 1.0) / jnp.where(
                is_smooth, norm(entering), 1.0
            )
            half = jnp.where(is_smooth, (ratio * entering - leaving) / 2, 0.0)
            return is_smooth, half, -half / ratio

        following = jax.tree.map(lambda x: jnp.roll(x, -1, axis=0), cells)
        is_smooth, at_end, at_start = map_over(between, (cells, following))
        both = lambda start, end: jnp.stack([jnp.roll(start, 1, axis=0), end], axis=1)
        return Seams(both(is_smooth, is_smooth), both(at_start, at_end))


@final
class Body(Counterpart):
    """The `cells` along the backbone, as the cell `own` meets them."""

    cells: Cell
    balls: tuple[Array, Array]  # those of the cells
    own: Cell
    # Only `near` needs these.
    stretch: Stretch | None = None  # the one that it meets
    seams: Seams | None = None

    def near(self, x: Vector) -> Near:
        index = frozen(self)._nearest_cell(frozen(x))
        place, distance = self._nearest_on(index, x)
        offset = x - place.center
        # The border between the stretches is nearest only if the other one is nearer still.
        assert self.stretch is not None
        is_own = index + place.u != self.stretch.cut
        return Near(x, distance, offset * (1 / jnp.maximum(norm(offset), 1e-12)), place, is_own)

    def velocity(self, near: Near, x: Vector) -> Vector:
        return near.place.velocity(self.cells.twist, x)

    def stretches(self) -> Stretch:
        """Two, stacked, that hold all cells in reach. The second starts where they near again."""

        def visit(seen: _Seen, item: tuple[Cell, tuple, Array]) -> tuple[_Seen, None]:
            cell, ball, index = item
            offset, is_close = ball[0] - self.own.position[1], self._may_touch(cell, ball)
            square = offset @ offset
            nears_again = is_close & seen.has_receded & (square < seen.square)
            return _Seen(
                square,
                seen.has_receded | ((seen.first < count) & (square > seen.square)),
                jnp.where(is_close, jnp.minimum(seen.first, index), seen.first),
                jnp.where(nears_again, jnp.minimum(seen.second, index), seen.second),
                jnp.where(is_close, index, seen.last),
            ), None

        count = jnp.asarray(len(self.cells.length), np.int32)
        none = _Seen(jnp.zeros_like(self.own.length), jnp.array(False), count, count, 0 * count - 1)
        seen, _ = jax.lax.scan(visit, none, (*self._with_balls(), self._indices()))
        lasts = jnp.stack([jnp.minimum(seen.last, seen.second - 1), seen.last])
        cut = jnp.where(seen.second < count, seen.second, -1)
        return Stretch(jnp.stack([seen.first, seen.second]), lasts, jnp.stack([cut, cut]))

    def least(self, f: Callable[[Scalar, Scalar], Array], cell: Cell) -> Array:
        center, size = cell.ball()

        def compare(least: Scalar, item: tuple[Cell, tuple]) -> tuple[Scalar, None]:
            other, (middle, reach) = item
            speed = norm(cell.twist[1, 3:] - other.twist[1, 3:])
            value = f(norm(middle - center) - size - reach, speed)
            return jnp.where(self._is_apart(other) & (value < least), value, least), None

        return jax.lax.scan(compare, jnp.full_like(f(size, size), np.inf), self._with_balls())[0]

    def _with_balls(self) -> tuple[Cell, tuple]:
        return self.cells, self.balls

    def _indices(self) -> Int[Array, " cell"]:
        return jnp.arange(len(self.cells.length), dtype=np.int32)

    def _may_touch(self, cell: Cell, ball: tuple[Vector, Scalar]) -> Bool[Array, ""]:
        center, size = self.own.ball()
        offset = ball[0] - center
        return self._is_apart(cell) & (offset @ offset < (ball[1] + size) ** 2)

    def _is_apart(self, cell: Cell) -> Bool[Array, ""]:
        """Whether enough backbone lies between the two for the tightest U-turn."""
        return self.own.arc[0] - cell.arc[2] > np.pi / 2 * (self.own.radius[0] + cell.radius[2])

    def _nearest_cell(self, x: Vector) -> Int[Array, ""]:
        assert self.stretch is not None and self.seams is not None
        first, last, _ = self.stretch

        def compare(best: tuple, item: tuple[Cell, Array]) -> tuple:
            (least, nearest), (cell, index) = best, item

            def power(x: Vector, position: Array) -> Scalar:
                offset = x - parabola(position, _along_chord(position, x))[0]
                return offset @ offset - (self.own.radius[0] + cell.radius[1]) ** 2

            far = lambda x, _: jnp.full_like(x[0], np.inf)
            found = jax.lax.cond((first <= index) & (index <= last), power, far, x, cell.position)
            return (jnp.minimum(found, least), jnp.where(found < least, index, nearest)), None

        none: tuple = jnp.full_like(x[0], np.inf), np.int32(0)
        (_, index), _ = jax.lax.scan(compare, none, (self.cells, self._indices()))
        # Outside a bend, chords cannot tell on which side of a border the nearest point is.
        place, distance = self._nearest_on(index, x)
        neighbour = index + ((place.u >= 1) & (index < last)) - ((place.u <= 0) & (index > first))
        is_smooth = row(self.seams.is_smooth, index)
        goes_on = jnp.where(place.u >= 1, is_smooth[1], is_smooth[0])
        return jnp.where(goes_on | (self._nearest_on(neighbour, x)[1] < distance), neighbour, index)

    def _nearest_on(self, index: Int[Array, ""], x: Vector) -> tuple[Place, Scalar]:
        assert self.seams is not None
        position, radius, turn = row(
            (self.cells.position, self.cells.radius, self.seams.turn), index
        )

        def newton(u: Scalar, _: None) -> tuple[Scalar, Scalar]:
            center, tangent, bend = parabola(position, u)
            tangent += turn[0] + u * (turn[1] - turn[0])
            bend += (turn[1] - turn[0]) / 2
            offset, square = x - center, tangent @ tangent
            square = jnp.where(square > 0, square, 1.0)
            slope = offset @ tangent + parabola(radius, u)[1] * norm(offset) * (
                tangent @ tangent > 0
            )
            convexity = 1 - 2 * offset @ bend / square
            return jnp.clip(u + slope / (square * jnp.maximum(convexity, 0.01)), 0, 1), convexity

        u, convexities = jax.lax.scan(newton, _along_chord(position, x), None, 3)
        center = parabola(position, u)[0]
        return Place(index, u, center, convexities[-1]), norm(x - center) - parabola(radius, u)[0]


def has_vague_touch(touches: Touch) -> Bool[Array, ""]:
    """Whether a point that touches lies at the centre of a bend, as in a coil of the body's width.

    All of the bend is then about equally near, and the force jumps from place to place.
    """
    is_vague = lambda x: jnp.any((x.depth > 0) & (x.place.convexity < _LEAST_CONVEXITY))
    return jnp.any(map_over(is_vague, touches))


def self_touches(cells: Cell, law: Law) -> tuple[Touch, Float[Array, "cell 3 6"]]:
    """The touches, stacked by stretch and then by cell, and the wrenches on both their sides."""
    count, balls = len(cells.length), map_over(Cell.ball, frozen(cells))
    stretches = map_over(lambda cell: Body(frozen(cells), balls, cell).stretches(), frozen(cells))

    seams = Seams.of(cells)

    def meet(index: Int[Array, ""], stretch: Stretch) -> tuple[Touch, Array]:
        cell = row(cells, index)
        return touches(cell, Body(cells, balls, cell, stretch, seams), law)

    indices = np.tile(np.arange(count, dtype=np.int32), 2)
    pairs = indices, Stretch(*(x.T.ravel() for x in stretches))
    found, wrenches = map_over(lambda x: call_when(x[1].first <= x[1].last, meet, *x), pairs)
    return found, wrenches[:count] + wrenches[count:] + _reactions(found, count)


def _reactions(touches: Touch, count: int) -> Float[Array, "cell 3 6"]:
    """The wrenches on the cells that have been touched."""

    def on_cell(index: Int[Array, ""]) -> Array:
        def add_point(total: Array, touch: Touch) -> tuple[Array, None]:
            force = jnp.where(touch.place.cell == index, touch.force, 0.0)
            return total - wrench_at(touch.place.u, touch.point - touch.place.center, force), None

        def add_cell(total: Array, points: Touch) -> tuple[Array, None]:
            add = lambda total: jax.lax.scan(add_point, total, points)[0]
            return jax.lax.cond(points.length[0] > 0, add, lambda total: total, total), None

        collect = lambda none: jax.lax.scan(add_cell, none, touches)[0]
        return jax.lax.cond(jnp.any(touches.length[:, 0] > 0), collect, jnp.copy, jnp.zeros((3, 6)))

    return map_over(on_cell, np.arange(count, dtype=np.int32))


def strongest_slope(
    surface: Surface, sweep: Sweep, touches: Touch, law: Law, lead: Scalar
) -> LowRank:
    """Of the cells that press hardest, each as if it did so at one point: a rank of 3 for each.

    Where more cells press hard, Newton's method needs shorter steps.
    """
    pressures = map_over(lambda points: points.length @ points.depth, touches)

    def take_strongest(left: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
        index = jax.lax.argmax(left, 0, np.int32)
        return jnp.where(np.arange(len(left)) == index, 0.0, left), (index, row(left, index) > 0)

    def of_cell(chosen: tuple[Array, Array]) -> tuple[Array, Array]:
        pair, presses = chosen
        points, cell = row(touches, pair), pair % (len(pressures) // 2)
        slope = jax.lax.map(lambda touch: touch.slope(law, lead), points).sum(axis=0)
        middle = jax.tree.map(lambda x: x[1], points)
        sides = jnp.stack([cell, middle.place.cell]), jnp.stack([middle.u, middle.place.u])
        jacobian = lambda side: surface.point_jacobian(sweep, side[0], side[1], middle.point)
        own, other = jax.lax.map(jacobian, sides)
        relative = jnp.where(presses, own - other, 0.0)
        return -lead * slope.T @ relative, relative

    def rows(pressures: Array) -> tuple[Array, ...]:
        chosen = jax.lax.scan(take_strongest, pressures, None, min(_STIFF_CELLS, len(pressures)))[1]
        return tuple(jax.lax.collapse(x.swapaxes(0, 1), 0, 2) for x in map_over(of_cell, chosen))

    active = jnp.any(pressures > 0)
    left, right = call_when(active, rows, pressures)
    return LowRank(left, right, active)


def _along_chord(position: Float[Array, "3 3"], x: Vector) -> Scalar:
    chord = position[2] - position[0]
    square = chord @ chord
    return jnp.clip((x - position[0]) @ (chord / jnp.where(square > 0, square, 1.0)), 0, 1)
