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
from soromox.geometry._screw import cross
from soromox.mechanics import _springs
from soromox.mechanics._chain import Run
from soromox.mechanics._shapes import Joint, Motion, Rod, State, VariableStrain, last
from soromox.mechanics._spatial import Coordinates, Pose, Scalar, Twist, Vector, Wrench
from soromox.native._loops import map_over, sum_over

__all__ = ["Cell", "Sample", "Surface", "coefficients", "parabola", "shares"]

_CELLS = 32  # along a rod by default, or about
_RECTANGULAR = 1  # of `CrossSectionGeometry`
# A round end is a cell that stays in place while its radius falls as the depth of a ball does,
# which gives it the force of a ball.
_CAP = np.array([1, 7 / 8, 1 / 2])
_DESIGN_DEPTH = 0.02  # of the radius, under the forces of `Surface.stiffness`


class Sample(NamedTuple):
    """A section of the backbone, in the world."""

    position: Vector
    twist: Twist  # its angular velocity, and the velocity of that position


class Cell(NamedTuple):
    """At its start, its middle and its end, which are u = 0, ½ and 1."""

    position: Float[Array, "3 3"]
    twist: Float[Array, "3 6"]
    radius: Float[Array, "3"]
    arc: Float[Array, "3"]  # from the robot's base
    length: Scalar  # over which its pressure acts
    first: Scalar  # the u before which nothing touches it


class Placed(NamedTuple):
    """An element, with the Jacobians of its end and of its samples in its base frame."""

    base: Pose  # in the world
    child: Pose
    jacobian: Float[Array, "6 k"]
    local: Motion | None  # None for a joint without a link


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
        self.samples: Int[np.ndarray, "cell 3"] = np.vstack([along, np.tile(ends[:, None], 3)])

    def place(self, q: Coordinates, qd: Coordinates) -> tuple[list[Placed], Cell]:
        """The elements, by run, and the stacked cells."""
        placed, samples = self._sweep(q, qd)
        return placed, Cell(*(x[self.samples] for x in samples), *self._outline())

    def generalized(self, placed: list[Placed], wrenches: Float[Array, "cell 3 6"]) -> Coordinates:
        """The force of wrenches on the cells' samples, each about its sample and in world axes."""
        chain = self.chain
        rows = jnp.zeros((self.samples.max() + 1, 6)).at[self.samples].add(wrenches)

        def visit(beyond: Wrench, _: Run, element: Placed, wrenches: Array | None) -> tuple:
            beyond, R = element.child.wrench_to_parent(chain.mask * beyond), element.base.rotation
            force = element.jacobian.T @ beyond

            def pull(row: tuple[Motion, Wrench]) -> tuple[Wrench, Array]:
                moment, push = (chain.mask * row[1]).reshape(2, 3) @ R
                wrench = jnp.concatenate([moment + cross(row[0].pose.position, push), push])
                return wrench, row[0].jacobian.T @ wrench

            if wrenches is None:
                return beyond, force
            pairs = element.local, wrenches
            first = pull(jax.tree.map(lambda x: x[0], pairs))
            rest = sum_over(pull, jax.tree.map(lambda x: x[1:], pairs))
            return beyond + first[0] + rest[0], force + first[1] + rest[1]

        by_run = self.by_run(rows.reshape(-1, len(self.fractions), 6))
        return chain.join(chain.walk(visit, jnp.zeros(6), placed, by_run, reverse=True)[1])

    def by_run(self, by_segment: Array) -> list[Array | None]:
        """An input for `Chain.walk`."""
        own = lambda run: by_segment[run.segments[0] : run.segments[-1] + 1]
        return [own(run) if run.spans_segment else None for run in self.chain.runs]

    def stiffness(self) -> Scalar:
        """[N/m²], such that a point contact is shallow under forces that bend or carry the body.

        Those are 20 EI/L², with the EI of each segment, and three times the body's weight.
        """
        chain, L = self.chain, self.robot.length
        springs = chain.split(
            _springs.stiffness_matrix(chain)[np.diag_indices(self.robot.num_dofs)]
        )
        at_rest, turns = self._sweep(*np.zeros((2, self.robot.num_dofs)))[0], []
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

    def _sweep(self, q: Any, qd: Any) -> tuple[list[Placed], Sample]:
        chain, X = self.chain, self.fractions

        def visit(carry: tuple[Pose, Twist], element: Run, q: Array, qd: Array) -> tuple:
            (base, carried), shape, state = carry, element.shape, State(q, qd, jnp.zeros_like(q))
            carried *= chain.mask

            def in_world(motion: Motion) -> tuple[Motion, Sample]:
                twist, position = carried + motion.twist, motion.pose.position
                speed = twist[3:] + cross(twist[:3], position)
                twist = (jnp.stack([twist[:3], speed]) @ base.rotation.T).ravel()
                return motion, Sample(base.point(position), chain.mask * twist)

            at = lambda X: in_world(shape.motion_at(state, X))
            local = samples = None
            if isinstance(shape, VariableStrain):
                local, samples = map_over(in_world, shape._march(state, jnp.asarray(X)))
            elif element.spans_segment:  # without the first, the samples fill the SIMD lanes
                join = lambda first, rest: jnp.concatenate([first[None], rest])
                local, samples = jax.tree.map(join, at(jnp.zeros(())), map_over(at, X[1:]))
            end = last(local if local and isinstance(shape, Rod) else shape.motions(state))
            child = end.pose @ element.exit
            carry = base @ child, child.twist_to_child(carried + end.twist)
            return carry, (Placed(base, child, end.jacobian, local), samples)

        states = (chain.split(jnp.asarray(x)) for x in (q, qd))
        _, results = chain.walk(visit, (chain.base, jnp.zeros(6)), *states)
        flat = lambda *runs: jnp.concatenate([x.reshape(-1, x.shape[-1]) for x in runs])
        samples = jax.tree.map(flat, *(samples for _, samples in results if samples))
        return [placed for placed, _ in results], samples

    def _outline(self) -> tuple[Array, Array, Array, Array]:
        """The fields of the cells that do not change with the state."""
        radius, arc = (x.ravel()[self.samples] for x in (self._radii(), self._arcs(self.fractions)))
        is_cap = np.arange(len(radius)) >= self.count
        length = jnp.where(is_cap, radius[:, 0], arc[:, 2] - arc[:, 0])
        # A mounted base may stand on an obstacle, into which its ball would reach.
        joint = self.chain.runs[0].shape
        sliding = isinstance(joint, Joint) and jnp.any(joint.screws[0, 3:] != 0)
        hidden = jnp.where(sliding, 0.0, radius[0, 0]) - arc[:, 0]
        first = jnp.where(is_cap, hidden > 0, hidden / jnp.where(length > 0, length, 1.0))
        return radius * np.where(is_cap[:, None], _CAP, 1.0), arc, length, jnp.clip(first, 0, 1)

    def _arcs(self, X: np.ndarray) -> Float[Array, "segment X"]:
        lengths = self.chain.segment_length
        return (jnp.cumsum(lengths) - lengths)[:, None] + lengths[:, None] * X

    def _radii(self) -> Float[Array, "segment sample"]:
        """Of the circles round the sections. They are read clear of the segments' borders."""

        def radius(s: Scalar) -> Scalar:
            shape, sizes = self.robot.cross_section_geometry(jnp.zeros(self.robot.num_dofs), s)
            return jnp.where(shape == _RECTANGULAR, norm(sizes) / 2, sizes.max())

        near, far = map_over(radius, self._arcs(np.array([0.01, 0.99])).ravel()).reshape(-1, 2).T
        return near[:, None] + (far - near)[:, None] * ((self.fractions - 0.01) / 0.98)
