"""Lift a ball off a table."""

from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from soromox import presets
from soromox._base import checks
from soromox.environment import Plane, Sphere
from soromox.envs._scenes import (
    OBJECT,
    Senses,
    beside_object,
    contact_on_table,
    distance,
    functions_of,
    position,
    with_object,
)
from soromox.envs._task import Task, as_range
from soromox.mechanics.interface import Scalar
from soromox.simulation import SystemState
from soromox.systems import Assembly, RigidBody, Site, SoftRobot
from soromox.systems.assembly.interface import Members

__all__ = ["grasp_task"]

_RADIUS_SHARE = 0.6  # of the distance from the fingertips to their middle
_DENSITY, _FRICTION = 150.0, 0.8
# In radii of the ball: how far it lies above the fingertips, off their middle, and is to be lifted.
_ABOVE, _SCATTER, _LIFT = 0.6, 0.15, 2.0
_HAND_RANGE = 0.0, [0.08, 5.0, 5.0, 5.0]  # the palm's lift [m], and the tensions [N]


def grasp_task(
    robot: Assembly | None = None,
    *,
    dt: float = 0.02,
    substeps: int | None = None,
    input_range: Any = None,
    randomize: Mapping[str, Any] | None = None,
) -> Task:
    """A ball, the part `"object"`, lies between the fingertips and must be lifted by its diameter.

    Every backbone of the assembly is a finger. The default robot is `presets.hand()`.

    The reward is minus the ball's distance from its target, less 0.3 of the fingertips' mean
    distance from the ball, in radii of the ball. `info` has the first `distance` and the ball's
    `height` [m]. The keywords are those of `reach_task`.
    """
    if robot is None:
        robot, input_range = presets.hand(), _HAND_RANGE if input_range is None else input_range
    checks.check_type("robot", robot, Assembly)
    fingers = tuple(Site(backbone.name) for backbone in Members(robot).backbones)
    if len(fingers) < 2:
        raise ValueError(f"`robot` must have two or more backbones as fingers; got {len(fingers)}.")
    inputs, y = as_range(robot, input_range), robot.rest_state().y
    tips = np.array([position(robot, y, finger) for finger in fingers])
    radius = _RADIUS_SHARE * np.linalg.norm(tips - tips.mean(axis=0), axis=1).min()
    center = tips.mean(axis=0) + [0, 0, _ABOVE * radius]

    whole = with_object(robot, RigidBody(Sphere([0, 0, 0], radius), density=_DENSITY), center)
    table = Plane(center - [0, 0, radius], [0, 0, 1])
    contact = contact_on_table(robot, table, _FRICTION)
    senses = Senses.of(whole, beside_object(whole, y, jnp.zeros(3)), robot.length)
    scene = _Grasp(senses, fingers, y, jnp.asarray(center), jnp.asarray(radius))
    model = whole.discretize(dt, substeps=substeps, loads=contact)
    return Task(model, **functions_of(scene), input_range=inputs, randomize=randomize)


class _Grasp(eqx.Module):
    senses: Senses
    fingers: tuple[Site, ...]
    start: Float[Array, " state"]  # of the hand alone
    center: Float[Array, "3"]  # of the ball on the table
    radius: Scalar

    def reset(self, robot: SoftRobot, key: PRNGKeyArray) -> SystemState:
        shift = _SCATTER * self.radius * jax.random.uniform(key, (2,), minval=-1)
        goal = {"target": self.center.at[2].add(_LIFT * self.radius)}
        y = beside_object(robot, self.start, jnp.append(shift, 0.0))
        return SystemState(0.0, y, environment_state=goal)

    def observe(self, robot: SoftRobot, state: SystemState) -> Array:
        ball, target = position(robot, state.y, Site(OBJECT)), state.environment_state["target"]
        return self.senses.observation(state, ball - self._tips(robot, state), target - ball)

    def reward(self, robot: SoftRobot, state: SystemState, action: Array) -> Scalar:
        ball = position(robot, state.y, Site(OBJECT))
        opening = jax.vmap(distance, (0, None))(self._tips(robot, state), ball).mean()
        return -(self.info(robot, state)["distance"] + 0.3 * opening) / self.radius

    def info(self, robot: SoftRobot, state: SystemState) -> dict[str, Array]:
        ball, target = position(robot, state.y, Site(OBJECT)), state.environment_state["target"]
        return {"distance": distance(ball, target), "height": ball[2] - self.center[2]}

    def _tips(self, robot: SoftRobot, state: SystemState) -> Float[Array, "fingers 3"]:
        return jnp.stack([position(robot, state.y, finger) for finger in self.fingers])
