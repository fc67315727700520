"""The backbones as contact sees them: cut into cells, with a cap wherever one ends.

The samples of the cells are *nodes*. Neighbouring cells of a segment share one, and a cap has the
same node three times.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from soromox.environment.contact._cells import Cell, FlatSection
from soromox.environment.contact._strands import RIM_STRANDS, STRANDS
from soromox.environment.solids._outline import BALL_PROFILE
from soromox.mechanics.interface import (
    Chain,
    Motion,
    Pose,
    Scalar,
    Skin,
    Sweep,
    Vector,
    base_poses,
    first_elements,
    motion_in,
    norm,
    own_width,
    placed,
    velocity_in_world,
)
from soromox.native.interface import call_when, joined, map_over, row, take

__all__ = ["Hull", "Surface", "node_jacobian"]

_CELLS = 32  # By default, all segments together have about this many.


class Hull(NamedTuple):
    """A rough outline of a segment or of a rigid solid, which shows cheaply what is far from it."""

    start: Vector
    end: Vector
    length: Scalar  # of its deformed backbone; zero for a solid
    radius: Scalar  # of its thickest section
    thickness: Scalar  # half the least
    velocity: Vector  # of its middle
    spread: Scalar  # about the most by which the velocity of a point differs from that

    def speed_past(self, other: "Hull") -> Scalar:
        """About the greatest speed of one of its points relative to one of the other's."""
        return norm(self.velocity - other.velocity) + self.spread + other.spread

    def ball(self) -> tuple[Vector, Scalar]:
        """With a margin for the parabolas, which stray from the backbone."""
        return (self.start + self.end) / 2, 0.55 * self.length + self.radius

    def reach_along(self, direction: Vector) -> Scalar:
        """How far it can reach from the centre of its `ball` along a unit vector.

        A backbone of length L lies in the spheroid that has its ends as foci and L as its long
        axis. That is slender while the backbone is nearly straight.
        """
        chord = self.end - self.start
        across_squared = chord @ chord - (chord @ direction) ** 2
        of_spheroid = jnp.sqrt(jnp.maximum(self.length**2 - across_squared, 0)) / 2
        return of_spheroid + 0.05 * self.length + self.radius


class Surface(eqx.Module):
    """A robot's cells, from base to tip. Each is computed in a loop, so more cost no more code.

    Attributes:
        segments: Those that have cells. Each has a hull.
        hull_of_cell: An index into those.
        cap_sides: −1 for the cap at a segment's start, 1 for that at its end, and 0 for others.
        nodes: The three nodes of each cell.
    """

    skin: Skin
    chain: Chain
    # The rest is structure, which is read while tracing.
    has_flat_ends: bool
    is_round: bool
    runs: list[int]
    segments: list[int]
    resolution: int
    nodes_per_segment: int
    cap_sides: Int[np.ndarray, " cell"]
    hull_of_cell: Int[np.ndarray, " cell"]
    segment_of_cell: Int[np.ndarray, " cell"]
    nodes: Int[np.ndarray, "cell 3"]

    def __init__(
        self, skin: Skin, chain: Chain, resolution: int | None, has_flat_ends: bool
    ) -> None:
        self.skin, self.chain, self.has_flat_ends = skin, chain, has_flat_ends
        self.runs = [i for i, x in enumerate(chain.runs) if x.spans_segment and x.has_backbone]
        self.segments = self._segments()
        self.is_round = set(skin.kinds) == {"circle"} and not has_flat_ends
        share = math.ceil(_CELLS / len(self.segments))
        self.resolution = resolution or min(max(share, 4), _CELLS // 2)
        self.nodes_per_segment = 2 * self.resolution + 1

        caps = skin.caps[self.segments].astype(int)
        sides = [np.repeat([-1, 0, 1], [a, self.resolution, b]) for a, b in caps]
        self.cap_sides = np.concatenate(sides, dtype=np.int32)
        self.hull_of_cell = np.repeat(np.arange(len(sides), dtype=np.int32), list(map(len, sides)))
        along = 2 * np.arange(self.resolution)[:, None] + np.arange(3)
        own = [np.vstack([np.zeros((a, 3)), along, np.full((b, 3), along.max())]) for a, b in caps]
        first_nodes = self.nodes_per_segment * self.hull_of_cell[:, None]
        self.nodes = first_nodes + np.vstack(own).astype(np.int32)
        self.segment_of_cell = np.array(self.segments, np.int32)[self.hull_of_cell]

    def _segments(self) -> list[int]:
        return [segment for i in self.runs for segment in self.chain.runs[i].segments]

    @property
    def num_nodes(self) -> int:
        return self.nodes_per_segment * len(self.segments)

    def elements(self) -> Int[np.ndarray, " cell"]:
        """The element on which each cell lies."""
        firsts = first_elements(self.chain)
        by_hull = itertools.chain(*(range(firsts[i], firsts[i + 1]) for i in self.runs))
        return np.array([*by_hull], np.int32)[self.hull_of_cell]

    def strands(self) -> Int[np.ndarray, "cell 2"]:
        """The index of each cell's first strand, and that after its last."""
        ends = [STRANDS[self.skin.kinds[segment]] for segment in self.segment_of_cell]
        rims = RIM_STRANDS * (self.cap_sides != 0) * self.has_flat_ends
        return np.column_stack([-rims, ends])

    def fractions(self) -> Any:
        """For each node, the fraction of its segment that lies before it.

        The cap of a flat end lies so far inside the segment that it just reaches the face.
        """
        evenly = np.linspace(0, 1, self.nodes_per_segment)
        if not self.has_flat_ends:
            return np.tile(evenly, len(self.segments))
        sizes = self.chain.segment_length, self.skin.half_sizes.min(axis=2)
        lengths, thin = take(sizes, self.segments)
        insets = thin / jnp.where(lengths > 0, lengths, 1.0)[:, None]
        first, last = (jnp.minimum(insets, 0.49) * self.skin.caps[self.segments]).T[:, :, None]
        return (first + evenly * (1 - last - first)).ravel()

    def thicknesses(self) -> Float[Array, " hull"]:
        """Half the least thickness of each segment."""
        sizes = self.skin.radii if self.is_round else self.skin.half_sizes.min(axis=2)
        return take(sizes, self.segments).mean(axis=1)

    def hulls(self, sweep: Sweep) -> Hull:
        def of_element(element: tuple) -> tuple[Vector, Vector, Scalar, Vector, Scalar]:
            shape, q, end, base, twists = element
            start, end, length = shape.extent(q, end)
            first, last = (
                base.rotation @ (twist[3:] + jnp.cross(twist[:3], x))
                for twist, x in zip(twists, (start, end), strict=True)
            )
            motion = (first + last) / 2, norm(last - first) / 2
            return base.point(start), base.point(end), length, *motion

        def of_run(index: int) -> tuple:
            swept, shape = sweep.elements[index], self.chain.runs[index].shape
            twists = swept.rates[0], swept.end_rates[0]
            return map_over(
                of_element, (shape, swept.state.q, swept.end, base_poses(sweep)[index], twists)
            )

        start, end, length, velocity, spread = joined(list(map(of_run, self.runs)))
        radii = take(self.skin.radii, self.segments).max(axis=1)
        return Hull(start, end, length, radii, self.thicknesses(), velocity, spread)

    def cells(self, sweep: Sweep) -> Cell:
        """All cells in this state, stacked from base to tip."""

        def sample(motion: Motion, base: Pose, carried: Array, direction: Vector) -> tuple:
            position, twist = motion.pose.position, carried + motion.twist
            moving = (
                base.point(position),
                velocity_in_world(base, position, twist, self.chain.mask)[3:],
            )
            if self.is_round:
                return moving
            return *moving, (base @ motion.pose).rotation @ _axes_along(direction)

        position, velocity, *rotations = take(self._at_nodes(sample, sweep), self.nodes)
        section = None if self.is_round else self._sections(*rotations)
        radius, arc, length, exposed_from, thickness = self._outline_fields(sweep)
        return Cell(
            position=position,
            velocity=velocity,
            radius=radius,
            arc=arc,
            length=length,
            exposed_from=exposed_from,
            thickness=thickness,
            section=section,
            bore=self._bores(),
        )

    def jacobians(self, sweep: Sweep, is_wanted: Bool[Array, " node"]) -> Float[Array, "node 6 k"]:
        """The `node_jacobian` of each node that is wanted, and zeros for the others."""
        return self._at_nodes(
            lambda motion, *_: node_jacobian(self.chain, motion), sweep, is_wanted
        )

    def _at_nodes(self, f: Callable, sweep: Sweep, is_wanted: Array | None = None) -> PyTree:
        """`f(motion, base's pose, base's twist, direction)` at each node."""
        fractions, bases = self.fractions(), base_poses(sweep)

        def of_run(index: int) -> PyTree:
            run, swept = self.chain.runs[index], sweep.elements[index]

            def at(element: Array, X: Scalar) -> PyTree:
                base, carried, shape = row((bases[index], swept.rates[0], run.shape), element)
                return f(motion_in(run, swept, element, X), base, carried, shape.direction())

            elements = np.arange(len(run.segments), dtype=np.int32).repeat(self.nodes_per_segment)
            first = self.nodes_per_segment * self.segments.index(run.segments[0])
            own = slice(first, first + len(elements))
            if is_wanted is None:
                return map_over(lambda node: at(*node), (elements, fractions[own]))
            nodes = is_wanted[own], elements, fractions[own]
            return map_over(lambda node: call_when(node[0], at, *node[1:]), nodes)

        return joined(list(map(of_run, self.runs)))

    def _sections(self, rotations: Float[Array, "cell 3 3 3"]) -> FlatSection:
        """The sections of the cells, from their axes. The longer side comes first."""

        def section(cell: tuple[Array, ...]) -> FlatSection:
            segment, X, rotation, is_rectangle, side = cell
            near, far = row(self.skin.half_sizes, segment)
            sizes, axes = near + X[:, None] * (far - near), rotation[:, :, 1:].swapaxes(1, 2)
            outward = side * rotation[0, :, 0] if self.has_flat_ends else None
            is_upright = sizes[1, 1] > sizes[1, 0]
            axes, sizes = (jnp.where(is_upright, x[:, ::-1], x) for x in (axes, sizes))
            return FlatSection(axes, sizes.at[:, 0].max(sizes[:, 1]), is_rectangle, outward)

        segments, fractions = self.segment_of_cell, self.fractions()[self.nodes]
        is_rectangle = np.array(self.skin.kinds)[segments] == "rectangle"
        return map_over(section, (segments, fractions, rotations, is_rectangle, self.cap_sides))

    def _outline_fields(self, sweep: Sweep) -> tuple[Array, ...]:
        """The fields of the cells from `radius` to `thickness`."""
        radii, starts, hidden = self.skin.radii, self.skin.starts, self.skin.hidden
        lengths = self.chain.segment_length

        def outline(cell: tuple[Array, Array, Array]) -> tuple[Array, ...]:
            segment, X, side = cell
            is_cap = side != 0
            (near, far), span = row(radii, segment), row(lengths, segment)
            radius, arc = near + X * (far - near), row(starts, segment) + X * span
            length = jnp.where(is_cap, radius[0], span * (X[2] - X[0]))
            exposed_from = (row(hidden, segment) - arc[0]) / jnp.where(length > 0, length, 1.0)
            is_at_base = (side < 0) & (row(starts, segment) < row(hidden, segment))
            is_hidden_cap = (exposed_from > 0) | is_at_base
            exposed_from = jnp.where(is_cap, is_hidden_cap, jnp.clip(exposed_from, 0, 1))
            thin = row(self.skin.half_sizes, segment).min(axis=1)
            thickness = radius[1] if self.is_round else thin[0] + X[1] * (thin[1] - thin[0])
            radius = jnp.where(is_cap, radius * np.array(BALL_PROFILE), radius)
            return radius, arc, length, exposed_from, thickness

        return map_over(
            outline, (self.segment_of_cell, self.fractions()[self.nodes], self.cap_sides)
        )

    def _bores(self) -> Float[Array, "cell 3"] | None:
        """A tube's bore takes up the area that its wall leaves."""
        if not any(self.skin.has_bore):
            return None
        radii, areas = take((self.skin.radii, self.skin.areas[:, ::2]), self.segment_of_cell)
        squares = radii**2 - areas / np.pi
        may_be_tube = np.array(self.skin.has_bore)[self.segment_of_cell, None]
        is_tube = may_be_tube & (squares > 1e-9 * radii**2)
        bores = jnp.where(is_tube, jnp.sqrt(jnp.where(is_tube, squares, 1.0)), 0.0)
        near, far = bores[:, :1], bores[:, 1:]
        return near + self.fractions()[self.nodes] * (far - near)


def node_jacobian(chain: Chain, motion: Motion) -> Float[Array, "6 k"]:
    """From an element's own rates to the spin and the velocity of a frame, in its base's axes."""
    J = velocity_in_world(Pose.identity(), motion.pose.position, motion.jacobian, chain.mask)
    return placed(J, 0, own_width(chain))


def _axes_along(x: Vector) -> Float[Array, "3 3"]:
    """A frame whose first column is the unit vector x.

    Its other columns are y and z, turned the shortest way from the x axis to that direction or to
    its opposite.
    """
    sign = jnp.where(x[0] < 0, -1.0, 1.0)
    middle = sign * x + np.eye(3)[0]
    return sign * (jnp.outer(middle, middle) / middle[0] - np.eye(3)) * np.array([1, -1, -1])
