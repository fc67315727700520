"""From a patch to its three points: their depths, their velocities, and what their forces do.

Derivatives do not go through the search. They go through this, over the list that it has found.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from soromox.environment.contact._backbones import Proximity, Stretch
from soromox.environment.contact._cells import Cell, parabola, sample_weights
from soromox.environment.contact._discs import Gradient, Peak
from soromox.environment.contact._merging import Triple, merging_ends
from soromox.environment.contact._narrow_phase import Patch, Patches
from soromox.environment.contact._placement import Bodies, Placed, node_tables
from soromox.environment.contact._rough_patches import refined_gradients
from soromox.environment.contact._scene import Scene
from soromox.environment.contact._strands import Strand
from soromox.environment.contact._targets import Target, Targets
from soromox.geometry.interface import cross, skew
from soromox.mechanics.interface import (
    NO_ELEMENT,
    POINTS_PER_PATCH,
    ContactPoint,
    Pose,
    Scalar,
    Sweep,
    Vector,
    base_poses,
    gauss_legendre,
    motions_of,
    norm,
)
from soromox.native.interface import (
    Put,
    Rows,
    call_when,
    for_each,
    frozen,
    joined,
    map_over,
    row,
    split_at,
    sum_over_list,
)

__all__ = ["PatchList", "Touch"]

_TYPICAL_PATCH = 0.2  # its length, over half the thickness of its cell
_HALVINGS = 10  # of the interval round the peak of a patch. They find its depth to 0.1 %.

Indices = Int[Array, " patch"]


class Touch(NamedTuple):
    """A point of a patch."""

    point: ContactPoint
    position: Vector
    places: tuple[Scalar, ...]  # its u on each side
    jacobians: tuple[Float[Array, "3 width"], ...]  # as in `Contacts`
    convexity: Scalar  # as in `Proximity`
    # The centre of the ball that touches, and its Jacobian. The normal turns as that moves.
    center: Vector
    center_jacobian: Float[Array, "3 width"]
    # Only if it is asked for: the depth, but for the deepest point that of the whole patch.
    peak_depth: Scalar | None = None


class Side(NamedTuple):
    """For each patch, the rows that one of its sides has in the tables."""

    cell: Indices  # −1 for a solid that is the target
    body: Indices  # the world's row, unless a rigid body carries it
    element: Indices
    nodes: tuple[Indices, ...]


class _Ball(NamedTuple):
    """The ball of a strand at one point of a patch, and how it lies to the target."""

    u: Scalar
    center: Vector
    radius: Scalar
    length: Scalar  # that of the strand
    near: Proximity
    shortening: Scalar  # of its normal in a crease, as in `Targets.rounded`

    def depth(self) -> Scalar:
        return self.radius - self.near.distance


class _Neighbours(NamedTuple):
    """The fields of `Patch`, for a patch and for those before and after it."""

    ends: Triple
    ends_by_depth: Triple
    end_depths: Triple
    may_merge: Bool[Array, "2"]  # whether only a gap parts it from each of the two

    def are_wanted(self) -> Bool[Array, "6"]:
        """Whether each of the six ends has an effect on the patch."""
        return jnp.repeat(jnp.stack([self.may_merge[0], True, self.may_merge[1]]), 2)


class _Carrier(NamedTuple):
    """What moves one side of a patch."""

    element: Int[Array, ""]
    base: Pose
    motion: Float[Array, " width"]
    positions: Float[Array, "3 3"]  # of its nodes
    jacobians: Float[Array, "3 6 k"]

    def jacobian(self, u: Scalar, x: Vector, mask: np.ndarray) -> Float[Array, "3 width"]:
        """From the element's motion to the velocity of the point x, if that is fixed at u."""
        R, weights = self.base.rotation, sample_weights(u)
        own, lever = jnp.tensordot(weights, self.jacobians, 1), (x - weights @ self.positions) @ R
        of_base = jnp.hstack([-skew((x - self.base.position) @ R), np.eye(3)]) * mask
        J = R @ jnp.hstack([of_base, own[3:] - cross(lever, own[:3])])
        return J * (self.element != NO_ELEMENT).astype(J.dtype) * mask[3:, None]


class PatchList:
    """The patches of a scene in one state.

    Attributes:
        sides: That of the cells which probe; and that of the targets, if the robot carries any.
        holds_pressures: Whether derivatives keep each point where it is on its cell.
    """

    def __init__(
        self,
        scene: Scene,
        sweep: Sweep,
        targets: Targets,
        bodies: Bodies,
        placed: Placed,
        found: Patches,
        holds_pressures: bool = False,
    ) -> None:
        self.holds_pressures = holds_pressures
        self.scene, self.sweep, self.targets = scene, sweep, targets
        self.bodies, self.placed, self.found = bodies, placed, found
        self.jacobians, nodes, elements = node_tables(scene, sweep, bodies, found.is_touched)
        self.capacity, world = len(found.patches.strand), len(bodies.element) - 1
        self.first_body_node = len(self.jacobians) - world - 1

        def sides_of(i: Array, _: None) -> tuple:
            pair = row(found.patches.pair, i)
            cell, target = pair.cell, pair.target
            body = row(jnp.asarray(scene.body_of_cell % (world + 1)), cell)
            sides = [Side(cell, body, row(elements, cell), tuple(row(nodes, cell)))]
            if scene.has_second_side:
                other, body = target - targets.num_solids, targets.traits(target).body
                element = jnp.where(other >= 0, row(elements, other), row(bodies.element, body))
                own_nodes = jnp.where(other >= 0, row(nodes, other), self.first_body_node + body)
                sides.append(Side(jnp.maximum(other, -1), body, element, tuple(own_nodes)))
            return None, Put(sides, i, self.capacity)

        self.sides: list[Side] = for_each(found.size, sides_of)[1]

    def sum(
        self, term: Callable[[Array, Touch], tuple], sums: Sequence[Rows], finds_peaks: bool = False
    ) -> tuple[list, PyTree]:
        """`sum_over_list` of `term(i, the touches of patch i)`."""
        cells, seams = self.placed
        by_element = joined(base_poses(self.sweep)), motions_of(self.sweep)
        reads = [
            [
                Rows(table, side.cell),
                Rows(self.bodies.pose, side.body),
                Rows(by_element, side.element),
                *(Rows(self.jacobians, nodes) for nodes in side.nodes),
            ]
            for side, table in zip(self.sides, [cells, seams and (cells, seams)], strict=False)
        ]

        def of_patch(i: Array, *rows: PyTree) -> tuple:
            by_side = split_at(rows, *map(len, reads[:-1]))
            patch, sides = row((self.found.patches, self.sides), i)
            return term(i, self._touches(patch, self._neighbours(i), sides, by_side, finds_peaks))

        return sum_over_list(of_patch, self.found.size, [x for side in reads for x in side], sums)

    def _neighbours(self, i: Array) -> _Neighbours:
        """A patch stands in for a neighbour with which it cannot merge."""
        patches = self.found.patches
        following = jnp.minimum(i + 1, self.found.size - 1)
        before = row(patches.follows_gap, i)
        after = row(patches.follows_gap, following) & (following > i)
        fields = patches.ends, patches.ends_by_depth, patches.end_depths
        rows = [row(fields, k) for k in (i - before, i, i + after)]
        ends, ends_by_depth, end_depths = jax.tree.map(lambda *x: jnp.stack(x), *rows)
        return _Neighbours(ends, ends_by_depth, end_depths, jnp.stack([before, after]))

    def _touches(
        self, patch: Patch, beside: _Neighbours, sides: list[Side], rows: list, finds_peaks: bool
    ) -> Touch:
        scene, targets, cell = self.scene, self.targets, rows[0][0]
        other, pose = rows[1][:2] if len(rows) > 1 else (None, Pose.identity())
        stretch = other and Stretch(cell=other[0], seams=other[1], is_tube=patch.pair.is_tube)
        target = Target(patch.pair.target, pose, stretch)
        strand = Strand.of(cell, patch.strand)

        def carrier(
            side: Side, cell: Cell | None, pose: Pose, element: tuple, *jacobians: Array
        ) -> _Carrier:
            positions = jnp.tile(pose.position, (3, 1))
            if cell is not None:
                is_of_backbone = side.nodes[0] < self.first_body_node
                positions = jnp.where(is_of_backbone, cell.position, positions)
            base, motion = element
            return _Carrier(side.element, base, motion, positions, jnp.stack(jacobians))

        cells = cell, other and other[0]
        carriers = [
            carrier(side, x, *own_rows[1:])
            for side, x, own_rows in zip(sides, cells, rows, strict=False)
        ]
        patch = patch._replace(
            ends=merging_ends(beside.ends, beside.end_depths, beside.may_merge)[0]
        )
        balls, width = self._balls(patch, beside, strand, target)
        thickness = strand.fixed.thickness

        def touch(node: tuple[_Ball, Scalar]) -> Touch:
            (u, center, radius, whole_length, near, shortening), weight = node
            typical = jnp.minimum(_TYPICAL_PATCH * thickness, whole_length)
            steepness = norm(near.gradient) / shortening
            normal = near.gradient * (1 / jnp.where(steepness > 0, steepness, 1.0))
            depth, x = radius - near.distance, center - radius * normal
            if stretch is not None and strand.roams is not None:
                is_shared = strand.roams & (target.number >= targets.num_solids)
                weight *= jnp.where(is_shared, stretch.weight(near.u), 1.0)
            length = steepness * whole_length * width * weight
            length = jnp.where(patch.is_touching, length, 0.0)
            places = (u, near.u)[: len(carriers)]
            jacobians = tuple(
                sign * side.jacobian(place, x, scene.chain.mask)
                for side, place, sign in zip(carriers, places, (1, -1), strict=False)
            )
            velocity = sum(J @ side.motion for J, side in zip(jacobians, carriers, strict=True))
            velocity -= targets.surface_velocity(target.number, center, x)
            if any(scene.solids[index].body < 0 for index in scene.probes):
                of_obstacle = parabola(cell.velocity, u)[0]
                velocity += jnp.where(carriers[0].element == NO_ELEMENT, of_obstacle, 0.0)
            depth = jnp.where(patch.is_touching, depth, jnp.minimum(depth, 0.0))
            point = ContactPoint(
                normal, depth, length, jnp.maximum(typical * weight - length, 0.0), velocity
            )
            of_center = carriers[0].jacobian(u, center, scene.chain.mask)
            return Touch(point, x, places, jacobians, near.convexity, center, of_center)

        touches = map_over(touch, (balls, gauss_legendre(POINTS_PER_PATCH)[1]))
        if not finds_peaks:
            return touches
        return touches._replace(peak_depth=self._with_peak(touches, patch, strand, target))

    def _balls(
        self, patch: Patch, beside: _Neighbours, strand: Strand, target: Target
    ) -> tuple[_Ball, Scalar]:
        """Those at the points of a patch, and the patch's width in u."""
        fractions = gauss_legendre(POINTS_PER_PATCH)[0]
        across_gap = jnp.stack([patch.ends[0], patch.narrowest, patch.ends[1]])
        spread = lambda start, end: jnp.where(
            patch.is_touching, start + (end - start) * fractions, across_gap
        )
        at_points = at_ends = None
        if strand.roams is not None:
            places = jnp.concatenate([spread(*patch.ends), beside.ends.ravel()])
            count = POINTS_PER_PATCH
            are_wanted = strand.roams & jnp.concatenate([np.ones(count, bool), beside.are_wanted()])
            peaks = self._deepest_discs(*frozen((strand, target, places)), are_wanted)
            at_points, at_ends = (
                Peak(*(x[:count] for x in peaks)),
                Peak(*(x[count:] for x in peaks)),
            )
        moving = self._moving_ends(beside, strand, target, at_ends)
        moving = frozen(moving) if self.holds_pressures else moving
        (start, end), end_depths = merging_ends(*moving, beside.may_merge)

        def at_point(point: tuple[Scalar, Peak | None]) -> _Ball:
            (u, peak), cell = point, strand.fixed
            if peak is not None:
                cell = strand.through(strand.slice_at(u).following(self._gradient(target), peak))
            return self._ball(cell, target, u)

        def pressure_at(fraction: Scalar) -> Vector:
            ball = self._ball(strand.fixed, target, start + (end - start) * fraction)
            return jnp.maximum(ball.depth(), 0.0) * ball.near.gradient

        balls = map_over(at_point, (spread(start, end), at_points))
        # A strand that roams would have to search for its disc at each further place.
        may_refine = patch.is_touching & (True if strand.roams is None else ~strand.roams)
        gradients = refined_gradients(
            pressure_at, balls.depth(), balls.near.gradient, end_depths, may_refine
        )
        if self.holds_pressures:
            gradients = balls.near.gradient + frozen(gradients - balls.near.gradient)
        return balls._replace(near=balls.near._replace(gradient=gradients)), end - start

    def _gradient(self, target: Target) -> Gradient:
        return lambda x: self.targets.proximity(target, x).gradient

    def _deepest_discs(
        self,
        strand: Strand,
        target: Target,
        places: Float[Array, " u"],
        are_wanted: Bool[Array, " u"],
    ) -> Peak:
        """At each of these places, for a strand that may roam."""
        peak_at = lambda u, is_wanted: strand.slice_at(u).peak(self._gradient(target), is_wanted)
        return jax.lax.map(lambda item: peak_at(*item), (places, are_wanted))

    def _ball(self, cell: Cell, target: Target, u: Scalar) -> _Ball:
        center, radius = parabola(cell.position, u)[0], parabola(cell.radius, u)[0]
        near, shortening = self.targets.rounded(target, center, cell.thickness)
        return _Ball(u, center, radius, cell.length, near, shortening)

    def _with_peak(
        self, touches: Touch, patch: Patch, strand: Strand, target: Target
    ) -> Float[Array, " point"]:
        """The depths of the points, of which the greatest is raised to the peak beside it.

        Where a cell lies aslant on a face, the peak is at an end, and a quarter above any point.
        """
        depths, (fixed_strand, fixed_target) = touches.point.depth, frozen((strand, target))
        deepest, gradient = jnp.argmax(depths).astype(np.int32), self._gradient(fixed_target)
        places = jnp.concatenate([patch.ends[:1], frozen(touches.places[0]), patch.ends[1:]])

        def halve(bracket: tuple[Scalar, Scalar], _: None) -> tuple:
            u = (bracket[0] + bracket[1]) / 2
            fixed_cell = fixed_strand.at(u, gradient)
            center, tangent, _bend = parabola(fixed_cell.position, u)
            rises = parabola(fixed_cell.radius, u)[1] > gradient(center) @ tangent
            return (jnp.where(rises, u, bracket[0]), jnp.where(rises, bracket[1], u)), None

        around = row(places, deepest), row(places, deepest + 2)
        before, after = frozen(jax.lax.scan(halve, around, None, _HALVINGS)[0])
        u = (before + after) / 2
        peak = self._ball(strand.at(u, gradient), target, u).depth()
        is_raised = patch.is_touching & (np.arange(POINTS_PER_PATCH) == deepest) & (peak > depths)
        return jnp.where(is_raised, peak, depths)

    def _moving_ends(
        self, patches: _Neighbours, strand: Strand, target: Target, peaks: Peak | None
    ) -> tuple[Triple, Triple]:
        """The ends of a patch and of its neighbours, and the depths there.

        The implicit function theorem gives their derivatives. An end that lies where the cell
        starts to be exposed moves with that place.
        """

        def depth_at(end: tuple[Scalar, Peak | None, Array]) -> Scalar:
            # To first order, the depth of the deepest disc is that of a disc which stays.
            u, peak, is_wanted = end
            cell_at = lambda: strand.fixed if peak is None else strand.through(peak.m)
            return call_when(is_wanted, lambda: self._ball(cell_at(), target, u).depth())

        ends, by_depth, cell = patches.ends, patches.ends_by_depth, strand.fixed
        depths = jax.lax.map(depth_at, (ends.ravel(), peaks, patches.are_wanted())).reshape(3, 2)
        at_exposure = (ends <= cell.exposed_from) & np.array([True, False])
        # Each x − frozen(x) is zero, but has the derivative of x.
        deepening = depths - frozen(depths)
        moved = ends + by_depth * deepening
        moved += at_exposure * (cell.exposed_from - frozen(cell.exposed_from))
        return moved, jnp.where(by_depth == 0, patches.end_depths + deepening, 0.0)
