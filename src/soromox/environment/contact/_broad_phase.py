"""The quick tests that list the pairs which may touch: first of hulls, and then of cells.

They also tell how long a step, or how far a move, cannot have jumped over a contact.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from soromox.environment.contact._cells import Cell, fits_in
from soromox.environment.contact._placement import Bodies
from soromox.environment.contact._scene import NONE, Scene
from soromox.environment.contact._surface import Hull
from soromox.environment.contact._targets import Target, Targets
from soromox.geometry.interface import cross
from soromox.mechanics.interface import Scalar, Vector, norm
from soromox.native.interface import Put, for_each, loop, map_over, row

__all__ = ["MARGIN", "BroadPhase", "NearHulls", "NearPairs", "Pair"]

MARGIN = 0.02  # of half a cell's thickness. A narrower gap is listed as a contact that is to come.

Index = Int[Array, ""]


class Pair(NamedTuple):
    cell: Index
    target: Index
    is_tube: Bool[Array, ""]  # whether the cell fits into the target's bore


class NearHulls(NamedTuple):
    size: Index
    candidates: Int[Array, "candidate 3"]  # a list of the fields of each `Candidate`
    room: Scalar  # [m] by which all others may move


class NearPairs(NamedTuple):
    size: Index
    pairs: Pair  # a list
    room: Scalar  # [m] by which everything may move before some cell is half its radius deep
    longest_step: Scalar


class _Cursor(NamedTuple):
    """The state of the loop over the cells of the hulls that are near."""

    candidate: Index
    cell: Index  # counted within the hull
    other: Index  # the same for the other hull
    listed: Index
    limits: Float[Array, "2"]  # the room and the longest step


class BroadPhase(NamedTuple):
    """Nothing in it has derivatives."""

    scene: Scene
    targets: Targets
    bodies: Bodies
    hulls: Hull

    def near_hulls(self, horizon: Scalar | float) -> NearHulls:
        """Those within a margin of their targets, now or perhaps within the `horizon` [s]."""
        scene, hulls = self.scene, self.hulls
        table = np.array(scene.candidates, np.int32)
        gaps = map_over(lambda x: norm(x[0] - x[1]), (hulls.start, jnp.roll(hulls.end, 1, axis=0)))
        arcs = jnp.cumsum(hulls.length + gaps)

        def test(i: Index, carry: tuple[Index, Scalar]) -> tuple:
            (count, room), candidate = carry, row(table, i)
            own_index, solid, other_index = candidate
            hull = row(hulls, own_index)

            def with_solid() -> tuple[Scalar, Scalar, Array]:
                center, size = hull.ball()
                distance, _, velocity = self._of_solid(solid, center)
                traits = self.targets.traits(solid)
                gap = jnp.where(traits.is_exact, distance - size, 0.0)
                speed = norm(hull.velocity - velocity) + hull.spread
                # That velocity grows with the distance from a body that spins, but none of the
                # body's own points is faster than its hull says.
                is_carried = (other_index != NONE) & (traits.part != NONE)
                of_hulls = hull.speed_past(row(hulls, other_index))
                speed = jnp.where(is_carried, jnp.minimum(speed, of_hulls), speed)
                return gap, traits.is_bounded * speed, traits.is_bounded

            def with_segment() -> tuple[Scalar, Scalar, Array]:
                other = row(hulls, other_index)
                (center, size), (other_center, other_size) = hull.ball(), other.ball()
                gap, speed = norm(center - other_center) - size - other_size, hull.speed_past(other)
                is_far = gap > MARGIN * hull.thickness + horizon * speed
                return jax.lax.cond(is_far, lambda _: gap, close_gap, other), speed, jnp.array(True)

            def close_gap(other: Hull) -> Scalar:
                both = own_index, other_index
                own_arc, other_arc = (row(arcs, k) for k in both)
                own_part, other_part = (row(scene.part_of_hull, k) for k in both)
                # The *slack* between two places is the backbone between them less their straight
                # distance. Two places that touch have a slack of at least π/2 − 1 times the sum of
                # their radii. The outer ends of the segments that hold them have at least as much.
                slack = own_arc - (other_arc - other.length) - norm(hull.end - other.start)
                least_slack = 0.25 * (hull.thickness + other.thickness)
                is_taut = (own_part == other_part) & (slack < least_slack)
                return jnp.where(is_taut, np.inf, _gap_between(hull, other))

            gap, speed, is_bounded = self._either(solid == NONE, with_segment, with_solid)
            # Written so, a distance of NaN counts as near.
            is_near = ~(gap > MARGIN * hull.thickness + horizon * speed)
            own_room = jnp.where(is_near | ~is_bounded, np.inf, gap + hull.thickness / 2)
            listed = Put(candidate, jnp.where(is_near, count, NONE), len(table))
            return (count + is_near, jnp.minimum(room, own_room)), listed

        (count, room), listed = for_each(len(scene.candidates), test, (np.int32(0), np.inf))
        return NearHulls(count, listed, room)

    def near_pairs(
        self, near: NearHulls, cells: Cell, hidden: Bool[Array, "cell part"] | None
    ) -> NearPairs:
        """The cells of those hulls that are within a margin of their targets.

        `hidden` tells the parts that each cell must not meet, since it is joined to them.
        """
        scene, targets, capacity = self.scene, self.targets, self.scene.capacities()[0]
        spans = scene.cells_of_hulls()

        def is_hidden(cell: Index, part: ArrayLike) -> Bool[Array, ""]:
            if hidden is None:
                return jnp.array(False)
            return (part != NONE) & row(hidden.ravel(), cell * hidden.shape[1] + part)

        def girth(hull: Index, cell: Cell) -> Scalar:
            """The radius of a bore that it could pass."""
            is_round = np.array(
                [True] * len(scene.segments)
                + [scene.solids[i].shape._is_round for i in scene.probes]
            )
            return jnp.where(row(is_round, hull), cell.radius[0], row(self.hulls.radius, hull))

        def test(_: Index, at: _Cursor, *__: None) -> tuple:
            hull, solid, other_hull = row(near.candidates, at.candidate)
            own, others = row(spans, hull), row(spans, other_hull)
            index, other_index = own[0] + at.cell, others[0] + at.other
            cell, other = row(cells, index), row(cells, other_index)
            holds_other = (other_hull != NONE) & fits_in(girth(other_hull, other), cell)

            def with_solid() -> tuple:
                (center, size), traits = cell.ball(), targets.traits(solid)
                distance, gradient, velocity = self._of_solid(solid, center)
                # A convex solid lies behind its tangent plane.
                reach = jnp.where(traits.is_convex, _reach_along(cell, -gradient), size)
                gap = jnp.where(traits.is_exact, distance - reach, 0.0)
                counts = ~is_hidden(index, traits.part) & ~holds_other
                speed = traits.is_bounded * norm(cell.velocity[1] - velocity)
                return gap, speed, counts, traits.is_bounded

            def with_cell() -> tuple:
                own_part, other_part = (row(scene.part_of_cell, k) for k in (index, other_index))
                # Within one backbone, the tightest U-turn has to fit between the two.
                u_turn = np.pi / 2 * (cell.radius[0] + other.radius[2])
                far_back = cell.arc[0] - other.arc[2] > u_turn
                is_later = (index > other_index) & (index < scene.num_rod_cells)
                probes = is_tube | (is_later & ~holds_other)
                are_apart = ~is_hidden(index, other_part) & ~is_hidden(other_index, own_part)
                counts = jnp.where(own_part == other_part, far_back, probes & are_apart)
                is_cap = other.arc[0] == other.arc[2]
                speed = norm(cell.velocity[1] - other.velocity[1])
                return _gap_between_cells(cell, other), speed, counts & ~is_cap, jnp.array(True)

            is_tube = fits_in(girth(hull, cell), other) & (solid == NONE)
            gap, speed, counts, is_bounded = self._either(solid == NONE, with_cell, with_solid)
            counts &= (cell.exposed_from < 1) & (cell.length > 0)
            is_near = counts & ~(gap > MARGIN * cell.thickness)
            room = jnp.maximum(gap, 0.0) + cell.thickness / 2
            limits = jnp.stack([room, (room + cell.thickness / 2) / speed])
            limits = jnp.where(counts & is_bounded & (limits < at.limits), limits, at.limits)
            target = jnp.where(solid == NONE, targets.num_solids + other_index, solid)
            pair = Pair(index, target, is_tube)

            ends_other = (solid != NONE) | (other_index + 1 == others[1])
            ends_cell = ends_other & (index + 1 == own[1])
            following = _Cursor(
                candidate=at.candidate + ends_cell,
                cell=jnp.where(ends_cell, 0, at.cell + ends_other),
                other=jnp.where(ends_other, 0, at.other + 1),
                listed=at.listed + is_near,
                limits=limits,
            )
            return following, None, None, Put(pair, jnp.where(is_near, at.listed, NONE), capacity)

        zero, limits = jnp.zeros((), np.int32), jnp.stack([near.room, np.inf])
        first = _Cursor(candidate=zero, cell=zero, other=zero, listed=zero, limits=limits)
        last, pairs = loop(lambda _, at: at.candidate < near.size, test, first)
        return NearPairs(last.listed, pairs, *last.limits)

    def _of_solid(self, solid: Index, x: Vector) -> tuple[Scalar, Vector, Vector]:
        """The distance of x from a solid, its gradient, and the solid's velocity there."""
        pose, twist = row((self.bodies.pose, self.bodies.twist), self.targets.traits(solid).body)
        distance, gradient, *_ = self.targets.proximity(Target(solid, pose, None), x)
        velocity = twist[3:] + cross(twist[:3], x) + self.targets.surface_velocity(solid, x, x)
        return distance, gradient, velocity

    def _either(self, is_backbone: Array, of_backbone: Callable, of_solid: Callable) -> tuple:
        """A branch, without the code of a kind of target that the scene does not have."""
        if self.targets.kinds and self.scene.backbones_are_targets:
            return jax.lax.cond(is_backbone, of_backbone, of_solid)
        return of_solid() if self.targets.kinds else of_backbone()


def _gap_between(a: Hull, b: Hull) -> Scalar:
    """At least so wide a gap is left by planes across the line between their centres."""
    between = b.ball()[0] - a.ball()[0]
    distance = norm(between)
    direction = between * (1 / jnp.where(distance > 0, distance, 1.0))
    return distance - a.reach_along(direction) - b.reach_along(direction)


def _reach_along(cell: Cell, direction: Vector) -> Scalar:
    """How far the cell can reach from its middle sample, along a unit vector."""
    start, middle, end = cell.position @ direction
    bulge = jnp.abs(start + end - 2 * middle) / 8
    return jnp.maximum(jnp.maximum(start, end) - middle, 0.0) + bulge + cell.widest()


def _gap_between_cells(a: Cell, b: Cell) -> Scalar:
    """A lower bound, from the distance between their chords (Ericson 2005, section 5.1.9)."""
    (p, _, p_end), (q, _, q_end) = a.position, b.position
    d, e, r = p_end - p, q_end - q, p - q
    dd, ee, de = d @ d, e @ e, d @ e
    ratio = lambda top, bottom: jnp.clip(top / jnp.where(bottom > 0, bottom, 1.0), 0, 1)
    s = ratio(de * (e @ r) - (d @ r) * ee, dd * ee - de**2)
    t = ratio(s * de + e @ r, ee)
    s = ratio(t * de - d @ r, dd)
    bulges = sum(norm(x[1] - (x[0] + x[2]) / 2) for x in (a.position, b.position))
    return norm(r + s * d - t * e) - bulges - a.widest() - b.widest()
