"""Bring the tip to a target."""

from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax
from jaxtyping import Array, Float, PRNGKeyArray

from soromox.envs._scenes import (
    Senses,
    as_arm,
    distance,
    functions_of,
    position,
    resting_states,
    tip_of,
)
from soromox.envs._task import Task, as_range
from soromox.mechanics.interface import Scalar
from soromox.simulation import SystemState
from soromox.systems import Site, SoftRobot

__all__ = ["reach_task"]

_TARGETS = 2047


def reach_task(
    robot: SoftRobot | None = None,
    *,
    s: float | Site | None = None,
    dt: float = 0.02,
    substeps: int | None = None,
    input_range: Any = None,
    randomize: Mapping[str, Any] | None = None,
) -> Task:
    """The place `s`, by default the tip, must go to a point at which it can rest.

    The target is one of 2,047 such points. The reward is minus the distance to it, in tenths of the
    robot's length, and `info` has that `distance` [m]. No episode of a ready task ends early.

    Args:
        robot: A robot or an assembly; by default `presets.tendon_arm()`, hanging.
        dt: The length of a step [s].
        substeps: The solver's steps within one, as in `robot.discretize`.
        input_range: As in `Task`.
        randomize: As in `Task`.
    """
    robot = as_arm(robot)
    model, tip, inputs = (
        robot.discretize(dt, substeps=substeps),
        tip_of(robot, s),
        as_range(robot, input_range),
    )
    ys = resting_states(robot, inputs, _TARGETS)
    tips = jax.vmap(lambda y: position(robot, y, tip))(ys)
    scene = _Reach(Senses.of(robot, ys[0], robot.length), tip, ys[0], tips[0], tips[1:])
    return Task(model, **functions_of(scene), input_range=inputs, randomize=randomize)


class _Reach(eqx.Module):
    senses: Senses
    tip: Scalar | Site
    start: Float[Array, " state"]
    home: Float[Array, " world"]  # where the tip starts
    targets: Float[Array, "targets world"]

    def reset(self, robot: SoftRobot, key: PRNGKeyArray) -> SystemState:
        goal = {"target": jax.random.choice(key, self.targets)}
        return SystemState(0.0, self.start, environment_state=goal)

    def observe(self, robot: SoftRobot, state: SystemState) -> Array:
        target, tip = state.environment_state["target"], position(robot, state.y, self.tip)
        return self.senses.observation(state, target - self.home, target - tip)

    def reward(self, robot: SoftRobot, state: SystemState, action: Array) -> Scalar:
        return -self.info(robot, state)["distance"] / self.senses.unit

    def info(self, robot: SoftRobot, state: SystemState) -> dict[str, Array]:
        tip = position(robot, state.y, self.tip)
        return {"distance": distance(tip, state.environment_state["target"])}
