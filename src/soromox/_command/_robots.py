"""The robots and the inputs that the command's arguments name, in double precision."""

import difflib
import os
from collections.abc import Sequence

import jax
import numpy as np

from soromox import presets
from soromox._base.printing import nearest
from soromox._base.units import is_quantity, quantity
from soromox._files.interface import Reader
from soromox.analysis.recordings.interface import Sheet
from soromox.systems import SoftRobot
from soromox.systems.interface import channel_names

__all__ = ["constant_input", "input_columns", "open_robot", "with_input_units"]

_MISTYPED = 0.8  # A heading that is as similar to a label, by difflib's ratio, is meant to be it.


def open_robot(name: str, reader: Reader | None = None) -> SoftRobot:
    """A file, or a preset. That may have an argument after a colon: `planar_hsa:epu_control`."""
    jax.config.update("jax_enable_x64", True)
    if os.path.isfile(name):
        return (reader or Reader()).robot(name)
    preset, _, argument = name.partition(":")
    if preset not in presets.__all__:
        hint = "" if os.path.splitext(name)[1] else " " + nearest(preset, presets.__all__)
        raise ValueError(f"There is no file and no preset {name!r}.{hint}")
    build = getattr(presets, preset)
    return build(int(argument) if argument.isdecimal() else argument) if argument else build()


def constant_input(robot: SoftRobot, text: str) -> np.ndarray | None:
    """From a text such as "8,2,0" or "20 kPa,0,0"; or None if it is not made of numbers."""
    items, units = text.split(","), channel_names(robot)[1]
    if os.path.isfile(text) or text.lower().endswith(".csv") or not all(map(is_quantity, items)):
        return None
    if len(items) != len(units):
        raise ValueError(f"--input has {len(items)} values, and the robot has {len(units)} inputs.")
    return np.array([quantity(x, unit or None) for x, unit in zip(items, units, strict=True)])


def input_columns(robot: SoftRobot, sheet: Sheet) -> list[int]:
    """Those that have the labels of the robot's inputs, or else `u_0` and so on; or none."""
    labels = channel_names(robot)[0]
    found = [sheet.named(label) for label in labels]
    labelled = [column for column in found if column is not None]
    if len(set(labelled)) == len(labels):
        return labelled
    if (numbered := sheet.numbered_inputs()) or len(set(labels)) < len(labels):
        return numbered
    names = [column.name.lower() for column in sheet.columns]
    is_near = lambda label: difflib.get_close_matches(label.lower(), names, 1, _MISTYPED)
    if labelled or any(map(is_near, labels)):
        lacking = labels[found.index(None) if None in found else -1]
        others = [x.heading for k, x in enumerate(sheet.columns) if k not in labelled]
        raise sheet.lacks("column for the input", lacking, others)
    return []


def with_input_units(robot: SoftRobot, sheet: Sheet, columns: Sequence[int]) -> Sheet:
    """The sheet, in which these columns must convert to the units of the robot's inputs."""
    marked = list(sheet.columns)
    for k, label, unit in zip(columns, *channel_names(robot), strict=True):
        # The last word of a label, as in `tendon_m`, is no unit.
        is_label = marked[k].suffix and marked[k].heading.lower() == label.lower()
        marked[k] = marked[k].in_unit("" if is_label else None)._replace(expected=unit or None)
    return sheet._replace(columns=marked)
