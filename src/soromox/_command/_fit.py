"""`soromox fit`."""

import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import jax
import numpy as np

from soromox import analysis, save
from soromox._command import printable
from soromox._command._fit_plot import plot_fit
from soromox._command._robots import constant_input, input_columns, open_robot
from soromox._units import quantity
from soromox.analysis import Markers, MeasuredMotion, MeasuredPoses, Parameter, Recording
from soromox.analysis._recordings import read_sheet, recording_of
from soromox.geometry.poses import planar_pose_to_transform
from soromox.systems import Site, SoftRobot
from soromox.systems._names import full_name
from soromox.systems._readouts import tip_path, tip_place

__all__ = ["run"]

# What the short form of a file calls `damping`.
_DAMPINGS = ("material_damping_coefficient", "link.damping_coefficient", "joint_damping")
_SURELY_UNDEFORMED = 5  # how many times nearer the first sample must be to that shape


def run(
    robot: str,
    recordings: Sequence[str],
    parameters: Sequence[str],
    shared: Sequence[str],
    out: str,
    plot: str | None,
    markers: Sequence[str],
    start: str | None,
    poses: bool,
    align: bool,
    loss: Any,
    **reading: Any,
) -> None:
    guess = open_robot(robot)
    plot = plot or str(Path(out).with_suffix(".png"))
    for path in map(Path, (out, plot)):
        if not path.resolve().parent.is_dir():
            raise ValueError(f"There is no folder for '{path}'.")
    places = dict(map(_named_place, markers))
    takes = [_read(guess, path, list(places) or None, poses, **reading) for path in recordings]
    if not places and len(takes[0].names) > 1:
        raise ValueError(
            f"'{recordings[0]}' has the markers {', '.join(takes[0].names)}. Say where those to "
            f"use are, as in --marker {takes[0].names[-1]}=tip or --marker {takes[0].names[0]}=0.1."
        )
    fixed = _markers(guess, list(places.values()) or ["tip"])
    start = start or ("settled" if align else None)
    data: list = [_measurements(guess, fixed, take, poses, start) for take in takes]

    unknowns = [Parameter(_field(guess, x), shared=x in shared) for x in (*parameters, *shared)]
    if align:
        guess = analysis.align(guess, fixed, data)
        unknowns.append(Parameter("camera_pose"))
    result = analysis.fit(guess, fixed, data, unknowns, loss=loss, progress=sys.stderr.isatty())
    for line in str(result).splitlines():
        click.echo(printable(line))
    save(out, result.robot)
    click.echo(f"Wrote {out}.")
    try:
        plot_fit(plot, takes, [part.predict(guess, fixed) for part in data], result)
    except ImportError as error:
        warnings.warn(f"There is no plot. {error}", UserWarning, stacklevel=1)
    else:
        click.echo(f"Wrote {plot}.")


def _read(
    robot: SoftRobot,
    path: str,
    markers: list[str] | None,
    poses: bool,
    inputs: str | None,
    unit: str | None,
    time_column: str | None,
) -> Recording:
    """With a row of `u` for each sample."""
    sheet = read_sheet(path)
    constant = None if inputs is None else constant_input(robot, inputs)
    columns = inputs.split(",") if inputs and constant is None else input_columns(robot, sheet)
    if unit is None and not any(column.unit for column in sheet.columns if column.axis):
        unit = "m"
    time = int(time_column) if time_column and time_column.isdecimal() else time_column
    take = recording_of(sheet, unit, markers, columns, 1.0 if poses else time)
    u = take.u if constant is None else np.tile(constant, (len(take.t), 1))
    u = np.zeros((len(take.t), 0)) if u is None else u
    if u.shape[1] != robot.num_actuators:
        raise sheet.error(
            f"it has {u.shape[1]} inputs, and the robot has {robot.num_actuators}. Give their "
            "values or their columns with --input."
        )
    return Recording(take.t, take.positions[..., : 2 if robot.is_planar else 3], take.names, u)


def _named_place(text: str) -> tuple[str, str]:
    name, _, place = text.rpartition("=")
    if not name:
        raise click.BadParameter(f"It is NAME=S or NAME=tip; got {text!r}.", param_hint="--marker")
    return name, place


def _markers(robot: SoftRobot, texts: list[str]) -> Markers:
    places: list = []
    offsets = np.zeros((len(texts), 2 if robot.is_planar else 3))
    for row, text in zip(offsets, texts, strict=True):
        place, *offset = text.split(",")
        if len(offset) not in (0, len(row)):
            raise ValueError(f"The offset in --marker {text!r} must have {len(row)} entries.")
        row[: len(offset)] = [quantity(x, "m") for x in offset]
        part, _, along = place.rpartition(":")
        s = None if along == "tip" else quantity(along, "m")
        places.append(Site(part, s) if part else tip_place(robot) if s is None else s)
        if place == "tip" and robot.is_planar:  # An end effector may lie beyond the backbone.
            q = robot.rest_state().y[: robot.num_dofs]
            g = planar_pose_to_transform(robot.forward_kinematics(q, robot.length))
            row += (tip_path(robot, q[None])[0] - g[:2, 2]) @ g[:2, :2]
    return Markers(places, offsets)


def _measurements(
    robot: SoftRobot, markers: Markers, take: Recording, poses: bool, start: str | None
) -> MeasuredPoses | MeasuredMotion:
    assert take.u is not None
    if poses:
        return MeasuredPoses(take.u, take.positions)
    y0, resting = robot.rest_state().y, np.asarray(robot.rest_input())
    starts: dict[str, dict] = dict(settled=dict(u0=resting), held=dict(u0=take.u[0]))
    starts["undeformed"] = dict(y0=y0)
    if start is None:
        first = take.positions[0]
        shapes = MeasuredPoses(np.stack([resting, take.u[0]]), np.stack([first, first])).predict(
            robot, markers
        )
        misses = np.array([*shapes, markers.positions(robot, y0[: robot.num_dofs])]) - first
        seen = ~np.isnan(first).any(axis=-1)
        distances = np.linalg.norm(misses[:, seen], axis=(1, 2)) * [1, 1, _SURELY_UNDEFORMED]
        start = list(starts)[np.argmin(np.nan_to_num(distances, nan=np.inf))]
        click.echo(f"By its first sample, the motion starts {start}; --start overrides that.")
    return MeasuredMotion(take.t, take.positions, take.u, **starts[start])


def _field(robot: SoftRobot, name: str) -> str:
    fields = {full_name(keys) for keys, _ in jax.tree.leaves_with_path(robot.params)}
    field, bracket, index = name.partition("[")
    if field == "damping":
        field = next(filter(fields.__contains__, _DAMPINGS), field)
    return field + bracket + index
