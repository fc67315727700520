"""The body as contact sees it: a ball swept along the backbone, cut into cells.

Within a cell, everything is the parabola through three samples of the backbone. Forces return to
the samples by the same weights, so they do exactly the work of the motion that contact sees.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from soromox.environment._obstacles import norm
from soromox.mechanics import _springs
from soromox.mechanics._chain import Run
from soromox.mechanics._shapes import (
    ConstantStrain,
    Joint,
    Motion,
    State,
    VariableStrain,
    gauss_legendre,
    last,
)
from soromox.mechanics._spatial import Coordinates, Pose, Scalar, Twist, Wrench
from soromox.native._loops import map_over

__all__ = ["Cell", "Surface", "coefficients", "parabola", "row", "shares"]

_CELLS = 32  # along a rod by default, or about
_RECTANGULAR = 1  # of `CrossSectionGeometry`
# A round end is a cell that stays in place while its radius falls as the depth of a ball does,
# which gives it the force of a ball.
_CAP = (1, 7 / 8, 1 / 2)
_DESIGN_DEPTH = 0.02  # of the radius, under the forces of `Surface.stiffness`


class Samples(NamedTuple):
    """A cell's three sections, in the base frame of its element."""

    position: Float[Array, "3 3"]
    jacobian: Float[Array, "3 6 k"]
    axes: Float[Array, "3 3"]  # of that frame, in the world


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


class Placed(NamedTuple):
    """A run of elements in one configuration."""

    child: Pose  # of each element
    jacobian: Float[Array, "count 6 k"]  # of each element's end
    samples: Samples | None  # of each cell; None for joints without links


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


def parabola(values: Float[Array, "3 ..."], u: Scalar) -> tuple[Array, Array, Array]:
    """The value at u, its derivative, and half its second derivative."""
    a, b, c = coefficients(values)
    return a + u * (b + u * c), b + 2 * u * c, c


class Surface:
    """A robot's cells, from base to tip. Each is computed in a loop, so more cost no more code."""

    def __init__(self, robot: Any, resolution: int | None) -> None:
        self.robot, self.chain = robot, robot._chain()
        segments = len(self.chain.segment_length)
        self.resolution = resolution or min(max(math.ceil(_CELLS / segments), 4), _CELLS // 2)
        along = (np.arange(self.resolution)[:, None] + [0, 0.5, 1]) / self.resolution
        # Only where a path could run from one segment into the next is the backbone unbroken.
        breaks = np.append(True, np.full(segments, not robot._supports_threadlike))
        breaks[[-1, *(run.segments[0] for run in self.chain.runs if not run.spans_segment)]] = True

        def cut(run: Run) -> _Cuts:
            parts = [
                np.vstack([np.zeros((int(breaks[i]), 3)), along, np.ones((int(breaks[i + 1]), 3))])
                for i in run.segments
            ]
            elements = np.repeat(np.arange(len(parts), dtype=np.int32), list(map(len, parts)))
            return _Cuts(elements, np.vstack(parts))

        self.cuts = [cut(run) if run.spans_segment else None for run in self.chain.runs]

    def place(self, q: Coordinates, qd: Coordinates) -> tuple[list[Placed], Cell]:
        """The runs, and the stacked cells."""
        placed, positions = [], []
        by_run = zip(self.chain.runs, self.cuts, self.chain.split(q), self._ends(q), strict=True)
        for run, cuts, own, (bases, child, motions) in by_run:
            samples, position = _sample(run, cuts, own, bases, motions) if cuts else (None, None)
            placed.append(Placed(child, motions.jacobian[:, -1], samples))
            positions += [] if position is None else [position]
        return placed, Cell(jnp.concatenate(positions), self.twists(placed, qd), *self._outline())

    def twists(self, placed: list[Placed], qd: Coordinates) -> Float[Array, "cell 3 6"]:
        """`Cell.twist`, which is linear in q̇."""
        mask, qds = self.chain.mask, self.chain.split(qd)

        def visit(carried: Twist, _: Run, link: tuple[Pose, Array], qd: Array) -> tuple:
            return link[0].twist_to_child(mask * carried + link[1] @ qd), mask * carried

        def of_run(samples: Samples, cuts: _Cuts, carried: Array, qd: Array) -> Array:
            def in_world(cell: tuple[Samples, Array]) -> Array:
                (position, jacobian, axes), element = cell
                spin, speed = jnp.split(row(carried, element) + jacobian @ row(qd, element), 2, 1)
                speed += jnp.cross(spin, position)
                return mask * jnp.hstack([spin @ axes.T, speed @ axes.T])

            return map_over(in_world, (samples, cuts.element))

        _, carried = self.chain.walk(visit, jnp.zeros(6), [run[:2] for run in placed], qds)
        by_run = zip(placed, self.cuts, carried, qds, strict=True)
        return jnp.concatenate([of_run(p.samples, c, *x) for p, c, *x in by_run if p.samples and c])

    def generalized(self, placed: list[Placed], wrenches: Float[Array, "cell 3 6"]) -> Coordinates:
        """The force of wrenches on the cells' samples, each about its sample and in world axes."""
        mask, sums = self.chain.mask, []

        def pull(cell: tuple[Samples, Array]) -> Float[Array, " 6+k"]:
            (position, jacobian, axes), wrenches = cell
            moment, push = (part @ axes for part in jnp.split(mask * wrenches, 2, 1))
            local = jnp.hstack([moment + jnp.cross(position, push), push])
            return jnp.concatenate([local.sum(axis=0), jnp.tensordot(local, jacobian)])

        for run, cuts in zip(placed, self.cuts, strict=True):
            own, wrenches = jnp.split(wrenches, [len(cuts.element) if cuts else 0])
            sums.append(cuts and _sum_by(cuts.element, map_over(pull, (run.samples, own))))

        def visit(beyond: Wrench, _: Run, link: tuple[Pose, Array], own: Array | None) -> tuple:
            beyond = link[0].wrench_to_parent(mask * beyond)
            force = link[1].T @ beyond
            return (beyond, force) if own is None else (beyond + own[:6], force + own[6:])

        links = [run[:2] for run in placed]
        return self.chain.join(self.chain.walk(visit, jnp.zeros(6), links, sums, reverse=True)[1])

    def stiffness(self) -> Scalar:
        """[N/m²], such that a point contact is shallow under forces that bend or carry the body.

        They are 50 EI/L² of the stiffest segment plus three times the weight, on the thinnest.
        """
        chain, L = self.chain, self.robot.length
        springs = chain.split(
            _springs.stiffness_matrix(chain)[np.diag_indices(self.robot.num_dofs)]
        )
        at_rest, turns = self._ends(jnp.zeros(self.robot.num_dofs)), []
        for run, (_, _, motions), K in zip(chain.runs, at_rest, springs, strict=True):
            if run.spans_segment:  # the angle per unit moment, about the weakest axis
                give = jnp.where(K > 0, 1 / jnp.where(K > 0, K, 1.0), 0.0)
                turns.append(jnp.matvec(motions.jacobian[:, -1, :3] ** 2, give).max(axis=1))
        turn = jnp.concatenate(turns)
        EI = jnp.where(turn > 0, chain.segment_length / jnp.where(turn > 0, turn, 1.0), 0.0)
        parts = [*chain.runs, chain.masses]
        mass = sum(p.inertia.mass.sum() for p in parts if p is not None and p.inertia is not None)
        force = 50 * EI.max() / L**2 + 3 * mass * jnp.maximum(norm(chain.gravity), 9.81)
        # A point that is δ deep in a rod of radius r meets the force k · 4/3 · δ √(2 r δ).
        r = self._radii().mean(axis=1)
        depth = _DESIGN_DEPTH * jnp.min(jnp.where(r > 0, r, L))
        return force / (4 / 3 * math.sqrt(2 / _DESIGN_DEPTH) * depth**2)

    def _ends(self, q: Coordinates) -> list[tuple[Pose, Pose, Motion]]:
        """Of each element: its base in the world, its child, and its `motions`."""

        def visit(base: Pose, element: Run, q: Array) -> tuple[Pose, tuple]:
            shape, state = element.shape, State.at_rest(q)
            if isinstance(shape, ConstantStrain):  # its nodes are of no use here
                motions = jax.tree.map(lambda x: x[None], shape.motion_at(state, jnp.ones(())))
            else:
                motions = shape.motions(state)
            child = last(motions).pose @ element.exit
            return base @ child, (base, child, motions)

        return self.chain.walk(visit, self.chain.base, self.chain.split(q))[1]

    def _outline(self) -> tuple[Array, Array, Array, Array]:
        """The fields of the cells that do not change with the state."""
        radii, starts, lengths = self._radii(), self._starts(), self.chain.segment_length
        # A mounted base may stand on an obstacle, into which its ball would reach.
        joint = self.chain.runs[0].shape
        sliding = isinstance(joint, Joint) and jnp.any(joint.screws[0, 3:] != 0)
        hidden = jnp.where(sliding, 0.0, radii[0, 0])

        def outline(cell: tuple[Array, Array]) -> tuple[Array, Array, Array, Array]:
            segment, X = cell
            is_cap = X[0] == X[2]
            (near, far), span = row(radii, segment), row(lengths, segment)
            radius, arc = near + X * (far - near), row(starts, segment) + X * span
            length = jnp.where(is_cap, radius[0], span / self.resolution)
            first = (hidden - arc[0]) / jnp.where(length > 0, length, 1.0)
            first = jnp.where(is_cap, first > 0, jnp.clip(first, 0, 1))
            return jnp.where(is_cap, radius * np.array(_CAP), radius), arc, length, first

        by_run = zip(self.chain.runs, self.cuts, strict=True)
        cells = [(cuts.element + run.segments[0], cuts.fractions) for run, cuts in by_run if cuts]
        return map_over(outline, tuple(map(np.concatenate, zip(*cells, strict=True))))

    def _starts(self) -> Float[Array, " segment"]:
        return jnp.cumsum(self.chain.segment_length) - self.chain.segment_length

    def _radii(self) -> Float[Array, "segment 2"]:
        """Of the circles round the first and the last section, read clear of the borders."""

        def radius(s: Scalar) -> Scalar:
            shape, sizes = self.robot.cross_section_geometry(jnp.zeros(self.robot.num_dofs), s)
            return jnp.where(shape == _RECTANGULAR, norm(sizes) / 2, sizes.max())

        inside = self._starts()[:, None] + self.chain.segment_length[:, None] * np.array([0.1, 0.9])
        near, far = map_over(radius, inside.ravel()).reshape(-1, 2).T
        return jnp.stack([near - (far - near) / 8, far + (far - near) / 8], axis=1)


def row(table: Any, index: Int[Array, ""]) -> Any:
    """Of each leaf. Looked up in a loop, a table costs no code; constant indices unroll it."""
    options = dict(keepdims=False, allow_negative_indices=False)
    return jax.tree.map(lambda x: jax.lax.dynamic_index_in_dim(x, index, 0, **options), table)


def _sample(
    run: Run, cuts: _Cuts, q: Array, bases: Pose, motions: Motion
) -> tuple[Samples, Float[Array, "cell 3 3"]]:
    """The samples of a run's cells, and their positions in the world."""
    nodes = jax.tree.map(lambda x: x.reshape(math.prod(x.shape[:2]), *x.shape[2:]), motions)

    def of_cell(cell: tuple[Array, Array]) -> tuple[Samples, Array]:
        element, fractions = cell
        shape, base, own = row((run.shape, bases, q), element)
        state = State.at_rest(own)

        def at(X: Scalar) -> tuple[Array, Array]:
            if isinstance(shape, VariableStrain):  # as `motion_at` does, but from the last node
                passed = jnp.sum(shape.cuts()[:-1] < X, dtype=np.int32)
                start = row(jnp.append(0.0, shape.cuts()), passed)
                values = jax.vmap(shape.functions)(start + (X - start) * gauss_legendre(2)[0])
                node = row(nodes, element * len(shape.cuts()) + passed - 1)
                pose, jacobian = jax.tree.map(
                    lambda a, b: jnp.where(passed > 0, a, b), node[:2], (Pose.identity(), 0.0)
                )
                step = shape._magnus_step(state, X - start, values, pose)
                return step.pose.position, jacobian + step.jacobian
            motion = shape.motion_at(state, X)
            return motion.pose.position, motion.jacobian

        position, jacobian = jax.lax.map(at, fractions)
        return Samples(position, jacobian, base.rotation), jax.vmap(base.point)(position)

    return map_over(of_cell, tuple(cuts))


def _sum_by(owners: Int[np.ndarray, " cell"], terms: Float[Array, "cell d"]) -> Array:
    """The sum for each owner, where they ascend."""
    counts = np.bincount(owners).astype(np.int32)

    def total(span: tuple[Array, Array]) -> Array:
        add = lambda total, i: (total + jnp.where(i < span[1], row(terms, span[0] + i), 0.0), None)
        return jax.lax.scan(add, jnp.zeros_like(terms[0]), np.arange(counts.max(), dtype=np.int32))[
            0
        ]

    return jax.lax.map(total, (np.cumsum(counts, dtype=np.int32) - counts, counts))
