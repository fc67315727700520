"""What the ready tasks share: default robots, resting states, objects and observations."""

from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from soromox import presets
from soromox._base import checks
from soromox.analysis.statics.interface import place_on
from soromox.environment import Contact, Plane
from soromox.mechanics.interface import Scalar
from soromox.native.interface import filtered_jit
from soromox.simulation import SystemState
from soromox.systems import Assembly, JointSpec, Part, RigidBody, Site, SoftRobot
from soromox.systems.assembly.interface import Members
from soromox.systems.interface import Bounds, body_at
from soromox.systems.statics.interface import Balance, settle

__all__ = [
    "OBJECT",
    "Senses",
    "as_arm",
    "as_assembly",
    "beside_object",
    "check_spatial",
    "contact_on_table",
    "distance",
    "functions_of",
    "position",
    "resting_states",
    "tip_of",
    "with_object",
]

OBJECT = "object"  # the name of the part that is pushed or grasped
_UNIT_SHARE = 0.1  # Observations count lengths in this share of the robot's length,
_UNIT_TIME = 0.1  # and times in this many seconds.
# The highest that anything may bounce, as a fraction of the robot's length. With ten times as much,
# a pushed cube starts to chatter in short steps.
_HOP = 2.5e-4
_GRAVITY = 9.81  # [m/s²]


class Senses(eqx.Module):
    """Scales that bring the observations of any robot to the order of one."""

    of_state: Float[Array, " state"]
    unit: Scalar  # [m]

    @staticmethod
    def of(robot: SoftRobot, y: Array, length: Any) -> "Senses":
        unit = _UNIT_SHARE * length
        of_q = body_at(robot, y).motion_per_unit / unit
        return Senses(
            robot.pack_state(of_q, _UNIT_TIME * of_q, np.ones(len(y) - 2 * len(of_q))), unit
        )

    def observation(self, state: SystemState, *offsets: Array) -> Float[Array, " entries"]:
        """The state, and then some vectors in the world [m]."""
        return jnp.concatenate([self.of_state * state.y, *(x.ravel() / self.unit for x in offsets)])


def functions_of(scene: Any) -> dict[str, Callable]:
    return {name: getattr(scene, name) for name in ("reset", "observe", "reward", "info")}


def as_arm(robot: Any) -> SoftRobot:
    """By default the tendon arm, hanging."""
    if robot is None:
        return presets.tendon_arm().update_params(base_pose=np.sqrt([0.5, 0, 0.5, 0, 0, 0, 0]))
    checks.check_type("robot", robot, SoftRobot)
    return robot


def check_spatial(robot: Any) -> None:
    checks.check_type("robot", robot, SoftRobot)
    if robot.is_planar:
        raise ValueError(f"`robot` must be spatial for this task; got a {type(robot).__name__}.")


def as_assembly(robot: SoftRobot) -> Assembly:
    """A robot that is none yet becomes the part `"robot"`."""
    check_spatial(robot)
    if isinstance(robot, Assembly):
        return robot
    return Assembly([Part("robot", robot)], gravity=robot.params.gravity)


def tip_of(robot: SoftRobot, s: Any) -> Scalar | Site:
    """The place `s`, checked. By default it is the tip, in an assembly of the last backbone."""
    if s is None and isinstance(robot, Assembly):
        members = Members(robot)
        s = Site((members.backbones or list(members))[-1].name)
    return place_on(robot, robot.length if s is None else s)


def position(robot: SoftRobot, y: Array, place: Any) -> Float[Array, " world"]:
    pose = robot.forward_kinematics(y[: robot.num_dofs], place)
    return pose[1:] if robot.is_planar else pose[:3, 3]


def distance(a: Array, b: Array) -> Scalar:
    """Its derivative is zero where they meet."""
    square = jnp.sum((a - b) ** 2)
    return jnp.where(square > 0, jnp.sqrt(jnp.where(square > 0, square, 1.0)), 0 * square)


def resting_states(robot: SoftRobot, inputs: Bounds, count: int) -> Float[Array, "found state"]:
    """y at rest: first under the input nearest to zero, then under up to `count` random ones."""
    lower, upper = np.array(inputs)
    us = np.random.default_rng(0).uniform(lower, upper, (count, robot.num_actuators))
    ys, found = map(np.asarray, _at_rest(robot, jnp.vstack([inputs.idle, us])))
    if not found[0] or found.mean() < 0.5:
        raise ValueError(
            "`robot` must come to rest under the inputs of `input_range`, but no equilibrium was "
            f"found for {np.sum(~found)} of {len(found)}. Fix its base, or narrow the range."
        )
    return checks.as_float("y", ys[found])


@filtered_jit
def _at_rest(robot: SoftRobot, us: Array) -> tuple[Array, Array]:
    def under(u: Array) -> tuple[Array, Array]:
        balance = Balance.of(robot, u, ())
        q, found = settle(balance, robot.rest_state().y[: robot.num_dofs], np.True_)
        return robot.pack_state(q, jnp.zeros_like(q), balance.steady(q)), found

    return jax.vmap(under)(us)


def contact_on_table(
    robot: SoftRobot, table: Plane, friction: float, ignore: Sequence[tuple[str, str]] = ()
) -> Contact:
    """The contact between the parts of a task and its table.

    Nothing rebounds faster than 1 / damping, which is chosen so that no hop is worth seeing. The
    default damping is about ten times larger, to stop a chatter that a task's steps are too long
    to have. With it, a step under random actions would take about half as long again.
    """
    rebound = np.sqrt(2 * _GRAVITY * _HOP * float(robot.length))
    options: dict = dict(self_contact=True, ignore=ignore, resolution=4)
    return Contact(table, friction=friction, damping=1 / rebound, **options)


def with_object(robot: Assembly, body: RigidBody, center: np.ndarray) -> Assembly:
    """With a free body as its last part, at that point of the world."""
    if any(part.name == OBJECT for part in robot.parts):
        raise ValueError(f"`robot` must not have a part {OBJECT!r}, which the task adds itself.")
    base = np.asarray(robot.base_transform)
    R, origin = base[:3, :3], base[:3, 3]
    on = Site("world", position=R.T @ (center - origin), rotation=R.T)
    return robot.with_parts(Part(OBJECT, body, on=on, joint=JointSpec.free()))


def beside_object(robot: SoftRobot, y: Array, shift: Float[Array, "3"]) -> Array:
    """The state of a robot `with_object`, from the robot's own y and the object's shift [m]."""
    n = robot.num_dofs - 6
    q, qd, z = jnp.split(y, [n, 2 * n])
    return robot.pack_state(jnp.concatenate([q, jnp.zeros(3), shift]), jnp.pad(qd, (0, 6)), z)
