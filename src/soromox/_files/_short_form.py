"""The short form, in which a file names a `family` and lists segments, links or parts."""

from typing import TYPE_CHECKING, Any

import numpy as np

from soromox import environment, presets, systems
from soromox._files._rigid_links import rigid_chain
from soromox._files._rods import ROD_KEYS, joint_of, rod
from soromox._files._table import Table, keywords_of
from soromox.actuation import Cable
from soromox.systems import PointMass, Site, SoftRobot
from soromox.systems.description.interface import MOUNTINGS, mounting_pose

if TYPE_CHECKING:
    from soromox._files._reader import Reader

__all__ = ["BODY_SHAPES", "place_keys", "place_of", "robot_of", "shape_of"]

_KEYS = {
    **dict.fromkeys(("pcs", "planar_pcs", "gvs"), (*ROD_KEYS, "passive_elements")),
    **dict.fromkeys(("pendulum", "articulated"), ("links", "passive_elements")),
    "concentric": ("rods", "resolution"),
    "assembly": ("parts", "loops", "cables"),
}
_COMMON_KEYS = (
    "family",
    "mounting",
    "base_position",
    "base_pose",
    "gravity",
    "masses",
    "actuators",
)
BODY_SHAPES = ("sphere", "capsule", "cylinder", "box", "mesh")
_MODELS = ("file", "preset", "body", "model")


def robot_of(table: Table, reader: "Reader") -> SoftRobot:
    if "family" not in table:
        table.allow(*_COMMON_KEYS, *(key for keys in _KEYS.values() for key in keys), "class")
    family = table.choice("family", _KEYS)
    table.allow(*_COMMON_KEYS, *_KEYS[family])
    actuators, passive_elements = (
        list(map(reader.long_form.instance, table.tables(key)))
        for key in ("actuators", "passive_elements")
    )
    with table.naming_errors():
        if family == "assembly":
            robot: SoftRobot = _assembly(table, reader, actuators)
        elif family == "concentric":
            robot = _concentric(table, reader)
        else:
            build = rod if "segments" in _KEYS[family] else rigid_chain
            robot = build(table, family, actuators, passive_elements)
        robot = _mounted(table, robot)
    for mass in table.tables("masses"):
        with mass.naming_errors():
            robot = robot.with_masses(_payload(mass, robot, reader))
    return robot


def _mounted(table: Table, robot: SoftRobot) -> SoftRobot:
    updates = table.options("base_pose", "gravity")
    if "base_pose" in table and ("mounting" in table or "base_position" in table):
        raise table.error("give 'base_pose', or 'mounting' and 'base_position'; got both kinds.")
    if "mounting" in table or "base_position" in table:
        default = "horizontal" if _has_sites(robot) else "upright"
        mounting = table.choice("mounting", MOUNTINGS, default)
        position = table.numbers("base_position", None)
        updates["base_pose"] = mounting_pose(robot.is_planar, mounting, position)
    return robot.update_params(**updates)


def _payload(table: Table, robot: SoftRobot, reader: "Reader") -> PointMass:
    if "class" in table:
        return reader.long_form.instance(table)
    table.allow("mass", *place_keys(robot), "offset", "inertia", "shapes")
    shapes = [shape_of(shape, reader) for shape in table.tables("shapes")]
    options = table.options("offset", "inertia")
    return PointMass(place_of(table, robot), table.numbers("mass"), shape=shapes, **options)


def place_keys(robot: SoftRobot) -> tuple[str, ...]:
    """Those by which a table may name a place on this robot: a site, or an arc length."""
    if isinstance(robot, systems.Assembly):
        return ("on",)
    return ("on", "s") if _has_sites(robot) else ("s",)


def place_of(table: Table, robot: SoftRobot) -> Any:
    """The site `on`; or else the arc length `s`, by default that of the tip."""
    if "on" in table and "s" in table:
        raise table.error("give 'on' or 's'; got both. A site takes its own, as `on.s`.")
    if "on" in table or "s" not in place_keys(robot):
        return _site(table.table("on", "part"))
    return table.numbers("s", robot.length)


def _has_sites(robot: SoftRobot) -> bool:
    return isinstance(robot, systems.Assembly | systems.Concentric)


def _concentric(table: Table, reader: "Reader") -> SoftRobot:
    if "actuators" in table:
        raise table.error("each belongs to one of the rods, as `[[rods.actuators]]`.", "actuators")
    rods = [_sliding_rod(own, reader) for own in table.tables("rods")]
    if not rods:
        raise table.error("it needs at least one [[rods]], innermost first.")
    options = table.options("gravity")
    if "resolution" in table:
        options["resolution"] = table.integer("resolution", 0, least=4)
    return systems.Concentric(rods, **options)


def _sliding_rod(table: Table, reader: "Reader") -> Any:
    """A rod that is described in place, without a mounting; or any model that a part may have."""
    if "class" in table:
        return reader.model(table)
    if any(key in table for key in ("file", "preset")):
        table.allow("file", "preset")
        return _model(table, reader)
    table.allow("family", *_KEYS["pcs"], "masses", "actuators", "file", "preset", "class")
    family = {"family": table.choice("family", ("pcs", "gvs"), "pcs")}
    return robot_of(Table(table.entries | family, table.path, table.where, table.version), reader)


def _assembly(table: Table, reader: "Reader", actuators: list) -> SoftRobot:
    parts = [_part(part, reader) for part in table.tables("parts")]
    loops, cables = map(_loop, table.tables("loops")), map(_cable, table.tables("cables"))
    return systems.Assembly(parts, loops=list(loops), actuators=[*cables, *actuators])


def _part(table: Table, reader: "Reader") -> Any:
    table.allow("name", *_MODELS, "on", "joint", "damping", "limits", "drive")
    options = table.options("damping", "limits")
    if "on" in table:
        options["on"] = _site(table.table("on", "part"))
    if "joint" in table:
        options["joint"] = joint_of(table.table("joint", "type"))
    with table.naming_errors():
        if isinstance(table.raw("drive", None), dict):
            mimic = table.table("drive")
            mimic.allow("mimic", "multiplier", "shift")
            numbers = mimic.number("multiplier", 1.0), mimic.number("shift", 0.0)
            options["drive"] = systems.Mimic(mimic.text("mimic"), *numbers)
        elif "drive" in table:
            options["drive"] = table.choice("drive", ("force", "position"))
        return systems.Part(table.text("name"), _model(table, reader), **options)


def _model(table: Table, reader: "Reader") -> Any:
    kind = table.one_of(*_MODELS)
    if kind == "preset":
        return getattr(presets, table.choice("preset", presets.__all__))()
    if kind == "model":
        return reader.model(table.table("model"))
    if kind == "body":
        body, numbers = table.table("body"), ("mass", "density", "center_of_mass", "inertia")
        body.allow(*numbers, "shapes")
        shapes = [shape_of(shape, reader) for shape in body.tables("shapes")]
        return systems.RigidBody(shapes, **body.options(*numbers))
    if table.text("file").lower().endswith(".urdf"):
        reader.paths.append(path := reader.beside(table, "file"))
        return systems.Assembly.from_urdf(path)
    return reader.included(table, "file")


def shape_of(table: Table, reader: "Reader", types: tuple[str, ...] = BODY_SHAPES) -> Any:
    cls = getattr(environment, table.choice("type", types).capitalize())
    keywords = [key for key in keywords_of(cls) if key != "source"]
    table.allow("type", *keywords, *(["file"] if cls is environment.Mesh else []))
    options = table.options(*keywords)
    options = {key: np.zeros(3) for key in ("center", "point") if key in keywords} | options
    if cls is environment.Mesh:
        reader.paths.append(path := reader.beside(table, "file"))
        options |= dict(source=path, resolution=table.raw("resolution", None))
    with table.naming_errors():
        return cls(**options)


def _site(table: Table) -> Site:
    table.allow("part", "s", "position", "rotation")
    with table.naming_errors():
        return Site(table.text("part"), **table.options("s", "position", "rotation"))


def _loop(table: Table) -> Any:
    table.allow("a", "b", "joint")
    joint = joint_of(table.table("joint", "type")) if "joint" in table else None
    with table.naming_errors():
        a, b = (_site(table.table(end, "part")) for end in "ab")
        return systems.LoopJoint(a, b, joint)


def _cable(table: Table) -> Cable:
    table.allow("sites", "stiffness", "friction")
    sites = list(map(_site, table.tables("sites", "part")))
    stiffness = table.number("stiffness", None, "N/m")
    with table.naming_errors():
        return Cable(sites, stiffness=stiffness, friction=table.number("friction", 0.0))
