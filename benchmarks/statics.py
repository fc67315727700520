"""Static solves of a rod from straight: one, and a whole workspace."""

import jax
import numpy as np

from .robots import DURATION, SAVE_DT, Robot
from .rollouts import from_rest
from .timing import measure

WORKSPACE = 10_000
GREATEST_TENSION = 20.0  # N


def _solve(robot: Robot, u):
    """With the verdict on stability. A failure raises."""
    from soromox.analysis import static_equilibrium

    rest = static_equilibrium(robot.model, u)
    return rest.q, rest.stable


def one(robot: Robot) -> dict:
    """Beside the mean time of a constant step of 10 ms, in a rollout under the same input."""
    rollout = lambda u: from_rest(robot, u, solver_dt=SAVE_DT)
    step = measure(rollout, robot.u, evaluations=round(DURATION / SAVE_DT))["seconds"]
    return measure(lambda u: _solve(robot, u), robot.u) | {"step": step}


def workspace(robot: Robot) -> dict:
    inputs = np.random.default_rng(0).uniform(0, GREATEST_TENSION, (WORKSPACE, len(robot.u)))
    return measure(jax.vmap(lambda u: _solve(robot, u)), inputs) | {"result": None}
