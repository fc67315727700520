"""`soromox fit`."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import jax
import numpy as np

from soromox import analysis, save
from soromox._base.units import quantity
from soromox._base.warning import warn_user
from soromox._command import printable
from soromox._command._fit_plot import plot_beside, plot_fit
from soromox._command._mesh_check import warn_of_coarse_mesh
from soromox._command._outputs import check_outputs
from soromox._command._robots import constant_input, input_columns, open_robot, with_input_units
from soromox._files.interface import Reader
from soromox.analysis import Markers, MeasuredMotion, MeasuredPoses, Parameter, Recording
from soromox.analysis.recordings.interface import read_sheet, recording_of
from soromox.environment import Contact, Fluid, Load
from soromox.geometry.poses import planar_pose_to_transform
from soromox.systems import Site, SoftRobot
from soromox.systems.interface import appearance_of, full_name, starting_state, tip_path, tip_place

__all__ = ["run"]

# What the short form of a file calls `damping`.
_DAMPINGS = ("material_damping_coefficient", "link.damping_coefficient", "joint_damping")
# A real robot seldom starts undeformed, so the first sample must be this much nearer to that shape.
_SURELY_UNDEFORMED = 5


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
    guess = open_robot(robot, reader := Reader())
    plot, loads = plot or plot_beside(out), reader.loads
    if align and any(map(_is_placed_in_the_world, loads)):
        raise ValueError(
            f"--align would move the robot away from the obstacles and loads in '{robot}'. Place "
            "the robot and its surroundings in the cameras' frame, and leave --align out."
        )
    check_outputs({"--out": out, "--plot": plot}, [*reader.paths, *recordings])
    for path in filter(None, (out, plot)):
        if not Path(path).resolve().parent.is_dir():
            raise ValueError(f"There is no folder for '{path}'.")
    places = dict(map(_named_place, markers))
    measured = [_read(guess, path, list(places) or None, poses, **reading) for path in recordings]
    if not places and len(names := measured[0].names) > 1:
        raise ValueError(
            f"'{recordings[0]}' has the markers {', '.join(names)}. Say where those to use are, as "
            f"in --marker {names[-1]}=tip or --marker {names[0]}=0.1."
        )
    on_robot = _markers(guess, list(places.values()) or ["tip"])
    start = start or ("settled" if align else None)
    data: list = [_measurements(guess, loads, on_robot, x, poses, start) for x in measured]

    unknowns = [Parameter(_field(guess, x), shared=x in shared) for x in (*parameters, *shared)]
    if align:
        guess = analysis.align(guess, on_robot, data)
        unknowns.append(Parameter("camera_pose"))
    result = analysis.fit(guess, on_robot, data, unknowns, loss=loss, progress=sys.stderr.isatty())
    for line in str(result).splitlines():
        click.echo(printable(line))
    save(out, result.robot, loads=loads)
    click.echo(f"Wrote {out}.")
    if plot is not None:
        _plot(plot, measured, [part.predict(guess, on_robot) for part in data], result)
    inputs = np.vstack([np.asarray(recording.u) for recording in measured])
    warn_of_coarse_mesh(result.robot, inputs, loads, " The fitted values make up for that.")


def _plot(plot: str, measured: list[Recording], guessed: list, result: analysis.Fit) -> None:
    try:
        plot_fit(plot, measured, guessed, result)
    except ImportError as error:
        warn_user(f"There is no plot. {error}")
    else:
        click.echo(f"Wrote {plot}.")


def _is_placed_in_the_world(load: Load) -> bool:
    """Only still water and the robot's contact with itself are the same in every frame."""
    if isinstance(load, Contact):
        return bool(load.obstacles)
    return not isinstance(load, Fluid) or load.velocity is not None


def _read(
    robot: SoftRobot,
    path: str,
    markers: list[str] | None,
    poses: bool,
    inputs: str | None,
    unit: str | None,
    time_column: str | None,
    time_unit: str | None,
) -> Recording:
    """The recording, with as many axes as the robot's world and a row of `u` for each sample."""
    sheet = read_sheet(path)
    constant = None if inputs is None else constant_input(robot, inputs)
    columns = []
    if constant is None:
        named = [sheet.find("--input", name) for name in inputs.split(",")] if inputs else None
        columns = named or input_columns(robot, sheet)
        if len(columns) != robot.num_actuators:
            raise sheet.error(
                f"it has {len(columns)} inputs, and the robot has {robot.num_actuators}. Give "
                "their values or their columns with --input."
            )
        sheet = with_input_units(robot, sheet, columns)
    if unit is None and not any(column.unit for column in sheet.columns if column.axis):
        unit = "m"
    time = int(time_column) if time_column and time_column.isdecimal() else time_column
    recording = recording_of(sheet, unit, markers, columns, 1.0 if poses else time, time_unit)
    u = recording.u if constant is None else np.tile(constant, (len(recording.t), 1))
    u = np.zeros((len(recording.t), 0)) if u is None else u
    return Recording(
        recording.t, recording.positions[..., : 2 if robot.is_planar else 3], recording.names, u
    )


def _named_place(text: str) -> tuple[str, str]:
    name, _, place = text.rpartition("=")
    if not name:
        raise click.BadParameter(f"It is NAME=S or NAME=tip; got {text!r}.", param_hint="--marker")
    return name, place


def _markers(robot: SoftRobot, texts: list[str]) -> Markers:
    """From texts of the form [PART:]S[,X,Y,Z], where S may be `tip`."""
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
    robot: SoftRobot,
    loads: tuple,
    markers: Markers,
    recording: Recording,
    poses: bool,
    start: str | None,
) -> MeasuredPoses | MeasuredMotion:
    assert recording.u is not None
    if poses:
        return MeasuredPoses(recording.u, recording.positions, loads=loads)
    starts: dict[str, dict] = {
        "settled": dict(u0=np.asarray(robot.rest_input()), loads0=loads),
        "held": dict(u0=recording.u[0], loads0=loads),
        "undeformed": dict(y0=starting_state(robot, recording.u[0]).y),
    }
    if start is None:
        start = _likeliest_start(robot, loads, markers, recording.positions[0], recording.u[0])
        click.echo(f"By its first sample, the motion starts {start}; --start overrides that.")
    return MeasuredMotion(
        recording.t, recording.positions, recording.u, loads=loads, **starts[start]
    )


def _likeliest_start(
    robot: SoftRobot, loads: tuple, markers: Markers, first: np.ndarray, u0: np.ndarray
) -> str:
    """The start in which the markers are nearest to their `first` positions."""
    inputs = np.stack([robot.rest_input(), u0])
    at_rest = MeasuredPoses(inputs, np.stack([first, first]), loads=loads)
    settled, held = at_rest.predict(robot, markers)
    undeformed = markers.positions(robot, starting_state(robot, u0).y[: robot.num_dofs])
    seen = ~np.isnan(first).any(axis=-1)
    miss = lambda x: np.nan_to_num(np.linalg.norm((np.asarray(x) - first)[seen]), nan=np.inf)
    misses = {"settled": miss(settled), "held": miss(held)}
    misses["undeformed"] = _SURELY_UNDEFORMED * miss(undeformed)
    return min(misses, key=misses.__getitem__)


def _field(robot: SoftRobot, name: str) -> str:
    """The name, with `damping` replaced by the field that this robot or its rod has for it."""
    path, bracket, index = name.partition("[")
    owner, dot, field = path.rpartition(".")
    if field == "damping":
        sliding = appearance_of(robot).sliding
        rods = () if sliding is None else zip(sliding.names, sliding.rods, strict=True)
        bodies: list = [rod for own, rod in rods if owner in ("", own)] or [robot]
        fields = {
            full_name(keys) for x in bodies for keys, _ in jax.tree.leaves_with_path(x.params)
        }
        field = next(filter(fields.__contains__, _DAMPINGS), field)
    return owner + dot + field + bracket + index
