"""A robot as nested classes, fields and arrays: what both formats of file hold.

The description has only public class and argument names, and is read by calling the public
constructors, so that every check runs and private fields are free to change.
"""

import dataclasses
import functools
import os
from collections.abc import Mapping
from typing import Any

import equinox as eqx
import numpy as np

from soromox import actuation, environment, materials, systems
from soromox._params import copy_with
from soromox.actuation._builtin import chosen_law
from soromox.actuation.threadlike._routing import is_linear
from soromox.environment._mesh_field import Field, Look
from soromox.systems import SoftRobot
from soromox.systems._distant_paths import distant_paths_allowed
from soromox.systems._materials import RelaxationParams
from soromox.systems.assembly._rigid_body import measured_inertias_allowed

__all__ = [
    "CLASSES",
    "NEWEST_VERSION",
    "build",
    "construct",
    "describe",
    "parts_of",
    "version_needed",
]

NEWEST_VERSION = 2

CLASSES = {
    name: value
    for module in (systems, actuation)
    for name in module.__all__
    if isinstance(value := getattr(module, name), type) and issubclass(value, eqx.Module)
}
CLASSES |= {name: getattr(environment, name) for name in ("Box", "Capsule", "Mesh", "Sphere")}
CLASSES |= {"JointSpec": systems.JointSpec, "Look": Look, "Field": Field}
CLASSES |= {"NeoHookean": materials.NeoHookean, "RelaxationParams": RelaxationParams}

# Fields that version 1 does not know, by the classes that have them. Unless set, they are left out.
_NEW_FIELDS: dict[Any, tuple[str, ...]] = {
    SoftRobot: ("material", "relaxation"),
    systems.PCSParams | systems.PlanarPCSParams: ("wall_thickness", "shear_factor"),
    systems.GVSParams: ("reference_variation",),
    systems.GVSLinkParams: ("shear_factor",),
    systems.GVSLinkStructure: ("cowper",),
    systems.PointMass: ("shape",),
    actuation.ThreadlikeActuatorParams: ("pretension", "wall_compliance"),
    actuation.ThreadlikeTransmissionParams | actuation.ThreadlikeImpedanceParams: ("guides",),
}

# The constructor's arguments, beside `params`, of each component that is not made of its fields.
_COMPONENTS = {
    "AffineGeneralizedCoordinateActuator": ("labels", "units", "name"),
    "ArticulatedTendonActuator": ("labels", "name"),
    "ArticulatedMcKibbenActuator": ("labels", "name"),
    "ThreadlikeActuator": ("labels", "units", "name", "kind"),
    "ArticulatedTendonImpedance": ("name",),
    "ThreadlikeImpedance": ("name",),
}


def version_needed(robot: SoftRobot) -> int:
    """The oldest format that can hold the robot, so that as many releases as possible read it."""
    if isinstance(robot, systems.Assembly):
        return 2
    threadlike = actuation.ThreadlikeActuator | actuation.ThreadlikeImpedance
    components = (*robot.actuators, *robot.passive_elements)
    paths = [part.routing.params for part in components if isinstance(part, threadlike)]
    zero_axes = [0, 2] if robot.is_planar else [0]
    new_in_version_2 = (
        _has_new_parts(robot),
        any(mass.s.ndim for mass in robot.masses),
        isinstance(robot, systems.GVS)
        and any(not isinstance(x.joint.axis, str) for x in robot.structure.segments),
        isinstance(robot, systems.ISupport) and robot.passive_elements,
        # Version 1 allows no round-off in the offsets that have to be zero.
        any(np.array([p.intercept, p.slope])[..., zero_axes].any() for p in paths),
    )
    return 2 if any(new_in_version_2) else 1


def _has_new_parts(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return any(map(_has_new_parts, value))
    if CLASSES.get(type(value).__name__) is not type(value):
        return False
    parts = parts_of(value, "robot")
    is_new = isinstance(value, actuation.MagneticActuator) or any(
        x in parts for x in _new_fields(value)
    )
    return is_new or _has_new_parts(list(parts.values()))


def _new_fields(value: Any) -> list[str]:
    return [
        name for kind, names in _NEW_FIELDS.items() if isinstance(value, kind) for name in names
    ]


def describe(value: Any, where: str, arrays: dict[str, Any]) -> Any:
    """`value` as JSON. Its arrays go into `arrays`, under their paths."""
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if eqx.is_array(value):
        arrays[where] = value
        return {"array": where}
    if isinstance(value, tuple | list):
        return [describe(item, f"{where}.{i}", arrays) for i, item in enumerate(value)]
    name = "function" if isinstance(value, functools.partial) else type(value).__name__
    if CLASSES.get(name) is not type(value):
        raise _user_defined(where, name)
    parts = parts_of(value, where).items()
    return {"class": name, "fields": {k: describe(v, f"{where}.{k}", arrays) for k, v in parts}}


def parts_of(value: Any, where: str) -> dict[str, Any]:
    """What `construct` needs to make `value` again."""
    is_unset = lambda x: x is None or (isinstance(x, bool | tuple) and not x)
    parts, new = _all_parts_of(value, where), _new_fields(value)
    return {name: x for name, x in parts.items() if not (name in new and is_unset(x))}


def _all_parts_of(value: Any, where: str) -> dict[str, Any]:
    name = type(value).__name__
    if isinstance(value, SoftRobot):
        names = "params", "structure", "parts", "loops", "actuators", "passive_elements", "masses"
        return {
            name: getattr(value, name)
            for name in (*names, *_new_fields(value))
            if hasattr(value, name)
        }
    if isinstance(value, actuation.IdentityActuator):
        return dict(num_channels=value.num_channels, effort_model=chosen_law(value))
    if isinstance(value, actuation.Cable):
        return dict(vars(value.params), effort_model=chosen_law(value))
    if isinstance(value, actuation.MagneticActuator):
        return dict(vars(value.params), parts=value.parts, effort_model=chosen_law(value))
    if isinstance(value, environment.Mesh):
        pose = dict(position=value.position, rotation=value.rotation)
        return dict(source=value._field, scale=value.scale, **pose)
    if name not in _COMPONENTS:
        fields = [field.name for field in dataclasses.fields(value) if field.init]
        return {name.lstrip("_"): getattr(value, name) for name in fields}
    if hasattr(value, "routing") and not is_linear(value.routing):
        raise _user_defined(where, "routing law")
    parts = dict(params=value.params, name=value.name)
    if isinstance(value, actuation.Actuator):
        described = set(_COMPONENTS[name]) - {"name"}
        parts |= {key: getattr(value.metadata, key) for key in sorted(described)}
        parts["effort_model"] = chosen_law(value)
    return parts


def _user_defined(where: str, what: str) -> TypeError:
    return TypeError(
        f"`{where}` has a user-defined {what}, and a file holds no code. Save the robot without "
        "it, or keep the numbers alone with `equinox.tree_serialise_leaves`."
    )


def build(node: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    if isinstance(node, list):
        return tuple(build(item, arrays) for item in node)
    if not isinstance(node, dict):
        return node
    if "array" in node:
        return arrays[node["array"]]
    if node["class"] not in CLASSES:
        raise ValueError(f"this release has no class {node['class']!r}.")
    fields = {name: build(value, arrays) for name, value in node["fields"].items()}
    return construct(CLASSES[node["class"]], fields)


def construct(cls: Any, fields: dict[str, Any]) -> Any:
    if issubclass(cls, SoftRobot):
        masses, material = fields.pop("masses", ()), fields.pop("material", None)
        relaxation = fields.pop("relaxation", None)
        with distant_paths_allowed():  # Any warning was given when the robot was first built.
            robot: Any = _construct_robot(cls, fields).with_masses(*masses)
        robot = robot if material is None else robot.with_material(material)
        return robot if relaxation is None else robot.with_relaxation(**vars(relaxation))
    if issubclass(cls, actuation.Actuator):
        law = fields.pop("effort_model")
        return cls(**fields) if law is None else cls(**fields).with_effort_model(law)
    if cls is systems.RigidBody:
        look = fields.pop("look")
        with measured_inertias_allowed():
            return copy_with(cls(**fields), _look=look)
    if cls is actuation.EffortChain:
        return cls(*fields["models"])
    if cls is actuation.ThreadlikeImpedance:
        params = dict(vars(fields.pop("params")))
        routing, guides = actuation.ThreadlikeRouting(params.pop("routing")), params.pop("guides")
        routing = routing if guides is None else routing.with_guides(guides)
        return cls(routing=routing, **params, **fields)
    return cls(**fields)


def _construct_robot(cls: Any, fields: dict[str, Any]) -> SoftRobot:
    if cls is systems.Assembly:
        assembly = cls(fields["parts"], loops=fields["loops"], actuators=fields["actuators"])
        return assembly.with_params(fields["params"])
    if cls is systems.McKibbenActuatedUMArm:
        (fields["actuator"],) = fields.pop("actuators")
    if cls not in (systems.ISupport, systems.PlanarHSA):
        return cls(**fields)
    # These make their own actuators, whose bounds and laws may have been changed since.
    options = {"passive_elements": fields["passive_elements"]} if cls is systems.ISupport else {}
    robot = cls(fields["params"], fields["structure"], **options)
    for own, saved in zip(robot.actuators, fields["actuators"], strict=True):
        own.with_params(saved.params)
        saved.validate_for_robot(robot)
    return copy_with(robot, actuators=fields["actuators"])
