"""The body as contact sees it: a ball swept along the backbone, cut into cells.

Within a cell, everything is the parabola through three samples of the backbone. Forces return to
the samples by the same weights, so they do exactly the work of the motion that contact sees.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from soromox.environment._obstacles import norm
from soromox.geometry._screw import cross
from soromox.mechanics import _springs
from soromox.mechanics._chain import Run
from soromox.mechanics._shapes import Joint, Rod, State, VariableStrain, last
from soromox.mechanics._spatial import Coordinates, Pose, Scalar, Twist, Vector, Wrench
from soromox.native._loops import map_over

__all__ = ["Cell", "Surface", "coefficients", "parabola", "row", "shares"]

_CELLS = 32  # along a rod by default, or about
_RECTANGULAR = 1  # of `CrossSectionGeometry`
# A round end is a cell that stays in place while its radius falls as the depth of a ball does,
# which gives it the force of a ball.
_CAP = np.array([1, 7 / 8, 1 / 2])
_DESIGN_DEPTH = 0.02  # of the radius, under the forces of `Surface.stiffness`


class Sample(NamedTuple):
    """A section of the backbone, in the base frame of its element."""

    position: Vector
    jacobian: Float[Array, "6 k"]


class Cell(NamedTuple):
    """At its start, its middle and its end, which are u = 0, ½ and 1."""

    position: Float[Array, "3 3"]
    twist: Float[Array, "3 6"]  # in world axes: the angular velocity, and that of `position`
    radius: Float[Array, "3"]
    arc: Float[Array, "3"]  # from the robot's base
    length: Scalar  # over which its pressure acts
    first: Scalar  # the u before which nothing touches it


class Placed(NamedTuple):
    """An element in one configuration."""

    base: Pose  # in the world
    child: Pose
    jacobian: Float[Array, "6 k"]  # of its end
    samples: Sample | None  # stacked; None for a joint without a link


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
    """A robot's cells: first those along its backbone, in order, and then the round ends."""

    def __init__(self, robot: Any, resolution: int | None) -> None:
        self.robot, self.chain = robot, robot._chain()
        segments = len(self.chain.segment_length)
        self.resolution = resolution or min(4 * math.ceil(_CELLS / 4 / segments), _CELLS // 2)
        self.fractions = np.linspace(0, 1, 2 * self.resolution + 1)
        rows = np.arange(segments * len(self.fractions)).reshape(segments, -1)
        along = np.stack([rows[:, :-1:2], rows[:, 1::2], rows[:, 2::2]], axis=-1).reshape(-1, 3)
        # Only where a path could run from one segment into the next is the backbone unbroken.
        breaks = np.append(True, np.full(segments, not robot._supports_threadlike))
        breaks[[-1, *(run.segments[0] for run in self.chain.runs if not run.spans_segment)]] = True
        ends = np.concatenate([rows[breaks[:-1], 0], rows[breaks[1:], -1]])
        self.count = len(along)
        self.samples = np.vstack([along, np.tile(ends[:, None], 3)]).astype(np.int32)

    def place(self, q: Coordinates, qd: Coordinates) -> tuple[list[Placed], Cell]:
        """The elements, by run, and the stacked cells."""
        placed, positions = self._sweep(q)
        outline = self._outline()
        return placed, Cell(self._by_cell(positions), self.twists(placed, qd), *outline)

    def twists(self, placed: list[Placed], qd: Coordinates) -> Float[Array, "cell 3 6"]:
        """`Cell.twist`, which is linear in q̇."""
        chain = self.chain

        def visit(carried: Twist, _: Run, element: Placed, qd: Array) -> tuple[Twist, Array | None]:
            carried *= chain.mask

            def in_world(sample: Sample) -> Twist:
                spin, speed = (carried + sample.jacobian @ qd).reshape(2, 3)
                twist = jnp.stack([spin, speed + cross(spin, sample.position)])
                return chain.mask * (twist @ element.base.rotation.T).ravel()

            twists = element.samples and _map_samples(in_world, element.samples)
            return element.child.twist_to_child(carried + element.jacobian @ qd), twists

        return self._by_cell(chain.walk(visit, jnp.zeros(6), placed, chain.split(qd))[1])

    def generalized(self, placed: list[Placed], wrenches: Float[Array, "cell 3 6"]) -> Coordinates:
        """The force of wrenches on the cells' samples, each about its sample and in world axes."""
        chain = self.chain
        owners = self.samples.ravel()
        uses = [np.flatnonzero(owners == sample) for sample in range(owners.max() + 1)]
        slots = np.array([np.resize(use, 4) for use in uses], np.int32)
        weights = np.array([np.arange(4) < len(use) for use in uses], wrenches.dtype)
        table = wrenches.reshape(-1, 6)
        rows = map_over(lambda x: x[1] @ _rows(table, x[0]), (slots, weights))

        def visit(beyond: Wrench, _: Run, element: Placed, wrenches: Array | None) -> tuple:
            beyond, R = element.child.wrench_to_parent(chain.mask * beyond), element.base.rotation
            force = element.jacobian.T @ beyond

            def pull(pair: tuple[Sample, Wrench]) -> tuple[Wrench, Array]:
                moment, push = (chain.mask * pair[1]).reshape(2, 3) @ R
                wrench = jnp.concatenate([moment + cross(pair[0].position, push), push])
                return wrench, pair[0].jacobian.T @ wrench

            if wrenches is None:
                return beyond, force
            wrenches, forces = _map_samples(pull, (element.samples, wrenches))
            return beyond + wrenches.sum(axis=0), force + forces.sum(axis=0)

        rows = rows.reshape(-1, len(self.fractions), 6)
        own = lambda run: rows[run.segments[0] : run.segments[-1] + 1]
        by_run = [own(run) if run.spans_segment else None for run in chain.runs]
        return chain.join(chain.walk(visit, jnp.zeros(6), placed, by_run, reverse=True)[1])

    def stiffness(self) -> Scalar:
        """[N/m²], such that a point contact is shallow under forces that bend or carry the body.

        Those are 20 EI/L², with the EI of each segment, and three times the body's weight.
        """
        chain, L = self.chain, self.robot.length
        springs = chain.split(
            _springs.stiffness_matrix(chain)[np.diag_indices(self.robot.num_dofs)]
        )
        at_rest, turns = self._sweep(jnp.zeros(self.robot.num_dofs))[0], []
        for run, element, K in zip(chain.runs, at_rest, springs, strict=True):
            if run.spans_segment:  # the angle per unit moment, about the weakest axis
                give = jnp.where(K > 0, 1 / jnp.where(K > 0, K, 1.0), 0.0)
                turns.append(jnp.matvec(element.jacobian[:, :3] ** 2, give).max(axis=1))
        turn = jnp.concatenate(turns)
        EI = jnp.where(turn > 0, chain.segment_length / jnp.where(turn > 0, turn, 1.0), 0.0)
        parts = [*chain.runs, chain.masses]
        mass = sum(p.inertia.mass.sum() for p in parts if p is not None and p.inertia is not None)
        force = 20 * EI / L**2 + 3 * mass * jnp.maximum(norm(chain.gravity), 9.81)
        # A point that is δ deep in a rod of radius r meets the force k · 4/3 · δ √(2 r δ).
        area = (
            4 / 3 * _DESIGN_DEPTH * math.sqrt(2 * _DESIGN_DEPTH) * self._radii().mean(axis=1) ** 2
        )
        return jnp.max(jnp.where(area > 0, force / jnp.where(area > 0, area, 1.0), 0.0))

    def _sweep(self, q: Coordinates) -> tuple[list[Placed], list[Array | None]]:
        """By run: the elements, and the world positions of their samples."""

        def visit(base: Pose, element: Run, q: Array) -> tuple[Pose, tuple]:
            shape, state, X = element.shape, State.at_rest(q), jnp.asarray(self.fractions)
            if isinstance(shape, VariableStrain):
                motions = shape._march(state, X)
            else:
                motions = _map_samples(lambda X: shape.motion_at(state, X), X)
            end = last(motions if isinstance(shape, Rod) else shape.motions(state))
            placed = Placed(base, end.pose @ element.exit, end.jacobian, None)
            if not element.spans_segment:
                return base @ placed.child, (placed, None)
            samples = Sample(motions.pose.position, motions.jacobian)
            positions = _map_samples(base.point, samples.position)
            return base @ placed.child, (placed._replace(samples=samples), positions)

        _, results = self.chain.walk(visit, self.chain.base, self.chain.split(q))
        return [placed for placed, _ in results], [positions for _, positions in results]

    def _by_cell(self, by_run: list[Array | None]) -> Float[Array, "cell 3 d"]:
        flat = [x.reshape(-1, x.shape[-1]) for x in by_run if x is not None]
        table = jnp.concatenate(flat)
        return map_over(lambda samples: _rows(table, samples), self.samples)

    def _outline(self) -> tuple[Array, Array, Array, Array]:
        """The fields of the cells that do not change with the state."""
        radii, starts, lengths = self._radii(), self._starts(), self.chain.segment_length
        # A mounted base may stand on an obstacle, into which its ball would reach.
        joint = self.chain.runs[0].shape
        sliding = isinstance(joint, Joint) and jnp.any(joint.screws[0, 3:] != 0)
        hidden = jnp.where(sliding, 0.0, radii[0, 0])

        def outline(cell: tuple[Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
            segment, X, is_cap = cell
            (near, far), span = row(radii, segment), row(lengths, segment)
            radius, arc = near + X * (far - near), row(starts, segment) + X * span
            length = jnp.where(is_cap, radius[0], span / self.resolution)
            first = (hidden - arc[0]) / jnp.where(length > 0, length, 1.0)
            first = jnp.where(is_cap, first > 0, jnp.clip(first, 0, 1))
            return jnp.where(is_cap, radius * _CAP, radius), arc, length, first

        segments, within = np.divmod(self.samples, len(self.fractions))
        is_cap = np.arange(len(segments)) >= self.count
        return map_over(outline, (segments[:, 0], self.fractions[within], is_cap))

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


def row(table: Array, index: Int[Array, ""]) -> Array:
    return jax.lax.dynamic_index_in_dim(table, index, keepdims=False, allow_negative_indices=False)


def _rows(table: Array, indices: Int[Array, " few"]) -> Array:
    """Looked up in a loop, a table costs no code. Constant indices would unroll it."""
    return jnp.stack([row(table, index) for index in indices])


def _map_samples(f: Callable, samples: PyTree) -> PyTree:
    """The first sample of an element is taken apart, so that the others fill the SIMD lanes."""
    first = f(jax.tree.map(lambda x: x[0], samples))
    rest = map_over(f, jax.tree.map(lambda x: x[1:], samples))
    return jax.tree.map(lambda a, b: jnp.concatenate([a[None], b]), first, rest)
