"""The least squares behind `shape_through`.

The points alone do not fix q: they say nothing of twist, and there may be few of them. So each rod
has a *guide*, which holds the strains of an untwisted, unsheared rod along a spline through its
points. For a rod of length L and radius r, with the curvatures κ and the linear strains σ, the cost
is

    mean |p − p̂|² / L²  +  w² mean (L² |κ − κ̂|² + (L/r)² |σ − σ̂|²).

The second term is about the elastic energy of the departure from the guide. It is nearly quadratic
in q, so the first rounds minimise it alone, and find even a tight coil from the straight rod. The
last round has both terms, with a small w, and closes the loops.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from soromox.geometry import se3, so3
from soromox.geometry.interface import arc_lengths, cross, interpolate, transported_frames
from soromox.mechanics.interface import (
    ConstraintSet,
    Coordinates,
    Frame,
    Instant,
    Pose,
    Scalar,
    Site,
    body_of,
)
from soromox.native import fuse
from soromox.native.interface import choose, filtered_jit, frozen, map_over, take
from soromox.systems import SoftRobot
from soromox.systems.interface import model_of

__all__ = ["Centreline", "Misses", "fitted_shape"]

Rows = Float[Array, " rows"]
Twists = Float[Array, "interval 6"]

# The w of the last round. A twist of 1 rad over the rod then costs as much as a miss of 0.03 % of
# its length. A coarse rod twists to meet its points, and a fine one gains too little by that.
_GUIDE_WEIGHT = 3e-4
_BASE_WEIGHT = 0.1  # of the base's pose within the guide; it only has to lead a free joint
_JOINT_WEIGHT = 1e-6  # holds a joint that moves no rod at its start
_GAP_WEIGHT = 100.0  # a loop that disagrees with the points stays open by 10⁻⁴ of the miss
_LEAST_INTERVALS = 16  # of a guide
_MOST_GUIDED_ROUNDS = 3  # a rod that stands on another learns its roll from the round before
_MOST_ITERATIONS = 100  # a centreline that the rod can follow takes under ten
_LEAST_DAMPING, _MOST_DAMPING = 1e-15, 1e6  # of Levenberg and Marquardt, over the diagonal


class Centreline(NamedTuple):
    points: Float[Array, "point world"]
    s: Float[Array, " point"] | None  # on the undeformed rod


class Misses(NamedTuple):
    of_rods: dict[str, Scalar]  # the farthest point of each, as a fraction of its length
    of_joints: Scalar  # the widest gap of a loop, a servo or a limit


class _Guide(NamedTuple):
    """What one rod is to follow. A rod without a centreline has neither that nor a `base`."""

    s: Float[Array, " interval+1"]
    twists: Twists  # from each of `s` to the next
    radius: Scalar
    base: Pose | None = None
    line: Centreline | None = None  # in space, and with its `s`

    def strain_rows(self, poses: Pose) -> Rows:
        """The second term of the cost, without w, from the poses at `s`."""
        length = self.s[-1]
        units = jnp.repeat(jnp.stack([jnp.ones(()), 1 / self.radius]), 3)
        weights = jnp.sqrt(length / jnp.diff(self.s))[:, None] * units
        rows = (weights * (_twists_between(poses) - self.twists)).ravel()
        if self.base is None:
            return rows
        miss = self.base.inverse() @ take(poses, 0)
        base = jnp.concatenate([so3.log(miss.rotation), miss.position / length])
        return jnp.concatenate([rows, _BASE_WEIGHT * base])


class _Problem(NamedTuple):
    robot: SoftRobot
    guides: dict[str, _Guide]
    start: Coordinates
    is_last: Bool[Array, ""]  # whether it is the last round

    def residual(self, change: Coordinates, q: Coordinates) -> tuple[Rows, Misses]:
        """The rows at q + `change`, to first order in that. The cost is half their squares' sum."""
        rows, farthest, is_joint = [], {}, np.ones(len(q), bool)
        for name, guide in self.guides.items():
            is_joint[body_of(self.robot).backbones()[name][1]] = False
            line, count = guide.line, len(guide.s)
            s = guide.s if line is None else jnp.append(guide.s, jnp.asarray(line.s))
            poses = _moved(_frames(self.robot, q, name, s), change)
            strains = guide.strain_rows(jax.tree.map(lambda x, n=count: x[:n], poses))
            rows.append(jnp.where(self.is_last, _GUIDE_WEIGHT, 1.0) * strains)
            if line is not None:
                misses = (poses.position[count:] - line.points) / guide.s[-1]
                rows.append(self.is_last * misses.ravel() / math.sqrt(len(misses)))
                farthest[name] = jnp.linalg.norm(frozen(misses), axis=1).max()
        gaps = _joint_gaps(self.robot, q, change) if body_of(self.robot).has_parts else q[:0]
        travel = (q + change - self.start)[is_joint]
        rows += [self.is_last * _GAP_WEIGHT * gaps, _JOINT_WEIGHT * travel]
        return jnp.concatenate(rows), Misses(farthest, jnp.abs(frozen(gaps)).max(initial=0.0))


@filtered_jit
def fitted_shape(robot: SoftRobot, lines: dict[str, Centreline]) -> tuple[Coordinates, Misses]:
    """`lines` has the names of `RobotBody.backbones`."""
    body = body_of(robot)
    start, backbones = jnp.asarray(body.initial_guess()), body.backbones().items()
    rods = {name: rod for name, (rod, _) in backbones if hasattr(rod, "material")}
    unloaded = {name: _unloaded_guide(robot, start, name, rod) for name, rod in rods.items()}

    def one_round(q: Coordinates, is_last: Bool[Array, ""]) -> tuple[Coordinates, Misses]:
        base = lambda name: _frames(robot, q, name, jnp.zeros(1)).pose.rotation[0]
        guides = {name: _guide_along(unloaded[name], lines[name], base(name)) for name in lines}
        return _minimum(_Problem(robot, unloaded | guides, start, is_last), q)

    rounds = np.arange(1 + min(len(lines), _MOST_GUIDED_ROUNDS))
    q, misses = jax.lax.scan(one_round, start, rounds == rounds[-1])
    return q, jax.tree.map(lambda x: x[-1], misses)


def _frames(robot: SoftRobot, q: Coordinates, name: str, s: Float[Array, " place"]) -> Frame:
    return jax.vmap(lambda s: _frame(robot, q, name, s))(s)


@fuse
def _frame(robot: SoftRobot, q: Coordinates, name: str, s: Scalar) -> Frame:
    return body_of(robot).frame(q, Site(name, s) if name else s)


def _moved(frames: Frame, change: Coordinates) -> Pose:
    """The poses of stacked frames after a change of q, to first order."""
    (R, p), motions = frames.pose, frames.velocities @ change
    return Pose(R + jax.vmap(cross)(motions[:, :3], R), p + motions[:, 3:])


def _joint_gaps(robot: SoftRobot, q: Coordinates, change: Coordinates) -> Rows:
    """Those of an assembly's limits, loops and servos, after a change of q."""
    beyond = q + change - body_of(robot).within_limits(q + change)
    if not model_of(robot).constraints:
        return beyond
    gaps, jacobian = _constraint_gaps(robot, q)
    return jnp.append(beyond, gaps + jacobian @ change)


@fuse
def _constraint_gaps(robot: SoftRobot, q: Coordinates) -> tuple[Rows, Float[Array, "rows dof"]]:
    """With their Jacobian. Those of loops are fractions of the robot's size."""
    body, now = body_of(robot), Instant(jnp.zeros(()), jnp.zeros(robot.num_actuators), q[:0])
    held = ConstraintSet.of(model_of(robot).constraints, body.sweep(q), now)
    units = jnp.where(held.is_loop, body.size, 1.0)
    return held.gaps.value / units, map_over(held.gaps.force, jnp.diag(1 / units))


def _twists_between(poses: Pose) -> Twists:
    """The twist ξ Δs that leads from each pose to the next."""
    pairs = jax.tree.map(lambda x: x[:-1], poses), jax.tree.map(lambda x: x[1:], poses)
    return map_over(lambda pair: se3.log((pair[0].inverse() @ pair[1]).matrix()), pairs)


def _unloaded_guide(robot: SoftRobot, start: Coordinates, name: str, rod: Any) -> _Guide:
    """It cuts each segment into equal intervals, of which there are enough to show all of q."""
    lengths = body_of(rod).chain().segment_length
    count = max(3, math.ceil(max(_LEAST_INTERVALS, rod.num_dofs) / len(lengths)))
    s = jnp.cumsum(jnp.append(0.0, jnp.repeat(lengths / count, count)))
    radius = rod.cross_section_geometry(jnp.zeros(rod.num_dofs), s[-1] / 2)[1].max()
    return _Guide(s, _twists_between(_frames(robot, start, name, s).pose), radius)


def _guide_along(unloaded: _Guide, line: Centreline, base: Float[Array, "3 3"]) -> _Guide:
    """It keeps the twist of the unloaded rod, and turns the `base` as little as it can."""
    points, s = jnp.pad(line.points, ((0, 0), (0, 3 - line.points.shape[1]))), line.s
    if s is None:
        along = arc_lengths(points)
        s = along / along[-1] * unloaded.s[-1]
    samples = interpolate(s, points, unloaded.s)
    rolls = jnp.cumsum(jnp.append(0.0, unloaded.twists[:, 0]))[:, None] * np.eye(3)[0]
    frames = map_over(lambda x: x[0] @ so3.exp(x[1]), (transported_frames(samples, base), rolls))
    twists = _twists_between(Pose(frames, samples))
    # Errors in the tangents show as shear. So only the length of each step is kept.
    norms = lambda twists: jnp.linalg.norm(twists[:, 3:], axis=1, keepdims=True)
    steps = unloaded.twists[:, 3:] * norms(twists) / norms(unloaded.twists)
    return unloaded._replace(
        twists=jnp.hstack([twists[:, :3], steps]),
        base=Pose(frames[0], samples[0]),
        line=Centreline(points, s),
    )


class _Iterate(NamedTuple):
    """The best q so far, with its cost, the gradient of that, and Gauss and Newton's Hessian."""

    q: Coordinates
    cost: Scalar
    gradient: Coordinates
    hessian: Float[Array, "dof dof"]
    misses: Misses


@jax.custom_jvp
def _minimum(problem: _Problem, q: Coordinates) -> tuple[Coordinates, Misses]:
    """By the method of Levenberg and Marquardt, from q."""
    zero = jnp.zeros_like(q)

    def rows_twice(change: Coordinates, q: Coordinates) -> tuple[Rows, tuple[Rows, Misses]]:
        rows, misses = problem.residual(change, q)
        return rows, (rows, misses)

    def attempt(carry: tuple[_Iterate, Coordinates, Scalar, Int[Array, ""]]) -> tuple:
        best, step, damping, count = carry
        q = best.q + step
        J, (r, misses) = jax.jacfwd(rows_twice, has_aux=True)(zero, q)
        is_better = r @ r / 2 < best.cost
        best = choose(is_better, _Iterate(q, r @ r / 2, r @ J, J.T @ J, misses), best)
        damping = jnp.maximum(jnp.where(is_better, damping / 10, damping * 100), _LEAST_DAMPING)
        matrix = best.hessian + damping * jnp.diag(jnp.diag(best.hessian))
        return best, -jnp.linalg.solve(matrix, best.gradient), damping, count + 1

    def goes_on(carry: tuple[_Iterate, Coordinates, Scalar, Int[Array, ""]]) -> Bool[Array, ""]:
        best, step, damping, count = carry
        # A gain is lost in rounding if it is this small beside the cost, or beside 1.
        is_lost = jnp.abs(best.gradient @ step) < 1e-12 * best.cost + 1e-26
        return (count == 0) | (~is_lost & (damping < _MOST_DAMPING) & (count < _MOST_ITERATIONS))

    far = jnp.full((), np.inf, q.dtype)
    missed = {name: far for name, guide in problem.guides.items() if guide.line is not None}
    unknown = _Iterate(q, far, zero, jnp.eye(len(q)), Misses(missed, far))
    first = unknown, zero, jnp.zeros(()), jnp.zeros((), np.int32)
    best = jax.lax.while_loop(goes_on, attempt, first)[0]
    return best.q, best.misses


@_minimum.defjvp
def _minimum_jvp(primals: tuple[_Problem, Coordinates], tangents: tuple) -> tuple[tuple, tuple]:
    """The gradient stays zero, so by the implicit function theorem H δq = −δ(gradient)."""
    problem, (q, misses) = primals[0], _minimum(*primals)

    def gradient(q: Coordinates, problem: _Problem) -> Coordinates:
        cost = lambda change: jnp.sum(problem.residual(change, q)[0] ** 2) / 2
        return jax.grad(cost)(jnp.zeros_like(q))

    _, drift = jax.jvp(lambda problem: gradient(q, problem), (problem,), tangents[:1])
    change = -jnp.linalg.solve(jax.jacfwd(gradient)(q, problem), drift)
    return (q, misses), (change, jax.tree.map(jnp.zeros_like, misses))
