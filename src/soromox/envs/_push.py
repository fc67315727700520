"""Push a cube over a table to a target."""

from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from soromox.environment import Box, Plane
from soromox.envs._scenes import (
    OBJECT,
    Senses,
    as_arm,
    as_assembly,
    beside_object,
    contact_on_table,
    distance,
    functions_of,
    position,
    resting_states,
    tip_of,
    with_object,
)
from soromox.envs._task import Task, as_range
from soromox.mechanics.interface import Scalar
from soromox.simulation import SystemState
from soromox.systems import RigidBody, Site, SoftRobot
from soromox.systems.assembly.interface import Members
from soromox.systems.interface import body_at

__all__ = ["push_task"]

# As shares of the robot's length: half the cube's edge, its gap from the tip, and its way.
_HALF_EDGE, _GAP, _WAYS = 0.075, 0.02, (0.08, 0.16)
_MASS_SHARE, _FRICTION = 0.05, 0.3
_FAN = 0.5  # [rad] by which a target may lie off the straight push


def push_task(
    robot: SoftRobot | None = None,
    *,
    s: float | Site | None = None,
    dt: float = 0.02,
    substeps: int | None = None,
    input_range: Any = None,
    randomize: Mapping[str, Any] | None = None,
) -> Task:
    """A cube, the part `"object"`, lies beside the place `s` and must be pushed to a target.

    It lies on the side to which `s`, by default the tip, can move furthest. Only the cube feels the
    table. The default robot is `presets.tendon_arm()`, hanging. Another must be spatial.

    The reward is minus the cube's distance from the target, less a tenth of its distance from `s`,
    in tenths of the robot's length. `info` has the first `distance` [m]. The other keywords are
    those of `reach_task`.
    """
    robot = as_arm(robot)
    arm, tip, inputs = as_assembly(robot), tip_of(robot, s), as_range(robot, input_range)
    ys, length = resting_states(robot, inputs, 255), float(robot.length)
    tips = np.asarray(jax.vmap(lambda y: position(robot, y, tip))(ys))
    section = robot.cross_section_geometry(ys[0, : robot.num_dofs], tip)  # type: ignore[arg-type]
    radius = float(section[1].max())

    half, heading = _HALF_EDGE * length, _widest_direction(tips[1:, :2] - tips[0, :2])
    table = tips[0, 2] - radius - _GAP * length
    beside = tips[0, :2] + (radius + _GAP * length + half) * np.array(
        [np.cos(heading), np.sin(heading)]
    )
    center, mass = np.append(beside, table + half), _MASS_SHARE * body_at(robot, ys[0]).mass
    cube = RigidBody(Box([0, 0, 0], [half] * 3, rotation=heading), mass=mass)
    apart = [(member.name, "world") for member in Members(arm)]
    contact = contact_on_table(robot, Plane([0, 0, table], [0, 0, 1]), _FRICTION, apart)
    whole = with_object(arm, cube, center)
    start = beside_object(whole, ys[0], jnp.zeros(3))
    if arm is not robot and not isinstance(tip, Site):
        tip = Site("robot", tip)
    senses = Senses.of(whole, start, robot.length)
    scene = _Push(senses, tip, start, jnp.asarray(center), heading, length * jnp.array(_WAYS))
    model = whole.discretize(dt, substeps=substeps, loads=contact)
    return Task(model, **functions_of(scene), input_range=inputs, randomize=randomize)


def _widest_direction(moves: Float[np.ndarray, "samples 2"]) -> float:
    """The angle of the axis along which they spread most, toward the longer side."""
    axis = np.linalg.svd(moves, full_matrices=False)[2][0]
    along = moves @ axis
    x, y = axis if along.max() >= -along.min() else -axis
    return float(np.arctan2(y, x))


class _Push(eqx.Module):
    senses: Senses
    tip: Scalar | Site
    start: Float[Array, " state"]
    center: Float[Array, "3"]  # of the cube at the start
    heading: float
    ways: Float[Array, "2"]  # the shortest and the longest to a target

    def reset(self, robot: SoftRobot, key: PRNGKeyArray) -> SystemState:
        turn, share = jax.random.uniform(key, (2,))
        angle = self.heading + _FAN * (2 * turn - 1)
        way = self.ways[0] + share * (self.ways[1] - self.ways[0])
        target = self.center + way * jnp.array([jnp.cos(angle), jnp.sin(angle), 0])
        return SystemState(0.0, self.start, environment_state={"target": target})

    def observe(self, robot: SoftRobot, state: SystemState) -> Array:
        tip, cube, target = self._points(robot, state)
        return self.senses.observation(state, cube - tip, target - cube)

    def reward(self, robot: SoftRobot, state: SystemState, action: Array) -> Scalar:
        tip, cube, target = self._points(robot, state)
        return -(distance(cube, target) + 0.1 * distance(tip, cube)) / self.senses.unit

    def info(self, robot: SoftRobot, state: SystemState) -> dict[str, Array]:
        return {"distance": distance(*self._points(robot, state)[1:])}

    def _points(self, robot: SoftRobot, state: SystemState) -> tuple[Array, Array, Array]:
        tip, cube = (position(robot, state.y, place) for place in (self.tip, Site(OBJECT)))
        return tip, cube, state.environment_state["target"]
