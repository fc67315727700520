"""What printing a robot shows. It reads only fields, so batches and gradients print too."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import jax
import numpy as np

from soromox._base.printing import concrete, counted, show, table
from soromox.actuation import Actuator, PassiveElement
from soromox.actuation.interface import chosen_law, input_units
from soromox.systems.base._names import full_name
from soromox.systems.description._point_mass import PointMass

if TYPE_CHECKING:
    from soromox.systems.base._robot import SoftRobot

__all__ = ["body_rows", "component_rows", "robot_text", "unit_of"]

# Units by how a field's name ends. The first ending that fits counts.
_UNITS = {
    "m": (
        *("length", "lengths", "radius", "distance", "thickness", "dimension", "position"),
        *("_initial", "_final", "rod_offset", "center_of_gravity"),
    ),
    "m²": ("area",),
    "m/s²": ("gravity",),
    "kg": ("mass",),
    "kg/m³": ("density",),
    "kg·m²": ("inertia",),
    "Pa": ("modulus",),
    "Pa·s": ("damping_coefficient",),
    "rad": ("angles", "phi_max"),
}


def robot_text(robot: "SoftRobot") -> str:
    sizes = f"{counted(robot.num_dofs, 'coordinate')}, {counted(robot.num_actuators, 'input')}"
    return table(f"{type(robot).__name__}: {sizes}", [*body_rows(robot), *component_rows(robot)])


def component_rows(robot: "SoftRobot") -> Iterator[tuple[str, str]]:
    for field in ("actuators", "passive_elements"):
        yield from ((f"{field}[{i}]", _component(x)) for i, x in enumerate(getattr(robot, field)))
    yield from ((f"masses[{i}]", _payload(mass)) for i, mass in enumerate(robot.masses))


def body_rows(robot: "SoftRobot") -> Iterator[tuple[str, str]]:
    for keys, leaf in jax.tree.leaves_with_path(robot.params):
        name, values = full_name(keys), concrete(leaf)
        # A GVS robot stores zeros for the dimensions of the shapes that it does not have.
        if name.endswith(("_initial", "_final")) and values is not None and not np.any(values):
            continue
        yield name, show(leaf, unit_of(name))
    if (material := getattr(robot, "material", None)) is not None:
        yield "material", type(material).__name__
    if (relaxation := getattr(robot, "relaxation", None)) is not None:
        yield "relaxation", f"{show(relaxation.strengths, '')} over {show(relaxation.times, 's')}"


def unit_of(field: str) -> str:
    """The SI unit of a field of a robot's params, or nothing if its name does not tell."""
    return next((unit for unit, endings in _UNITS.items() if field.endswith(endings)), "")


def _component(component: Actuator | PassiveElement) -> str:
    parts = [type(component).__name__]
    if isinstance(name := getattr(component, "name", None), str):
        parts[0] += f" {name!r}"
    if (units := input_units(component)) is not None:
        distinct = " and ".join(dict.fromkeys(units))
        parts.append(counted(len(units), "input") + (f" in {distinct}" if distinct else ""))
    if (law := chosen_law(component)) is not None:
        parts.append(f"through {type(law).__name__}")
    return ", ".join(parts)


def _payload(payload: PointMass) -> str:
    place = (
        f"on {payload.s.part}" if hasattr(payload.s, "part") else f"at s = {show(payload.s, 'm')}"
    )
    return f"{show(payload.mass, 'kg')} {place}"
