"""What pictures, exports and the command show of any robot: its tip, size and start."""

from typing import TYPE_CHECKING, Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from soromox.environment import Contact
from soromox.environment.loads.interface import as_loads
from soromox.mechanics.interface import Coordinates, Scalar, Site, body_of, whole_inertia
from soromox.native import fuse
from soromox.native.interface import filtered_jit
from soromox.simulation import SystemState
from soromox.systems.base._appearance import appearance_of
from soromox.systems.base._robot import SoftRobot

if TYPE_CHECKING:
    from soromox.systems.assembly import Assembly

__all__ = [
    "channel_names",
    "has_arc_length",
    "size_at",
    "starting_input",
    "starting_state",
    "tip_path",
    "tip_place",
    "tip_position",
    "total_mass",
]


def tip_position(robot: SoftRobot, q: Coordinates) -> Float[Array, " world"]:
    """The end of the last segment, or an HSA's end effector."""
    if hasattr(robot, "forward_kinematics_end_effector"):
        return robot.forward_kinematics_end_effector(q)[1:]
    pose = robot.forward_kinematics_tips(q)[-1]
    return pose[1:] if robot.is_planar else pose[:3, 3]


@filtered_jit
def tip_path(robot: SoftRobot, q_ts: Any) -> Float[Array, "time world"]:
    return jax.vmap(lambda q: tip_position(robot, q))(q_ts)


def tip_place(robot: SoftRobot) -> Scalar | Site:
    """The end of the last backbone. In an assembly without one, it is the last body's origin."""
    if not body_of(robot).has_parts:
        return robot.length
    from soromox.systems.assembly._layout import Layout

    layout = Layout(cast("Assembly", robot))
    names = [member.name for member in layout.members.backbones] or list(layout.segments)
    return Site(names[-1])


def has_arc_length(robot: SoftRobot) -> bool:
    """Whether a bare arc length means a place on it, as it does if there is just one backbone."""
    if not body_of(robot).has_parts:
        return True
    from soromox.systems.assembly._members import Members

    return len(Members(cast("Assembly", robot)).backbones) == 1


def size_at(robot: SoftRobot, q: ArrayLike) -> float:
    """[m], for scaling what is shown. Of sliding rods, only what is exposed counts."""
    if (sliding := appearance_of(robot).sliding) is not None:
        return sliding.size(q)
    return float(body_of(robot).size) or 1.0


def starting_input(robot: SoftRobot, loads: Any = ()) -> Float[np.ndarray, " channel"]:
    """Its resting input. Sliding rods are fed into sight, unless obstacles might be in the way."""
    has_obstacles = any(isinstance(x, Contact) and x.obstacles for x in as_loads(loads, robot))
    if (sliding := appearance_of(robot).sliding) is not None and not has_obstacles:
        return sliding.showing_input()
    return np.asarray(robot.rest_input())


def starting_state(robot: SoftRobot, u: ArrayLike) -> SystemState:
    """Undeformed and still. Sliding rods are already fed and turned as the input says."""
    if (sliding := appearance_of(robot).sliding) is not None:
        return SystemState(0.0, sliding.fed_and_turned(u))
    return robot.rest_state()


@fuse
def total_mass(robot: SoftRobot) -> Scalar:
    """[kg], payloads included."""
    return whole_inertia(body_of(robot).sweep(jnp.zeros(robot.num_dofs))).mass


def channel_names(robot: Any) -> tuple[list[str], list[str]]:
    """The label and the unit of each entry of u."""
    metadata, m = robot.actuator_input_metadata, robot.num_actuators
    if metadata or not m:
        return [x for a in metadata for x in a.labels], [x for a in metadata for x in a.units]
    has_motors = robot.structure.consider_underactuation  # only the HSA has channels of its own
    label, unit = ("motor_angle", "rad") if has_motors else ("generalized_force", "")
    return [f"{label}_{i}" for i in range(m)], [unit] * m
