"""The body as contact sees it: a ball swept along the backbone, cut into cells.

Within a cell, everything is the parabola through three samples of the backbone. Forces return to
the samples by the same weights, so they do exactly the work of the motion that contact sees.
"""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from soromox.environment._obstacles import norm
from soromox.geometry._screw import cross
from soromox.mechanics import _springs
from soromox.mechanics._backbone import Located, motion_in
from soromox.mechanics._chain import Chain, Run
from soromox.mechanics._shapes import State
from soromox.mechanics._skin import Skin
from soromox.mechanics._spatial import Pose, Scalar, Vector
from soromox.mechanics._sweep import Sweep, Swept, base_poses, sweep
from soromox.native._fuse import call_when
from soromox.native._loops import map_over
from soromox.native._trees import row, take

__all__ = ["Cell", "Hull", "Surface", "coefficients", "parabola", "shares"]

_CELLS = 32  # along a rod by default, or about
# A round end is a cell that stays in place while its radius falls as the depth of a ball does,
# which gives it the force of a ball.
_CAP = (1, 7 / 8, 1 / 2)
_DESIGN_DEPTH = 0.02  # of the radius, under the forces of `Surface.stiffness`


class Cell(NamedTuple):
    """At its start, its middle and its end, which are u = 0, ½ and 1."""

    position: Float[Array, "3 3"]
    twist: Float[Array, "3 6"]  # in world axes: the angular velocity, and that of `position`
    radius: Float[Array, "3"]
    arc: Float[Array, "3"]  # from the robot's base
    length: Scalar  # over which its pressure acts
    first: Scalar  # the u before which nothing touches it

    def ball(self) -> tuple[Float[Array, "3"], Scalar]:
        """The centre and the radius of a ball that holds it."""
        start, middle, end = self.position
        return middle, jnp.maximum(norm(start - middle), norm(end - middle)) + self.radius.max()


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


class _Cuts(NamedTuple):
    """The cells of a run."""

    element: Int[np.ndarray, " cell"]
    fractions: Float[np.ndarray, "cell 3"]  # of that element's length


def shares(u: Scalar) -> Float[Array, "3"]:
    """The weight of each of a cell's samples at u."""
    return jnp.stack([(1 - u) * (1 - 2 * u), 4 * u * (1 - u), u * (2 * u - 1)])


def coefficients(values: Float[Array, "3 ..."]) -> tuple[Array, Array, Array]:
    """Of 1, u and u²."""
    near, far = values[1] - values[0], values[2] - values[0]
    return values[0], 4 * near - far, 2 * far - 4 * near


def parabola(values: Float[Array, "3 ..."], u: Scalar | float) -> tuple[Array, Array, Array]:
    """The value at u, its derivative, and half its second derivative."""
    a, b, c = coefficients(values)
    return a + u * (b + u * c), b + 2 * u * c, c


class Surface:
    """A robot's cells, from base to tip. Each is computed in a loop, so more cost no more code."""

    def __init__(self, skin: Skin, chain: Chain, resolution: int | None) -> None:
        self.skin, self.chain = skin, chain
        has_cells = [run.spans_segment and run.has_backbone for run in chain.runs]
        with_cells = itertools.compress(chain.runs, has_cells)
        self.segments = [segment for run in with_cells for segment in run.segments]
        share = math.ceil(_CELLS / len(self.segments))
        self.resolution = resolution or min(max(share, 4), _CELLS // 2)
        along = (np.arange(self.resolution)[:, None] + [0, 0.5, 1]) / self.resolution

        def cut(run: Run) -> _Cuts:
            caps = skin.caps[list(run.segments)].astype(int)
            parts = [np.vstack([np.zeros((a, 3)), along, np.ones((b, 3))]) for a, b in caps]
            elements = np.repeat(np.arange(len(parts), dtype=np.int32), list(map(len, parts)))
            return _Cuts(elements, np.vstack(parts))

        self.cuts = [cut(x) if has else None for x, has in zip(chain.runs, has_cells, strict=True)]

    def hulls(self, sweep: Sweep) -> Hull:
        """Of the elements that have cells, stacked."""

        def of_element(element: tuple) -> tuple[Vector, Vector, Scalar]:
            shape, q, end, base = element
            start, end, length = shape.extent(q, end)
            return base.point(start), base.point(end), length

        parts = [
            map_over(of_element, (run.shape, swept.state.q, swept.end, bases))
            for run, _, swept, bases in self._runs(sweep)
        ]
        radii = take(self.skin.radii, self.segments)
        start, end, length = _concatenate(parts)
        return Hull(start, end, length, radii.max(axis=1), radii.min(axis=1))

    def cells(self, sweep: Sweep) -> Cell:
        """Stacked, from base to tip."""

        def of_run(run: Run, cuts: _Cuts, swept: Swept, bases: Pose) -> tuple[Array, Array]:
            def sample(element: Array, X: Scalar) -> tuple[Vector, Array]:
                base, carried = row((bases, swept.rates[0]), element)
                motion = motion_in(run, swept, element, X)
                position, twist = motion.pose.position, carried + motion.twist
                return base.point(position), self._in_world(base, position, twist)

            return map_over(lambda c: jax.lax.map(lambda X: sample(c[0], X), c[1]), tuple(cuts))

        moving = _concatenate([of_run(*x) for x in self._runs(sweep)])
        return Cell._make([*moving, *self._outline()])

    def sum_over_cells(
        self, sweep: Sweep, f: Callable[[Array, Array], Array], wanted: Bool[Array, " cell"]
    ) -> list[Float[Array, "count d"] | None]:
        """For each element, the sum of `f(cell, jacobians)` over those of its cells `wanted`.

        `cell` is an index. `jacobians`, (3, 6, 6 + k), takes the twist of the element's base and
        the rates of its own coordinates to `Cell.twist`. A run without cells gives None.
        """

        def of_run(run: Run, cuts: _Cuts, swept: Swept, bases: Pose, first: int) -> Array:
            def term(index: Array, element: Array, fractions: Array) -> Array:
                def jacobian(X: Scalar) -> Array:
                    motion = motion_in(run, swept, element, X)
                    twists = jnp.hstack([np.eye(6), motion.jacobian])
                    return self._in_world(row(bases, element), motion.pose.position, twists)

                return f(index, jax.lax.map(jacobian, fractions))

            if_wanted = lambda cell: call_when(cell[0], term, *cell[1:])
            indices = first + np.arange(len(cuts.element), dtype=np.int32)
            return _sum_by(cuts.element, map_over(if_wanted, (wanted[indices], indices, *cuts)))

        counts = [len(cuts.element) if cuts else 0 for cuts in self.cuts]
        firsts = (np.cumsum(counts) - counts).tolist()
        by_run = zip(
            self.chain.runs, self.cuts, sweep.elements, base_poses(sweep), firsts, strict=True
        )
        return [
            of_run(run, cuts, swept, bases, first) if cuts else None
            for run, cuts, swept, bases, first in by_run
        ]

    def point_jacobian(
        self, sweep: Sweep, cell: Int[Array, ""], u: Scalar, point: Vector
    ) -> Float[Array, "3 dof"]:
        """From q̇ to the velocity of a point in the world that is fixed to a cell at u."""
        segment, fractions = map(jnp.asarray, row(self._places(), cell))
        X = fractions[0] + u * (fractions[2] - fractions[0])
        located = Located.of(sweep, self.chain.section(segment, X))
        wrenches = Pose.shift(point).wrench_to_parent(jnp.eye(6)[:, 3:]).T
        return jax.lax.map(lambda wrench: located.force(wrench[None]), wrenches)

    def stiffness(self) -> Scalar:
        """[N/m²], such that a point contact is shallow under forces that bend or carry the body.

        They are 50 EI/L² of the stiffest segment plus three times the weight, on the thinnest.
        """
        chain, L = self.chain, self.chain.extent
        springs = chain.split(_springs.diagonals(chain)[0])
        at_rest, turns = sweep(chain, State.at_rest(jnp.zeros(chain.num_dofs))), []
        for cuts, swept, K in zip(self.cuts, at_rest.elements, springs, strict=True):
            if cuts:  # the angle per unit moment, about the weakest axis
                give = jnp.where(K > 0, 1 / jnp.where(K > 0, K, 1.0), 0.0)
                turns.append(jnp.matvec(swept.jacobian[:, :3] ** 2, give).max(axis=1))
        turn = jnp.concatenate(turns)
        lengths = take(chain.segment_length, self.segments)
        EI = jnp.where(turn > 0, lengths / jnp.where(turn > 0, turn, 1.0), 0.0)
        weight = chain.total_mass() * jnp.maximum(norm(chain.gravity), 9.81)
        force = 50 * EI.max() / L**2 + 3 * weight
        # A point that is δ deep in a rod of radius r meets the force k · 4/3 · δ √(2 r δ).
        r = take(self.skin.radii, self.segments).mean(axis=1)
        depth = _DESIGN_DEPTH * jnp.min(jnp.where(r > 0, r, L))
        return force / (4 / 3 * math.sqrt(2 / _DESIGN_DEPTH) * depth**2)

    def _runs(self, sweep: Sweep) -> list[tuple[Run, _Cuts, Swept, Pose]]:
        """Those that have cells, with the base of each element in the world."""
        by_run = zip(self.chain.runs, self.cuts, sweep.elements, base_poses(sweep), strict=True)
        return [(run, cuts, swept, bases) for run, cuts, swept, bases in by_run if cuts]

    def _in_world(self, base: Pose, position: Vector, twists: Float[Array, "6 ..."]) -> Array:
        """From twists in an element's base frame to `Cell.twist` at a position in that frame."""
        spin, speed = twists[:3], twists[3:] - cross(position, twists[:3])
        turned = jnp.concatenate([base.rotation @ spin, base.rotation @ speed])
        return (turned.T * self.chain.mask).T

    def _places(self) -> tuple[Int[np.ndarray, " cell"], Float[np.ndarray, "cell 3"]]:
        """The segment of each cell, and the fractions of that segment's length."""
        by_run = zip(self.chain.runs, self.cuts, strict=True)
        cells = [
            (np.array(run.segments, np.int32)[cuts.element], cuts.fractions)
            for run, cuts in by_run
            if cuts
        ]
        segments, fractions = map(np.concatenate, zip(*cells, strict=True))
        return segments, fractions

    def _outline(self) -> tuple[Array, Array, Array, Array]:
        """The fields of the cells that do not change with the state."""
        (radii, starts, hidden, _), lengths = self.skin, self.chain.segment_length

        def outline(cell: tuple[Array, Array]) -> tuple[Array, Array, Array, Array]:
            segment, X = cell
            is_cap = X[0] == X[2]
            (near, far), span = row(radii, segment), row(lengths, segment)
            radius, arc = near + X * (far - near), row(starts, segment) + X * span
            length = jnp.where(is_cap, radius[0], span / self.resolution)
            first = (row(hidden, segment) - arc[0]) / jnp.where(length > 0, length, 1.0)
            first = jnp.where(is_cap, first > 0, jnp.clip(first, 0, 1))
            return jnp.where(is_cap, radius * np.array(_CAP), radius), arc, length, first

        return map_over(outline, self._places())


def _concatenate(parts: list[tuple]) -> list[Array]:
    return [jnp.concatenate(fields) for fields in zip(*parts, strict=True)]


def _sum_by(owners: Int[np.ndarray, " cell"], terms: Float[Array, "cell d"]) -> Array:
    """The sum for each owner, where they ascend."""
    counts = np.bincount(owners)
    slots = np.arange(counts.max())
    members = np.where(slots < counts[:, None], (np.cumsum(counts) - counts)[:, None] + slots, -1)
    total = lambda column: jnp.append(column, 0.0)[members % (len(owners) + 1)].sum(axis=1)
    return jax.lax.map(total, terms.T).T
