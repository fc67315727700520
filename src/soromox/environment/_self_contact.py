"""Backbones against themselves and against each other.

A cell meets the nearest place of the cells before it. It may also be wedged between several places.
If it met only the nearest one, its force would jump from one to another. So the cells before it are
cut into stretches between those places, and it meets each stretch.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from soromox.environment._cells import Cell, norm, parabola
from soromox.environment._patches import (
    Counterpart,
    Law,
    Near,
    Touch,
    touches,
    velocity_at,
    wrench_at,
)
from soromox.environment._strands import nearest_disc
from soromox.environment._surface import Hull
from soromox.mechanics._spatial import Scalar, Vector
from soromox.native._fuse import call_when
from soromox.native._loops import map_over, sum_by
from soromox.native._trees import frozen, row

__all__ = ["Backbones", "OwnPairs", "Parts", "has_vague_touch", "is_folded", "self_touches"]

_LEAST_CONVEXITY = 0.04


class Place(NamedTuple):
    """On the backbone."""

    cell: Int[Array, ""]
    u: Scalar
    center: Vector
    # How sharply the distance rises to either side: 1 on a straight rod, 0 at a bend's centre.
    convexity: Scalar
    touches_border: Any = False  # whether the point also touches where the two stretches meet

    def velocity(self, twists: Float[Array, "cell 3 6"], x: Vector) -> Vector:
        """Of the point x, if it is fixed to the section here."""
        return velocity_at(self.u, x - self.center, row(twists, self.cell))


class Parts(NamedTuple):
    """Of several backbones."""

    of_cell: Int[Array, " cell"]
    may_meet: Bool[Array, "cell part"]


class OwnPairs(NamedTuple):
    """Each strand of each cell with each of its stretches."""

    stretch: Int[np.ndarray, " pair"]
    cell: Int[np.ndarray, " pair"]
    strand: Int[np.ndarray, " pair"]


class Stretch(NamedTuple):
    """The cells from `first` to `last`. It is empty if `last` is the smaller."""

    first: Int[Array, ""]
    last: Int[Array, ""]
    # The cells at whose starts it borders on the stretch before and on the next one; −1 if none.
    cuts: Int[Array, "2"]


class _Seen(NamedTuple):
    """On the way along the cells, by one of them."""

    square: Scalar  # of the distance to the cell just passed
    has_receded: Bool[Array, ""]  # whether that distance has grown within the current stretch
    part: Int[Array, ""]  # of the last cell in reach
    current: Int[Array, ""]  # the stretch; −1 before the first
    firsts: Int[Array, " stretch"]
    lasts: Int[Array, " stretch"]
    cuts: Int[Array, " stretch"]  # at their starts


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
class Backbones(Counterpart):
    """The `cells` of all backbones, as the cell `own` meets them."""

    cells: Cell
    balls: tuple[Array, Array]  # those of the cells
    parts: Parts | None  # None for one backbone
    own: Cell
    own_index: Int[Array, ""]
    # Only `near` needs these.
    stretch: Stretch | None = None  # the one that it meets
    seams: Seams | None = None

    def near(self, x: Vector) -> Near:
        index = frozen(self)._nearest_cell(frozen(x))
        place, distance = self._nearest_on(index, x)
        offset = x - place.center
        if self.cells.section is not None:
            center, radius = nearest_disc(row(self.cells.section, index), place.u, place.center, x)
            offset, distance = x - center, norm(x - center) - radius
        assert self.stretch is not None

        def touches_border(cut: Array) -> Bool[Array, ""]:
            starts = self.cells.position[:, 0], self.cells.radius[:, 0]
            border, radius = row(starts, jnp.maximum(cut, 0))
            return (cut >= 0) & (norm(x - border) < radius + self.own.radius.max())

        # A border between stretches is nearest only if the other stretch is nearer still.
        before, after = self.stretch.cuts
        is_own = (index + place.u != before) & (index + place.u != after)
        place = place._replace(touches_border=touches_border(before) | touches_border(after))
        return Near(x, distance, offset * (1 / jnp.maximum(norm(offset), 1e-12)), place, is_own)

    def velocity(self, near: Near, x: Vector) -> Vector:
        return near.place.velocity(self.cells.twist, x)

    def stretches(self, count: int) -> Stretch:
        """Stacked. They hold all cells in reach, and the last one all that the others leave.

        A new one starts with each backbone, and where the cells come nearer again.
        """
        slots = np.arange(count, dtype=np.int32)

        def visit(seen: _Seen, item: tuple[Cell, tuple, Array]) -> tuple[_Seen, None]:
            cell, ball, index = item
            offset, is_close = ball[0] - self.own.position[1], self._may_touch(cell, ball, index)
            square, part = offset @ offset, self._part(index)
            is_cut = (part == seen.part) & seen.has_receded & (square < seen.square)
            starts = is_close & (is_cut | (part != seen.part)) & (seen.current < count - 1)
            current = seen.current + starts
            is_new, ends_here = (
                starts & (slots == current),
                starts & is_cut & (slots == current - 1),
            )
            lasts = jnp.where(ends_here, index - 1, seen.lasts)
            return _Seen(
                square,
                ~starts & (seen.has_receded | (square > seen.square)),
                jnp.where(is_close, part, seen.part),
                current,
                jnp.where(is_new, index, seen.firsts),
                jnp.where(is_close & (slots == current), index, lasts),
                jnp.where(is_new & is_cut, index, seen.cuts),
            ), None

        none = jnp.full(count, -1, np.int32)
        zero = jnp.zeros_like(self.own.length)
        first = _Seen(zero, jnp.array(False), none[0], none[0], 0 * none, none, none)
        seen, _ = jax.lax.scan(visit, first, (self.cells, self.balls, self._indices()))
        cuts = jnp.stack([seen.cuts, jnp.append(seen.cuts[1:], none[0])], axis=1)
        return Stretch(seen.firsts, seen.lasts, cuts)

    def least(self, f: Callable[[Scalar, Scalar], Array], cell: Cell) -> Array:
        center, size = cell.ball()

        def compare(least: Scalar, item: tuple[Cell, tuple, Array]) -> tuple[Scalar, None]:
            other, (middle, reach), index = item
            speed = norm(cell.twist[1, 3:] - other.twist[1, 3:])
            value = f(norm(middle - center) - size - reach, speed)
            return jnp.where(self._is_apart(other, index) & (value < least), value, least), None

        items = self.cells, self.balls, self._indices()
        return jax.lax.scan(compare, jnp.full_like(f(size, size), np.inf), items)[0]

    def _indices(self) -> Int[Array, " cell"]:
        return jnp.arange(len(self.cells.length), dtype=np.int32)

    def _part(self, index: Int[Array, ""]) -> Int[Array, ""]:
        return jnp.zeros_like(index) if self.parts is None else row(self.parts.of_cell, index)

    def _may_touch(self, cell: Cell, ball: tuple[Vector, Scalar], index: Array) -> Bool[Array, ""]:
        center, size = self.own.ball()
        offset = ball[0] - center
        return self._is_apart(cell, index) & (offset @ offset < (ball[1] + size) ** 2)

    def _is_apart(self, cell: Cell, index: Int[Array, ""]) -> Bool[Array, ""]:
        """Whether it lies on an earlier backbone, or far enough back for the tightest U-turn."""
        far_back = self.own.arc[0] - cell.arc[2] > np.pi / 2 * (self.own.radius[0] + cell.radius[2])
        if self.parts is None:
            return far_back
        own, other, table = self._part(self.own_index), self._part(index), self.parts.may_meet
        may_meet = lambda cell, part: row(table.ravel(), cell * table.shape[1] + part)
        is_allowed = may_meet(self.own_index, other) & may_meet(index, own)
        return is_allowed & jnp.where(own == other, far_back, index < self.own_index)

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


def has_vague_touch(touches: Touch, pairs: OwnPairs) -> Bool[Array, ""]:
    """Whether a point that touches lies at the centre of a bend, as in a coil of the body's width.

    All of the bend is then about equally near, and the force jumps from place to place.
    """

    def of_pair(points: Touch) -> tuple[Array, Array]:
        presses, place = points.depth > 0, points.place
        is_flat = place.convexity < _LEAST_CONVEXITY
        return jnp.any(presses & is_flat), jnp.any(presses & place.touches_border)

    is_flat, is_at_border = map_over(of_pair, touches)
    at_borders = is_at_border.reshape(pairs.stretch.max() + 1, -1).sum(axis=0)
    return jnp.any(is_flat) | jnp.any(at_borders > 1)


def is_folded(hulls: Hull, parts: Int[np.ndarray, " hull"]) -> Bool[Array, ""]:
    """False only if the backbones cannot be touching themselves or each other.

    Two places that touch have at least π/2 − 1 of their radii more backbone than air between them.
    So has any stretch that holds both.
    """
    gaps = map_over(lambda x: norm(x[0] - x[1]), (hulls.start, jnp.roll(hulls.end, 1, axis=0)))
    items = hulls, jnp.cumsum(hulls.length + gaps), parts

    def meets_an_earlier_one(own: tuple) -> Bool[Array, ""]:
        def compare(found: Array, other: tuple) -> tuple[Array, None]:
            (a, a_end, a_part), (b, b_end, b_part) = own, other
            slack = a_end - (b_end - b.length) - norm(a.end - b.start)
            is_slack = (slack > 0.25 * (a.least_radius + b.least_radius)) | (a_part != b_part)
            is_close = norm(a.ball()[0] - b.ball()[0]) < a.ball()[1] + b.ball()[1]
            return found | (is_slack & is_close), None

        return jax.lax.scan(compare, jnp.array(False), items)[0]

    return jnp.any(map_over(meets_an_earlier_one, items))


def self_touches(
    cells: Cell, parts: Parts | None, pairs: OwnPairs, law: Law
) -> tuple[Touch, Float[Array, "cell 3 6"]]:
    """The touches of the pairs, and the wrenches on both their sides."""
    count, balls = len(cells.length), map_over(Cell.ball, frozen(cells))
    seams, most = Seams.of(cells), int(pairs.stretch.max()) + 1

    def stretches_of(own: tuple[Cell, Array]) -> Stretch:
        return Backbones(frozen(cells), balls, parts, *own).stretches(most)

    def meet(index: Int[Array, ""], strand: Int[Array, ""], stretch: Stretch) -> tuple:
        cell = row(cells, index)
        return touches(
            cell, strand, Backbones(cells, balls, parts, cell, index, stretch, seams), law
        )

    stretches = map_over(stretches_of, (frozen(cells), np.arange(count, dtype=np.int32)))
    items = (
        pairs.cell,
        pairs.strand,
        jax.tree.map(lambda x: x[pairs.cell, pairs.stretch], stretches),
    )
    found, wrenches = map_over(lambda x: call_when(x[2].first <= x[2].last, meet, *x), items)
    return found, sum_by(pairs.cell, wrenches, count) + _reactions(found, count)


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


def _along_chord(position: Float[Array, "3 3"], x: Vector) -> Scalar:
    chord = position[2] - position[0]
    square = chord @ chord
    return jnp.clip((x - position[0]) @ (chord / jnp.where(square > 0, square, 1.0)), 0, 1)
