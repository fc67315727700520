"""The backbones as contact sees them: cut into cells, with a cap wherever one ends."""

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from soromox.environment.contact._cells import Cell, FlatSection
from soromox.environment.contact._strands import RIM_STRANDS, STRANDS
from soromox.environment.solids._outline import BALL_PROFILE
from soromox.mechanics import _springs
from soromox.mechanics._backbone import Located, motion_in
from soromox.mechanics._chain import Chain, Run
from soromox.mechanics._forces import Loading
from soromox.mechanics._shapes import State
from soromox.mechanics._skin import Skin
from soromox.mechanics._spatial import Pose, Scalar, Vector, Wrench, velocity_in_world
from soromox.mechanics._sweep import Sweep, SweptElement, base_poses, sweep
from soromox.native._fuse import call_when
from soromox.native._loops import map_over
from soromox.native._trees import joined, row, take

__all__ = ["Hull", "Surface"]

_CELLS = 32  # By default, all segments together have about this many.


class Hull(NamedTuple):
    """A rough outline of an element, which shows cheaply that it touches nothing."""

    start: Vector
    end: Vector
    length: Scalar  # of its deformed backbone
    radius: Scalar  # of its thickest section
    least_radius: Scalar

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


class _RunCells(NamedTuple):
    """Where the cells of a run lie: on which element, and where its samples are on that."""

    element: Int[np.ndarray, " cell"]
    fractions: Float[Array | np.ndarray, "cell 3"]  # of that element's length


class Surface:
    """A robot's cells, from base to tip. Each is computed in a loop, so more cost no more code."""

    def __init__(
        self, skin: Skin, chain: Chain, resolution: int | None, has_flat_ends: bool
    ) -> None:
        self.skin, self.chain, self.has_flat_ends = skin, chain, has_flat_ends
        has_cells = [run.spans_segment and run.has_backbone for run in chain.runs]
        with_cells = itertools.compress(chain.runs, has_cells)
        self.segments = [segment for run in with_cells for segment in run.segments]
        self.is_round = set(skin.kinds) == {"circle"} and not has_flat_ends
        share = math.ceil(_CELLS / len(self.segments))
        self.resolution = resolution or min(max(share, 4), _CELLS // 2)
        along = (np.arange(self.resolution)[:, None] + [0, 0.5, 1]) / self.resolution

        def cells_of(run: Run) -> _RunCells:
            caps = skin.caps[list(run.segments)].astype(int)
            parts = [np.vstack([np.zeros((a, 3)), along, np.ones((b, 3))]) for a, b in caps]
            elements = np.repeat(np.arange(len(parts), dtype=np.int32), list(map(len, parts)))
            fractions: Any = np.vstack(parts)
            if has_flat_ends:
                first, last = self._cap_insets(np.array(run.segments)[elements]).T[:, :, None]
                fractions = first + fractions * (1 - last - first)
            return _RunCells(elements, fractions)

        self.run_cells = [
            cells_of(x) if has else None for x, has in zip(chain.runs, has_cells, strict=True)
        ]

    def hulls(self, sweep: Sweep) -> Hull:
        """The hulls of the elements that have cells, stacked."""

        def of_element(element: tuple) -> tuple[Vector, Vector, Scalar]:
            shape, q, end, base = element
            start, end, length = shape.extent(q, end)
            return base.point(start), base.point(end), length

        parts = [
            map_over(of_element, (run.shape, swept.state.q, swept.end, bases))
            for run, _, swept, bases in self._runs(sweep)
        ]
        radii = take(self.skin.radii, self.segments)
        start, end, length = joined(parts)
        return Hull(start, end, length, radii.max(axis=1), radii.min(axis=1))

    def cells(self, sweep: Sweep) -> Cell:
        """All cells in this state, stacked from base to tip."""

        def of_run(
            run: Run, cells: _RunCells, swept: SweptElement, bases: Pose
        ) -> tuple[Array, ...]:
            def sample(element: Array, X: Scalar) -> tuple[Array, ...]:
                base, carried = row((bases, swept.rates[0]), element)
                motion = motion_in(run, swept, element, X)
                position, twist = motion.pose.position, carried + motion.twist
                velocity = velocity_in_world(base, position, twist, self.chain.mask)
                moving = base.point(position), velocity
                if self.is_round:
                    return moving
                axes = _axes_along(row(run.shape, element).direction())
                return *moving, (base @ motion.pose).rotation @ axes

            def of_cell(cell: tuple[Array, Array]) -> tuple[Array, ...]:
                element, fractions = cell
                return jax.lax.map(lambda X: sample(element, X), fractions)

            return map_over(of_cell, tuple(cells))

        position, twist, *rotations = joined([of_run(*x) for x in self._runs(sweep)])
        section = None if self.is_round else self._sections(*rotations)
        return Cell(position, twist, *self._constant_fields(), section)

    def sum_over_cells(
        self, sweep: Sweep, f: Callable[[Array, Array], Array], wanted: Bool[Array, " cell"]
    ) -> list[Float[Array, "count d"] | None]:
        """For each element, the sum of `f(cell, jacobians)` over those of its cells `wanted`.

        `cell` is an index. `jacobians`, (3, 6, 6 + k), takes the twist of the element's base and
        the rates of its own coordinates to `Cell.twist`. A run without cells gives None.
        """

        def of_run(
            run: Run, cells: _RunCells, swept: SweptElement, bases: Pose, first: int
        ) -> Array:
            def term(index: Array, element: Array, fractions: Array) -> Array:
                def jacobian(X: Scalar) -> Array:
                    motion = motion_in(run, swept, element, X)
                    twists = jnp.hstack([np.eye(6), motion.jacobian])
                    base = row(bases, element)
                    return velocity_in_world(base, motion.pose.position, twists, self.chain.mask)

                return f(index, jax.lax.map(jacobian, fractions))

            def if_wanted(cell: tuple[Array, Array, Array, Array]) -> Array:
                is_wanted, index, element, fractions = cell
                return call_when(is_wanted, term, index, element, fractions)

            indices = first + np.arange(len(cells.element), dtype=np.int32)
            terms = map_over(if_wanted, (wanted[indices], indices, *cells))
            return _sum_by(cells.element, terms)

        counts = [len(cells.element) if cells else 0 for cells in self.run_cells]
        firsts = (np.cumsum(counts) - counts).tolist()
        by_run = zip(
            self.chain.runs, self.run_cells, sweep.elements, base_poses(sweep), firsts, strict=True
        )
        return [
            of_run(run, cells, swept, bases, first) if cells else None
            for run, cells, swept, bases, first in by_run
        ]

    def loading_at(self, sweep: Sweep, cell: Int[Array, ""], u: Scalar, wrench: Wrench) -> Loading:
        """The loading of a wrench that acts on a cell at u, given about the world's origin."""
        segment, fractions = map(jnp.asarray, row(self.places(), cell))
        X = fractions[0] + u * (fractions[2] - fractions[0])
        return Located.of(sweep, self.chain.section(segment, X)).loading(wrench[None])

    def bending_stiffness(self) -> Scalar:
        """EI [N·m²] of the stiffest segment, about its weakest axis."""
        chain = self.chain
        springs = chain.split(_springs.diagonals(chain)[0])
        at_rest, turns = sweep(chain, State.at_rest(jnp.zeros(chain.num_dofs))), []
        for cells, swept, K in zip(self.run_cells, at_rest.elements, springs, strict=True):
            if cells:  # A unit moment turns the element's end by L / EI.
                compliance = jnp.where(K > 0, 1 / jnp.where(K > 0, K, 1.0), 0.0)
                turns.append(jnp.matvec(swept.jacobian[:, :3] ** 2, compliance).max(axis=1))
        turn = jnp.concatenate(turns)
        lengths = take(chain.segment_length, self.segments)
        return jnp.where(turn > 0, lengths / jnp.where(turn > 0, turn, 1.0), 0.0).max()

    def thinnest(self) -> Scalar:
        """Half the thickness of the thinnest segment."""
        sizes = self.skin.radii if self.is_round else self.skin.half_sizes.min(axis=2)
        r = take(sizes, self.segments).mean(axis=1)
        return jnp.min(jnp.where(r > 0, r, self.chain.extent))

    def _runs(self, sweep: Sweep) -> list[tuple[Run, _RunCells, SweptElement, Pose]]:
        """The runs that have cells, with the base of each element in the world."""
        by_run = zip(
            self.chain.runs, self.run_cells, sweep.elements, base_poses(sweep), strict=True
        )
        return [(run, cells, swept, bases) for run, cells, swept, bases in by_run if cells]

    def segment_of_cell(self) -> Int[np.ndarray, " cell"]:
        by_run = zip(self.chain.runs, self.run_cells, strict=True)
        return np.concatenate(
            [np.array(run.segments, np.int32)[x.element] for run, x in by_run if x]
        )

    def places(self) -> tuple[Int[np.ndarray, " cell"], Any]:
        """The segment of each cell, and the fractions of that segment's length."""
        xp: Any = jnp if self.has_flat_ends else np
        return self.segment_of_cell(), xp.concatenate([x.fractions for x in self.run_cells if x])

    def strands(self) -> list[range]:
        """The indices of each cell's strands."""
        kinds = np.array(self.skin.kinds)[self.segment_of_cell()]
        rims = RIM_STRANDS * (self._cap_sides() != 0) * self.has_flat_ends
        return [range(-rim, STRANDS[kind]) for kind, rim in zip(kinds, rims, strict=True)]

    def _cap_sides(self) -> Int[np.ndarray, " cell"]:
        """−1 for the cap at a segment's start, 1 for that at its end, and 0 for other cells."""
        caps = self.skin.caps[self.segments].astype(int)
        return np.concatenate(
            [np.repeat([-1, 0, 1], [a, self.resolution, b]) for a, b in caps], dtype=np.int32
        )

    def _cap_insets(self, segments: Int[np.ndarray, " cell"]) -> Float[Array, "cell 2"]:
        """For flat ends: how far each segment's two caps lie inside it, over its length."""
        lengths, thin = take(
            (self.chain.segment_length, self.skin.half_sizes.min(axis=2)), segments
        )
        insets = thin / jnp.where(lengths > 0, lengths, 1.0)[:, None]
        return jnp.minimum(insets, 0.49) * self.skin.caps[segments]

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

        segments, fractions = self.places()
        is_rectangle = np.array(self.skin.kinds)[segments] == "rectangle"
        return map_over(section, (segments, fractions, rotations, is_rectangle, self._cap_sides()))

    def _constant_fields(self) -> tuple[Array, Array, Array, Array]:
        """The `radius`, `arc`, `length` and `exposed_from` of the cells, which no state changes."""
        radii, starts, hidden = self.skin.radii, self.skin.starts, self.skin.hidden
        lengths = self.chain.segment_length

        def outline(cell: tuple[Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
            segment, X, side = cell
            is_cap = side != 0
            (near, far), span = row(radii, segment), row(lengths, segment)
            radius, arc = near + X * (far - near), row(starts, segment) + X * span
            length = jnp.where(is_cap, radius[0], span * (X[2] - X[0]))
            exposed_from = (row(hidden, segment) - arc[0]) / jnp.where(length > 0, length, 1.0)
            is_at_base = (side < 0) & (row(starts, segment) < row(hidden, segment))
            is_hidden_cap = (exposed_from > 0) | is_at_base
            exposed_from = jnp.where(is_cap, is_hidden_cap, jnp.clip(exposed_from, 0, 1))
            return (
                jnp.where(is_cap, radius * np.array(BALL_PROFILE), radius),
                arc,
                length,
                exposed_from,
            )

        return map_over(outline, (*self.places(), self._cap_sides()))


def _axes_along(x: Vector) -> Float[Array, "3 3"]:
    """A frame whose first column is the unit vector x.

    Its other columns are y and z, turned the shortest way from the x axis to that direction or to
    its opposite.
    """
    sign = jnp.where(x[0] < 0, -1.0, 1.0)
    middle = sign * x + np.eye(3)[0]
    return sign * (jnp.outer(middle, middle) / middle[0] - np.eye(3)) * np.array([1, -1, -1])


def _sum_by(owners: Int[np.ndarray, " cell"], terms: Float[Array, "cell d"]) -> Array:
    """The sum of the terms of each owner. The owners must ascend."""
    counts = np.bincount(owners)
    slots = np.arange(counts.max())
    members = np.where(slots < counts[:, None], (np.cumsum(counts) - counts)[:, None] + slots, -1)
    total = lambda column: jnp.append(column, 0.0)[members % (len(owners) + 1)].sum(axis=1)
    return jax.lax.map(total, terms.T).T
