"""One draw, with default arguments, against a converged run and its finite differences."""

import time
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from soromox.simulation._stepping import DEFAULT_TOLERANCE
from soromox.systems import SystemState

from .scenes import SCENES

# Each is relative to the largest motion of the tip, or to the largest derivative of its path.
TRAJECTORY_BOUND, DERIVATIVE_BOUND = 0.01, 0.02
CONVERGED = 1e-8  # the tolerance of the reference
MAX_STEPS = 100_000  # after which a reference counts as failed
NUDGES = 4e-4, 1e-4  # of the finite differences, which settle if they agree to a tenth of the bound


class Result(NamedTuple):
    """The errors; NaN where the solver failed aloud. Unsettled differences give None."""

    scene: str
    seed: int
    trajectory: float | None
    forward: float | None
    reverse: float | None
    seconds: float

    @property
    def is_silently_wrong(self):
        bounds = TRAJECTORY_BOUND, DERIVATIVE_BOUND, DERIVATIVE_BOUND
        return any(e is not None and e > bound for e, bound in zip(self[2:5], bounds, strict=True))

    @property
    def failed_aloud(self):
        return any(error is not None and np.isnan(error) for error in self[2:5])


@eqx.filter_jit
def tip_path(change, draw, tolerance=None):
    """`change` moves the inputs, the stiffness and the first velocities, each by its own size."""
    stiffness = draw.robot.get(draw.stiffness) * jnp.exp(change[0])
    robot, u = draw.robot.set({draw.stiffness: stiffness}), draw.u + change[2:] * draw.input_size
    start = SystemState(0.0, robot.pack_state(draw.q, draw.qd * (1 + change[1])), u)
    options = dict(loads=draw.loads, tolerance=tolerance, throw=False)
    if tolerance is not None:
        options["max_steps"] = MAX_STEPS
    if draw.controller is None:
        path = robot.rollout_to(start, t1=draw.duration, **options)
    else:
        start.control_state = jnp.zeros(len(u))
        if draw.sampled:
            roll_out, options["duration"] = robot.rollout_discrete_closed_loop_to, draw.duration
        else:
            roll_out, options["t1"] = robot.rollout_closed_loop_to, draw.duration
        path = roll_out(start, draw.controller, **options)
    poses = jax.vmap(robot.forward_kinematics_tips)(path.y[:, : robot.num_dofs])[:, -1]
    return poses[:, 1:] if robot.is_planar else poses[:, :3, 3]


@eqx.filter_jit
def forward(direction, draw):
    return jax.jvp(lambda change: tip_path(change, draw), (0 * direction,), (direction,))[1]


@eqx.filter_jit
def reverse(weights, direction, draw):
    return jax.grad(lambda c: jnp.sum(weights * tip_path(c, draw)))(0 * direction) @ direction


def largest(path):
    return np.linalg.norm(path, axis=-1).max()


def run(scene, seed):
    started, rng = time.perf_counter(), np.random.default_rng([seed, *scene.encode()])
    draw = SCENES[scene](rng)
    zeros = np.zeros(draw.robot.num_dofs)
    q, qd = (zeros if x is None else np.asarray(x) for x in (draw.q, draw.qd))
    draw = draw._replace(q=q, qd=qd)
    direction = rng.normal(size=2 + len(draw.u))

    converged = lambda change: np.asarray(tip_path(change, draw, np.array(CONVERGED)))
    sides = []
    for h in NUDGES:
        sides.append((converged(h * direction), converged(-h * direction)))
        if not np.isfinite(sides[-1]).all():
            return Result(scene, seed, np.nan, None, None, time.perf_counter() - started)
    coarse, fine = ((a - b) / (2 * h) for (a, b), h in zip(sides, NUDGES, strict=True))
    path, size = sum(sides[1]) / 2, largest(fine)
    settles = largest(coarse - fine) < DERIVATIVE_BOUND / 10 * size
    if not settles:
        return Result(scene, seed, None, None, None, time.perf_counter() - started)

    motion = max(largest(path - path[0]), 1e-4 * float(draw.robot.length))
    # The loss is the final tip along one direction.
    weights = np.zeros_like(path)
    weights[-1] = (axis := rng.normal(size=path.shape[1])) / np.linalg.norm(axis)
    errors = (
        largest(tip_path(0 * direction, draw, np.array(DEFAULT_TOLERANCE)) - path) / motion,
        largest(forward(direction, draw) - fine) / size,
        abs(reverse(weights, direction, draw) - np.sum(weights * fine)) / size,
    )
    return Result(scene, seed, *map(float, errors), time.perf_counter() - started)
