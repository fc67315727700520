"""Backbones against themselves and against each other.

A cell meets the nearest place on the cells before it. But it may be wedged between several places,
and if it met only the nearest one, its force would jump from one to another. So the cells before it
are divided into *ranges*, each round one local minimum of the distance. The cell meets the nearest
place of each range.
"""

from collections.abc import Callable
from typing import NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from soromox.environment.contact._cells import Cell, parabola
from soromox.environment.contact._counterparts import Counterpart, Proximity
from soromox.environment.contact._overlaps import Patches, find_patches, is_touching
from soromox.environment.contact._patches import (
    ContactLaw,
    Touch,
    cell_touches,
    velocity_at,
    wrench_at,
)
from soromox.environment.contact._strands import nearest_disc, strand
from soromox.mechanics._spatial import Scalar, Vector, norm
from soromox.native._fuse import call_when
from soromox.native._loops import map_over, sum_by
from soromox.native._trees import frozen, row

__all__ = [
    "Backbones",
    "Parts",
    "SelfPairs",
    "has_ambiguous_touch",
    "self_touches",
]

_LEAST_CONVEXITY = 0.04  # below this, the nearest place of a bend is not well defined


class NearestPlace(NamedTuple):
    """The place on a backbone that is nearest to some point."""

    cell: Int[Array, ""]
    u: Scalar
    center: Vector
    # How sharply the distance rises to either side: 1 on a straight rod, 0 at a bend's centre.
    convexity: Scalar
    touches_border: Array | bool = False  # whether the point also touches an end of the range

    def velocity(self, twists: Float[Array, "cell 3 6"], x: Vector) -> Vector:
        """The velocity of the point x, if it is fixed to the section here."""
        return velocity_at(self.u, x - self.center, row(twists, self.cell))


class Parts(NamedTuple):
    """For several backbones: the part of each cell, and the parts that it may meet."""

    of_cell: Int[Array, " cell"]
    may_meet: Bool[Array, "cell part"]


class SelfPairs(NamedTuple):
    """Each strand of each cell, with each of the ranges that the cell may have."""

    cell_range: Int[np.ndarray, " pair"]
    cell: Int[np.ndarray, " pair"]
    strand: Int[np.ndarray, " pair"]


class CellRange(NamedTuple):
    """The cells from `first` to `last`. It is empty if `last` is the smaller."""

    first: Int[Array, ""]
    last: Int[Array, ""]
    # The cells at whose starts it borders on the range before and on the next one; −1 if none.
    borders: Int[Array, "2"]


class _RangeScan(NamedTuple):
    """The state of the scan in which one cell divides the others into ranges."""

    distance_squared: Scalar  # to the cell just passed
    has_receded: Bool[Array, ""]  # whether that distance has grown within the current range
    part: Int[Array, ""]  # of the last cell in reach
    current: Int[Array, ""]  # the index of the range; −1 before the first
    firsts: Int[Array, " range"]
    lasts: Int[Array, " range"]
    borders: Int[Array, " range"]  # the cell at which each borders on the one before


class Seams(NamedTuple):
    """How each cell joins its neighbours, at its start and at its end.

    Neighbouring parabolas meet at a slight angle. Inside a bend, the nearest point would jump
    there, and a derivative would miss the jump in the force. So both take the mean direction.
    """

    is_smooth: Bool[Array, "cell 2"]  # whether the surface goes on without a step
    tangent_correction: Float[Array, "cell 2 3"]  # added to the parabola's tangent

    @staticmethod
    def of(cells: Cell) -> "Seams":
        def between(pair: tuple[Cell, Cell]) -> tuple[Array, Array, Array]:
            a, b = pair
            leaving, entering = parabola(a.position, 1.0)[1], parabola(b.position, 0.0)[1]
            step = jnp.abs(a.radius[2] - b.radius[0]) + norm(a.position[2] - b.position[0])
            is_smooth = (step < 1e-3 * a.radius[2]) & (leaving @ entering > 0)
            length = lambda tangent: jnp.where(is_smooth, norm(tangent), 1.0)
            ratio = length(leaving) / length(entering)
            half = jnp.where(is_smooth, (ratio * entering - leaving) / 2, 0.0)
            return is_smooth, half, -half / ratio

        following = jax.tree.map(lambda x: jnp.roll(x, -1, axis=0), cells)
        is_smooth, at_end, at_start = map_over(between, (cells, following))
        both = lambda start, end: jnp.stack([jnp.roll(start, 1, axis=0), end], axis=1)
        return Seams(both(is_smooth, is_smooth), both(at_start, at_end))


@final
class Backbones(Counterpart):
    """The `cells` of all backbones, as the counterpart of one of them, the `probe`."""

    cells: Cell
    balls: tuple[Array, Array]  # the centre and the radius of a ball round each cell
    parts: Parts | None  # None for one backbone
    probe: Cell
    probe_index: Int[Array, ""]
    # Only `proximity` needs these.
    cell_range: CellRange | None = None  # the range that the probe meets
    seams: Seams | None = None

    def proximity(self, x: Vector) -> Proximity:
        index = frozen(self)._nearest_cell(frozen(x))
        place, distance = self._nearest_on(index, x)
        offset = x - place.center
        if self.cells.section is not None:
            center, radius = nearest_disc(row(self.cells.section, index), place.u, place.center, x)
            offset, distance = x - center, norm(x - center) - radius
        assert self.cell_range is not None

        def touches_border(border_cell: Array) -> Bool[Array, ""]:
            starts = self.cells.position[:, 0], self.cells.radius[:, 0]
            border, radius = row(starts, jnp.maximum(border_cell, 0))
            return (border_cell >= 0) & (norm(x - border) < radius + self.probe.radius.max())

        # If the nearest place is a border, the next range has a nearer one, and accounts for it.
        before, after = self.cell_range.borders
        is_valid = (index + place.u != before) & (index + place.u != after)
        place = place._replace(touches_border=touches_border(before) | touches_border(after))
        gradient = offset * (1 / jnp.maximum(norm(offset), 1e-12))
        return Proximity(x, distance, gradient, place, is_valid)

    def velocity(self, near: Proximity, x: Vector) -> Vector:
        return near.place.velocity(self.cells.twist, x)

    def ranges(self, count: int) -> CellRange:
        """Divide the cells within the probe's reach into `count` ranges, stacked.

        A new range starts with each backbone, and where the cells come nearer again after they have
        receded. The last range takes all that the others leave.
        """
        slots = np.arange(count, dtype=np.int32)

        def visit(scan: _RangeScan, item: tuple[Cell, tuple, Array]) -> tuple[_RangeScan, None]:
            cell, ball, index = item
            offset = ball[0] - self.probe.position[1]
            is_close = self._may_touch(cell, ball, index)
            square, part = offset @ offset, self._part(index)
            is_border = (part == scan.part) & scan.has_receded & (square < scan.distance_squared)
            starts_range = is_close & (is_border | (part != scan.part)) & (scan.current < count - 1)
            current = scan.current + starts_range
            starts_here = starts_range & (slots == current)
            ends_here = starts_range & is_border & (slots == current - 1)
            lasts = jnp.where(ends_here, index - 1, scan.lasts)
            return _RangeScan(
                distance_squared=square,
                has_receded=~starts_range & (scan.has_receded | (square > scan.distance_squared)),
                part=jnp.where(is_close, part, scan.part),
                current=current,
                firsts=jnp.where(starts_here, index, scan.firsts),
                lasts=jnp.where(is_close & (slots == current), index, lasts),
                borders=jnp.where(starts_here & is_border, index, scan.borders),
            ), None

        none = jnp.full(count, -1, np.int32)
        start = _RangeScan(
            distance_squared=jnp.zeros_like(self.probe.length),
            has_receded=jnp.array(False),
            part=none[0],
            current=none[0],
            firsts=0 * none,
            lasts=none,
            borders=none,
        )
        scan, _ = jax.lax.scan(visit, start, (self.cells, self.balls, self._indices()))
        borders = jnp.stack([scan.borders, jnp.append(scan.borders[1:], none[0])], axis=1)
        return CellRange(scan.firsts, scan.lasts, borders)

    def minimum_over_pieces(self, f: Callable[[Scalar, Scalar], Array], cell: Cell) -> Array:
        center, size = cell.ball()

        def compare(least: Scalar, item: tuple[Cell, tuple, Array]) -> tuple[Scalar, None]:
            other, (middle, other_size), index = item
            speed = norm(cell.twist[1, 3:] - other.twist[1, 3:])
            value = f(norm(middle - center) - size - other_size, speed)
            return jnp.where(self._is_apart(other, index) & (value < least), value, least), None

        items = self.cells, self.balls, self._indices()
        return jax.lax.scan(compare, jnp.full_like(f(size, size), np.inf), items)[0]

    def _indices(self) -> Int[Array, " cell"]:
        return jnp.arange(len(self.cells.length), dtype=np.int32)

    def _part(self, index: Int[Array, ""]) -> Int[Array, ""]:
        return jnp.zeros_like(index) if self.parts is None else row(self.parts.of_cell, index)

    def _may_touch(self, cell: Cell, ball: tuple[Vector, Scalar], index: Array) -> Bool[Array, ""]:
        center, size = self.probe.ball()
        offset = ball[0] - center
        return self._is_apart(cell, index) & (offset @ offset < (ball[1] + size) ** 2)

    def _is_apart(self, cell: Cell, index: Int[Array, ""]) -> Bool[Array, ""]:
        """Whether the probe may meet this cell.

        The cell must lie on an earlier backbone, or so far back on the probe's own that the
        tightest U-turn fits between them. Each two cells thus meet just once.
        """
        between = self.probe.arc[0] - cell.arc[2]
        far_back = between > np.pi / 2 * (self.probe.radius[0] + cell.radius[2])
        if self.parts is None:
            return far_back
        own, other, table = self._part(self.probe_index), self._part(index), self.parts.may_meet
        may_meet = lambda cell, part: row(table.ravel(), cell * table.shape[1] + part)
        is_allowed = may_meet(self.probe_index, other) & may_meet(index, own)
        return is_allowed & jnp.where(own == other, far_back, index < self.probe_index)

    def _nearest_cell(self, x: Vector) -> Int[Array, ""]:
        """The cell of the range that holds the place nearest to x."""
        assert self.cell_range is not None and self.seams is not None
        first, last, _ = self.cell_range

        def compare(best: tuple, item: tuple[Cell, Array]) -> tuple:
            (least, nearest), (cell, index) = best, item

            def power(x: Vector, position: Array) -> Scalar:
                """The squared distance less the squared radii, which needs no root."""
                offset = x - parabola(position, _along_chord(position, x))[0]
                return offset @ offset - (self.probe.radius[0] + cell.radius[1]) ** 2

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

    def _nearest_on(self, index: Int[Array, ""], x: Vector) -> tuple[NearestPlace, Scalar]:
        """The place on one cell whose surface is nearest to x, and the distance to that surface.

        It takes three steps of Newton's method from the nearest point of the chord.
        """
        assert self.seams is not None
        position, radius, turn = row(
            (self.cells.position, self.cells.radius, self.seams.tangent_correction), index
        )

        def newton(u: Scalar, _: None) -> tuple[Scalar, Scalar]:
            center, tangent, bend = parabola(position, u)
            tangent += turn[0] + u * (turn[1] - turn[0])
            bend += (turn[1] - turn[0]) / 2
            offset, square = x - center, tangent @ tangent
            square = jnp.where(square > 0, square, 1.0)
            of_taper = parabola(radius, u)[1] * norm(offset) * (tangent @ tangent > 0)
            slope = offset @ tangent + of_taper
            convexity = 1 - 2 * offset @ bend / square
            return jnp.clip(u + slope / (square * jnp.maximum(convexity, 0.01)), 0, 1), convexity

        u, convexities = jax.lax.scan(newton, _along_chord(position, x), None, 3)
        center = parabola(position, u)[0]
        distance = norm(x - center) - parabola(radius, u)[0]
        return NearestPlace(index, u, center, convexities[-1]), distance


def has_ambiguous_touch(touches: Touch, pairs: SelfPairs) -> Bool[Array, ""]:
    """Whether a point that touches lies at the centre of a bend, as in a coil of the body's width.

    All of the bend is then about equally near, and the force jumps from place to place.
    """

    def of_pair(points: Touch) -> tuple[Array, Array]:
        presses, place = points.depth > 0, points.place
        is_flat = place.convexity < _LEAST_CONVEXITY
        return jnp.any(presses & is_flat), jnp.any(presses & place.touches_border)

    is_flat, is_at_border = map_over(of_pair, touches)
    at_borders = is_at_border.reshape(pairs.cell_range.max() + 1, -1).sum(axis=0)
    return jnp.any(is_flat) | jnp.any(at_borders > 1)


def self_touches(
    cells: Cell, parts: Parts | None, pairs: SelfPairs, law: ContactLaw
) -> tuple[Touch, Float[Array, "cell 3 6"]]:
    """The touches of the pairs, and the wrenches on both their sides."""
    count, balls = len(cells.length), map_over(Cell.ball, frozen(cells))
    seams, most = Seams.of(cells), int(pairs.cell_range.max()) + 1

    def ranges_of(own: tuple[Cell, Array]) -> CellRange:
        return Backbones(frozen(cells), balls, parts, *own).ranges(most)

    def sides(index: Array, strand_index: Array, cell_range: CellRange) -> tuple[Cell, Backbones]:
        cell = row(cells, index)
        others = Backbones(cells, balls, parts, cell, index, cell_range, seams)
        return strand(cell, strand_index, others), others

    def search(pair: tuple[Array, Array, CellRange]) -> Patches:
        first, last, _ = pair[2]
        return call_when(first <= last, lambda pair: find_patches(*sides(*pair)), pair)

    def of_pair(item: tuple[tuple, Patches]) -> tuple[Touch, Array]:
        touches = lambda pair, patches: cell_touches(*sides(*pair), patches, law)
        return call_when(is_touching(item[1]), touches, *item)

    def integrate(patches: Patches) -> tuple[Touch, Array]:
        found, wrenches = map_over(of_pair, (rows, patches))
        return found, sum_by(pairs.cell, wrenches, count) + _reaction_wrenches(found, count)

    ranges = map_over(ranges_of, (frozen(cells), np.arange(count, dtype=np.int32)))
    range_of_pair = jax.tree.map(lambda x: x[pairs.cell, pairs.cell_range], ranges)
    rows = pairs.cell, pairs.strand, range_of_pair
    patches = frozen(map_over(search, rows))
    return call_when(jnp.any(is_touching(patches)), integrate, patches)


def _reaction_wrenches(touches: Touch, count: int) -> Float[Array, "cell 3 6"]:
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
    """The u at which the straight line between a cell's ends comes nearest to x."""
    chord = position[2] - position[0]
    square = chord @ chord
    return jnp.clip((x - position[0]) @ (chord / jnp.where(square > 0, square, 1.0)), 0, 1)
