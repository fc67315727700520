"""The robots and the inputs that the command's arguments name, in double precision."""

import os

import jax
import numpy as np

from soromox import presets
from soromox._files._reader import Reader
from soromox._files._table import nearest
from soromox._units import is_quantity, quantity
from soromox.analysis._columns import Sheet
from soromox.analysis._recordings import numbered_inputs
from soromox.systems import SoftRobot
from soromox.systems._readouts import channel_names

__all__ = ["constant_input", "input_columns", "open_robot"]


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
    labelled = [sheet.named(label) for label in channel_names(robot)[0]]
    if None in labelled or len(set(labelled)) < len(labelled):
        return numbered_inputs(sheet)
    return [column for column in labelled if column is not None]
