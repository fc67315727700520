"""One draw, with default arguments, against a converged run and its finite differences."""

import time
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from soromox.simulation.solver._stepping import DEFAULT_TOLERANCE
from soromox.systems import SystemState

from . import contact_scenes, rough_scenes, sliding_scenes  # noqa: F401
from .scenes import SCENES

# Each is relative to the largest motion of the tip, or to the largest derivative of its path.
TRAJECTORY_BOUND, DERIVATIVE_BOUND = 0.01, 0.02
CONVERGED = 1e-8  # the tolerance of the reference
MAX_STEPS = 100_000  # after which a reference counts as failed
NUDGES = 4e-4, 1e-4  # of the finite differences, which settle if they agree to a tenth of the bound


class Result(NamedTuple):
    """The errors; NaN where the solver failed aloud. Those that were not measured are None."""

    scene: str
    seed: int
    trajectory: float | None = None
    single: float | None = None  # that of the trajectory in single precision
    law: float | None = None
    forward: float | None = None
    reverse: float | None = None
    seconds: float = 0.0

    @property
    def errors(self):
        return self[2:7]

    @property
    def is_unsettled(self):
        return self.forward is None and not self.failed_aloud

    @property
    def is_silently_wrong(self):
        bounds = *[TRAJECTORY_BOUND] * 3, *[DERIVATIVE_BOUND] * 2
        return any(
            e is not None and e > bound for e, bound in zip(self.errors, bounds, strict=True)
        )

    @property
    def failed_aloud(self):
        return any(error is not None and np.isnan(error) for error in self.errors)


@eqx.filter_jit
def motion(change, draw, tolerance=None, jumps=None):
    """The trajectory, and the path of the tip.

    `change` moves the inputs, the stiffness and the first velocities, each by its own size.
    """
    stiffness = draw.robot.get(draw.stiffness) * jnp.exp(change[0])
    robot, u = draw.robot.set({draw.stiffness: stiffness}), draw.u + change[2:] * draw.input_size
    start = SystemState(0.0, robot.pack_state(draw.q, draw.qd * (1 + change[1])), u)
    options = dict(loads=draw.loads, tolerance=tolerance, jump_ts=jumps, throw=False)
    if tolerance is not None:
        options["max_steps"] = MAX_STEPS
    if draw.pulses is not None:
        path = robot.rollout_to(
            start, lambda t: u * draw.pulses.is_on(t), t1=draw.duration, **options
        )
    elif draw.controller is None:
        path = robot.rollout_to(start, t1=draw.duration, **options)
    else:
        start.control_state = jnp.zeros(len(u))
        if draw.sampled:
            roll_out, options["duration"] = robot.rollout_discrete_closed_loop_to, draw.duration
        else:
            roll_out, options["t1"] = robot.rollout_closed_loop_to, draw.duration
        path = roll_out(start, draw.controller, **options)
    poses = jax.vmap(robot.forward_kinematics_tips)(path.y[:, : robot.num_dofs])[:, -1]
    return path, poses[:, 1:] if robot.is_planar else poses[:, :3, 3]


def tip_path(*arguments):
    return motion(*arguments)[1]


def in_single_precision(draw):
    """The path of the tip, with all numbers rounded and JAX's default precision."""
    is_real = lambda x: eqx.is_inexact_array(x)
    rounded = jax.tree.map(lambda x: np.asarray(x, np.float32) if is_real(x) else x, draw)
    with jax.enable_x64(False):
        return np.asarray(tip_path(np.zeros(2 + len(draw.u), np.float32), rounded))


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
    errors = {name: float(x) for name, x in measure(SCENES[scene](rng), rng).items()}
    return Result(scene, seed, **errors, seconds=time.perf_counter() - started)


def measure(draw, rng):
    zeros = np.zeros(draw.robot.num_dofs)
    q, qd = (zeros if x is None else np.asarray(x) for x in (draw.q, draw.qd))
    # Only the converged runs are told where the pulses are. The others get times after the end.
    edges = np.zeros(0) if draw.pulses is None else draw.pulses.edges()
    draw = draw._replace(q=q, qd=qd, pulses=jax.tree.map(np.asarray, draw.pulses))
    direction = rng.normal(size=2 + len(draw.u))

    converged = lambda change: np.asarray(tip_path(change, draw, np.array(CONVERGED), edges))
    sides = []
    for h in NUDGES:
        sides.append((converged(h * direction), converged(-h * direction)))
        if not np.isfinite(sides[-1]).all():
            return dict(trajectory=np.nan)
    coarse, fine = ((a - b) / (2 * h) for (a, b), h in zip(sides, NUDGES, strict=True))
    size = largest(fine)
    is_settled = largest(coarse - fine) < DERIVATIVE_BOUND / 10 * size
    # The mean of the two sides saves a run, but is the path only where that changes smoothly.
    path = sum(sides[1]) / 2 if is_settled else converged(0 * direction)
    travel = max(largest(path - path[0]), 1e-4 * float(draw.robot.length))

    trajectory, tips = motion(0 * direction, draw, np.array(DEFAULT_TOLERANCE), edges + 1e3)
    errors = dict(
        trajectory=largest(tips - path) / travel,
        single=largest(in_single_precision(draw) - path) / travel,
    )
    if draw.law is not None:
        errors["law"] = draw.law(draw, trajectory)
    if not is_settled:
        return errors

    # The loss is the final tip along one direction.
    weights = np.zeros_like(path)
    weights[-1] = (axis := rng.normal(size=path.shape[1])) / np.linalg.norm(axis)
    return errors | dict(
        forward=largest(forward(direction, draw) - fine) / size,
        reverse=abs(reverse(weights, direction, draw) - np.sum(weights * fine)) / size,
    )
