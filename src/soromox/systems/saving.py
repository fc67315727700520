"""What a file holds of robots.

A family whose constructor takes `params`, `structure`, `actuators` and `passive_elements` is saved
without a row of its own in `FORMS`.
"""

from collections.abc import Callable
from typing import Any

from soromox import materials, systems
from soromox._base.checks import check_type
from soromox._base.params import copy_with
from soromox._base.saved_forms import Fields, SavedForm, public_classes
from soromox.systems import SoftRobot
from soromox.systems.assembly._rigid_body import measured_inertias_allowed
from soromox.systems.description._distant_paths import distant_paths_allowed
from soromox.systems.description._materials import RelaxationParams

__all__ = ["CLASSES", "FORMS"]

_ROBOT_FIELDS = (
    *("params", "structure", "parts", "loops", "actuators", "passive_elements"),
    *("masses", "material", "relaxation"),
)


def _robot(
    construct: Callable[[Any, Fields], SoftRobot] = lambda cls, fields: cls(**fields),
    names: tuple[str, ...] = _ROBOT_FIELDS,
) -> SavedForm:
    """The form of a family. `construct` makes the robot without its payloads and its material."""

    def fields_of(robot: SoftRobot) -> Fields:
        return {name: getattr(robot, name) for name in names if hasattr(robot, name)}

    def build(cls: type, fields: Fields) -> SoftRobot:
        masses, material = fields.pop("masses", ()), fields.pop("material", None)
        relaxation = fields.pop("relaxation", None)
        with distant_paths_allowed():  # Any warning was given when the robot was first built.
            robot: Any = construct(cls, fields).with_masses(*masses)
        robot = robot if material is None else robot.with_material(material)
        return robot if relaxation is None else robot.with_relaxation(**vars(relaxation))

    return SavedForm(fields_of, build, optional_fields=("material", "relaxation"))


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


def _construct_concentric(cls: type, fields: Fields) -> SoftRobot:
    params = fields.pop("params", None)
    if params is None:
        return cls(**fields)
    check_type("params", params, systems.ConcentricParams)
    return cls(**fields, base_pose=params.base_pose, gravity=params.gravity)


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
    look, missing = fields.pop("look"), tuple(fields.pop("missing_meshes", ()))
    with measured_inertias_allowed():
        return copy_with(cls(**fields), _look=look, _missing_meshes=missing)


CLASSES = [*public_classes(systems), systems.JointSpec, RelaxationParams, materials.NeoHookean]

FORMS: dict[type, SavedForm] = {
    SoftRobot: _robot(),
    systems.Assembly: _robot(_construct_assembly),
    systems.Concentric: _robot(_construct_concentric, ("resolution", "params", "rods", "masses")),
    systems.ISupport: _robot(_construct_isupport),
    systems.McKibbenActuatedUMArm: _robot(_construct_umarm),
    systems.PlanarHSA: _robot(_construct_hsa),
    systems.RigidBody: SavedForm(build=_build_rigid_body, optional_fields=("missing_meshes",)),
    systems.PointMass: SavedForm(optional_fields=("shape",)),
    systems.PCSParams: SavedForm(optional_fields=("wall_thickness", "shear_factor")),
    systems.PlanarPCSParams: SavedForm(optional_fields=("wall_thickness", "shear_factor")),
    systems.GVSParams: SavedForm(optional_fields=("reference_variation",)),
    systems.GVSLinkParams: SavedForm(optional_fields=("shear_factor",)),
    systems.GVSLinkStructure: SavedForm(optional_fields=("cowper",), upgrade=_upgrade_link),
    systems.GVSSegmentStructure: SavedForm(upgrade=_upgrade_segment),
}
