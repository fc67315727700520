"""Chains of rigid links in the short form. Each link is a solid cylinder along its x axis."""

from typing import Any

import numpy as np

from soromox import systems
from soromox._files._table import Table
from soromox.systems import SoftRobot

__all__ = ["rigid_chain"]

# For each joint: where its axis stands in a twist, and the units of stiffness, damping and rest.
_JOINTS = {"revolute": (0, "N·m", "N·m·s", "rad"), "prismatic": (3, "N/m", "N·s/m", "m")}


def rigid_chain(table: Table, family: str, actuators: list, passive_elements: list) -> SoftRobot:
    """Without actuators, the inputs are the forces on the joints."""
    links = table.repeated("links", lambda link: _link(link, is_planar=family == "pendulum"))
    column = lambda key: np.array([link[key] for link in links])
    mass, length, radius = map(column, ("mass", "length", "radius"))
    across, axial = mass * (3 * radius**2 + length**2) / 12, mass * radius**2 / 2
    fields: dict[str, Any] = dict(
        mass=mass,
        radius=radius,
        joint_stiffness=np.diag(column("stiffness")),
        joint_damping=np.diag(column("damping")),
        joint_rest_configuration=column("rest"),
    )
    components: dict[str, Any] = dict(
        actuators=actuators or None, passive_elements=passive_elements
    )
    if family == "pendulum":
        fields |= dict(moment_inertia=across, length=length, center_of_mass_length=length / 2)
        return systems.Pendulum(systems.PendulumParams(**fields), **components)
    tips = np.outer(length, [1.0, 0.0, 0.0])
    fields |= dict(
        joint_screw=column("screw"),
        parent_to_joint_transform=np.tile(np.eye(4), (len(links), 1, 1)),
        tip_position=tips,
        center_of_mass_position=tips / 2,
        center_of_mass_inertia=np.column_stack([axial, across, across])[:, None] * np.eye(3),
    )
    return systems.ArticulatedSoftRobot(systems.ArticulatedSoftRobotParams(**fields), **components)


def _link(table: Table, is_planar: bool) -> dict[str, Any]:
    table.allow("count", "length", "radius", "mass", "density", "joint")
    length, radius = table.number("length"), table.number("radius")
    amount = table.one_of("mass", "density")
    mass = table.number(amount) * (1 if amount == "mass" else np.pi * radius**2 * length)

    joint = table.table("joint", "type") if "joint" in table else Table({}, table.path)
    joint.allow("type", "stiffness", "damping", "rest", *([] if is_planar else ["axis"]))
    kind = joint.choice("type", ["revolute"] if is_planar else _JOINTS, "revolute")
    axis_start, *units = _JOINTS[kind]
    if isinstance(joint.raw("axis", "z"), str):
        axis = np.eye(3)["xyz".index(joint.choice("axis", ("x", "y", "z"), "z"))]
    elif np.shape(axis := joint.numbers("axis")) != (3,) or not axis.any():
        raise joint.error("it must be 'x', 'y', 'z' or a direction of three numbers.", "axis")
    screw = np.pad(axis / np.linalg.norm(axis), (axis_start, 3 - axis_start))
    spring = zip(("stiffness", "damping", "rest"), units, strict=True)
    numbers = {key: joint.number(key, 0.0, unit) for key, unit in spring}
    return dict(length=length, radius=radius, mass=mass, screw=screw, **numbers)
