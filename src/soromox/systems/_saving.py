"""What a file holds of robots.

A family whose constructor takes `params`, `structure`, `actuators` and `passive_elements` is saved
without a row of its own in `FORMS`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from soromox import actuation, materials, systems
from soromox._params import copy_with
from soromox._saved_forms import Fields, SavedForm, public_classes
from soromox.systems import SoftRobot
from soromox.systems._distant_paths import distant_paths_allowed
from soromox.systems._materials import RelaxationParams
from soromox.systems.assembly._rigid_body import measured_inertias_allowed

__all__ = ["CLASSES", "FORMS"]

_ROBOT_FIELDS = (
    *("params", "structure", "parts", "loops", "actuators", "passive_elements"),
    *("masses", "material", "relaxation"),
)


def _robot(
    construct: Callable[[Any, Fields], SoftRobot] = lambda cls, fields: cls(**fields),
    needs_version_2: Callable[[Any], bool] = lambda robot: False,
) -> SavedForm:
    """The form of a family. `construct` makes the robot without its payloads and its material."""

    def fields_of(robot: SoftRobot) -> Fields:
        return {name: getattr(robot, name) for name in _ROBOT_FIELDS if hasattr(robot, name)}

    def build(cls: type, fields: Fields) -> SoftRobot:
        masses, material = fields.pop("masses", ()), fields.pop("material", None)
        relaxation = fields.pop("relaxation", None)
        with distant_paths_allowed():  # Any warning was given when the robot was first built.
            robot: Any = construct(cls, fields).with_masses(*masses)
        robot = robot if material is None else robot.with_material(material)
        return robot if relaxation is None else robot.with_relaxation(**vars(relaxation))

    return SavedForm(
        fields_of,
        build,
        new_fields=("material", "relaxation"),
        needs_version_2=lambda robot: needs_version_2(robot) or _has_round_off_in_paths(robot),
    )


def _has_round_off_in_paths(robot: SoftRobot) -> bool:
    """Version 1 wants exact zeros where a path's offset has to be zero, such as z in a plane."""
    threadlike = actuation.ThreadlikeActuator | actuation.ThreadlikeImpedance
    components = (*robot.actuators, *robot.passive_elements)
    paths = [part.routing.params for part in components if isinstance(part, threadlike)]
    zero_axes = [0, 2] if robot.is_planar else [0]
    return any(np.array([p.intercept, p.slope])[..., zero_axes].any() for p in paths)


def _has_numeric_axis(robot: systems.GVS) -> bool:
    return any(not isinstance(segment.joint.axis, str) for segment in robot.structure.segments)


def _has_new_torsion(segment: systems.GVSSegmentStructure) -> bool:
    torsion = segment.link.torsion
    return torsion == "saint_venant_stiffness" or (torsion == "saint_venant" and segment._warps)


def _upgrade_link(fields: Fields) -> Fields:
    """Before version 3, the polar moment was the default."""
    return {"torsion": "polar", **fields}


def _upgrade_segment(fields: Fields) -> Fields:
    """Before version 3, Saint-Venant's constant entered the stiffness but not the damping."""
    segment = systems.GVSSegmentStructure(**fields)
    if segment.link.torsion == "saint_venant" and segment._warps:
        return fields | {"link": copy_with(segment.link, torsion="saint_venant_stiffness")}
    return fields


def _construct_assembly(cls: type, fields: Fields) -> SoftRobot:
    assembly = cls(fields["parts"], loops=fields["loops"], actuators=fields["actuators"])
    return assembly.with_params(fields["params"])


def _construct_umarm(cls: type, fields: Fields) -> SoftRobot:
    (muscles,) = fields.pop("actuators")
    return cls(**fields, actuator=muscles)


def _construct_hsa(cls: type, fields: Fields) -> SoftRobot:
    return _with_saved_actuators(cls(fields["params"], fields["structure"]), fields["actuators"])


def _construct_isupport(cls: type, fields: Fields) -> SoftRobot:
    robot = cls(fields["params"], fields["structure"], fields["passive_elements"])
    return _with_saved_actuators(robot, fields["actuators"])


def _with_saved_actuators(robot: SoftRobot, actuators: tuple) -> SoftRobot:
    """For a family that makes its own actuators, whose bounds and laws may have changed since."""
    for own, saved in zip(robot.actuators, actuators, strict=True):
        own.with_params(saved.params)  # This refuses params that do not fit the family's own.
        saved.validate_for_robot(robot)
    return copy_with(robot, actuators=actuators)


def _build_rigid_body(cls: type, fields: Fields) -> systems.RigidBody:
    look = fields.pop("look")
    with measured_inertias_allowed():
        return copy_with(cls(**fields), _look=look)


CLASSES = [*public_classes(systems), systems.JointSpec, RelaxationParams, materials.NeoHookean]

FORMS: dict[type, SavedForm] = {
    SoftRobot: _robot(),
    systems.Assembly: _robot(_construct_assembly, lambda _: True),
    systems.GVS: _robot(needs_version_2=_has_numeric_axis),
    systems.ISupport: _robot(_construct_isupport, lambda robot: bool(robot.passive_elements)),
    systems.McKibbenActuatedUMArm: _robot(_construct_umarm),
    systems.PlanarHSA: _robot(_construct_hsa),
    systems.RigidBody: SavedForm(build=_build_rigid_body),
    systems.PointMass: SavedForm(new_fields=("shape",), needs_version_2=lambda x: x.s.ndim > 0),
    systems.PCSParams: SavedForm(new_fields=("wall_thickness", "shear_factor")),
    systems.PlanarPCSParams: SavedForm(new_fields=("wall_thickness", "shear_factor")),
    systems.GVSParams: SavedForm(new_fields=("reference_variation",)),
    systems.GVSLinkParams: SavedForm(new_fields=("shear_factor",)),
    systems.GVSLinkStructure: SavedForm(new_fields=("cowper",), upgrade=_upgrade_link),
    systems.GVSSegmentStructure: SavedForm(
        needs_version_3=_has_new_torsion, upgrade=_upgrade_segment
    ),
}
