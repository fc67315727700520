"""What a text file says of a robot's surroundings: obstacles, contact, a fluid and other loads."""

from typing import TYPE_CHECKING, Any

import numpy as np

from soromox import environment
from soromox._files._short_form import BODY_SHAPES, place_keys, place_of, shape_of
from soromox._files._table import LOAD_UNITS, Table, keywords_of
from soromox.environment import Load
from soromox.environment.loads.interface import as_loads
from soromox.systems import SoftRobot

if TYPE_CHECKING:
    from soromox._files._reader import Reader

__all__ = ["loads_of"]

_OBSTACLES = ("plane", "tube", *BODY_SHAPES)


def loads_of(table: Table, robot: SoftRobot, reader: "Reader") -> tuple[Load, ...]:
    """Those that the top table of a file describes, each checked against the robot."""
    found: list[tuple[Table, Load]] = []
    if "contact" in table or "obstacles" in table:
        obstacles = [shape_of(x, reader, _OBSTACLES) for x in table.tables("obstacles")]
        law = table.table("contact") if "contact" in table else Table({}, table.path, "obstacles")
        found.append((law, _instance(environment.Contact, law, obstacles)))
    found += [(x, _instance(environment.Fluid, x)) for x in table.tables("fluid")]
    found += [(x, _load(x, robot, reader)) for x in table.tables("loads")]
    for source, load in found:
        with source.naming_errors():
            as_loads(load, robot)
    return tuple(load for _, load in found)


def _load(table: Table, robot: SoftRobot, reader: "Reader") -> Load:
    if "class" in table:
        return reader.long_form.instance(table)
    kind = table.choice("type", ("point", "distributed", "magnetic"))
    if kind == "magnetic":
        units = LOAD_UNITS["Magnetic"]
        table.allow("type", *units, "parts")
        field, magnetization = (table.numbers(key, unit=x) for key, x in units.items())
        with table.naming_errors():
            return environment.Magnetic(field, magnetization, parts=table.raw("parts", None))
    where = ("parts",) if kind == "distributed" else place_keys(robot)
    table.allow("type", *where, "force", "moment", "frame")
    frame: Any = table.choice("frame", ("world", "body"), "world")
    with table.naming_errors():
        if kind == "point":
            moment, force = _moment_and_force(table, robot, "N·m", "N")
            return environment.PointLoad(place_of(table, robot), force, moment, frame)
        wrench = np.hstack(_moment_and_force(table, robot, "N", "N/m"))
        return environment.DistributedLoad(wrench, frame=frame, parts=table.raw("parts", None))


def _moment_and_force(table: Table, robot: SoftRobot, *units: str) -> list[np.ndarray]:
    """One of the two may be left out, and is then zero."""
    if "force" not in table and "moment" not in table:
        raise table.error("give 'force', 'moment' or both.")
    shapes = {"moment": (), "force": (2,)} if robot.is_planar else {"moment": (3,), "force": (3,)}
    values = []
    for (key, shape), unit in zip(shapes.items(), units, strict=True):
        values.append(np.asarray(table.numbers(key, np.zeros(shape), unit)))
        if values[-1].shape != shape:
            wanted = f"a list of {shape[0]} numbers" if shape else "one number"
            raise table.error(f"on this robot, it must be {wanted}.", key)
    return values


def _instance(cls: type[Load], table: Table, *first: Any) -> Load:
    """The table has the arguments of the class that follow those which are given `first`."""
    table.allow(*list(keywords_of(cls))[len(first) :])
    units = LOAD_UNITS[cls.__name__]
    numbers = {key: table.numbers(key, unit=unit) for key, unit in units.items() if key in table}
    with table.naming_errors():
        return cls(*first, **table.entries | numbers)
