"""Motion capture from files: the times, the markers in metres, and the inputs."""

import contextlib
import dataclasses
import itertools
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Float

from soromox._base import checks
from soromox._base.printing import counted
from soromox._base.units import is_surely_unit, may_be_unit
from soromox._base.warning import warn_user
from soromox.analysis.recordings._c3d import read_c3d
from soromox.analysis.recordings._sheet import AXES, TIME_NAMES, Column, ColumnKey, Sheet
from soromox.analysis.recordings._text import read_text

__all__ = ["Recording", "read_recording", "read_series", "read_sheet", "recording_of"]

MAX_BYTES = 2**30
_DATE = 1e8  # [s]. A later time is a date, since no experiment has run for three years.
_LATEST_SECOND = 1e11  # This is a date in the year 5138, and in milliseconds one in 1973.
_LONGEST_STEP = 1000  # Whole numbers that rise by as much are the ticks of a finer clock.
_LOST = -3e28  # NDI's trackers write -3.697314E28 for a number that they lack.

Unit = str | None
Markers = Sequence[ColumnKey] | Mapping[str, Sequence[ColumnKey]] | None
Inputs = Sequence[ColumnKey] | Mapping[ColumnKey, Unit] | None
Time = ColumnKey | float | ArrayLike | None


@dataclasses.dataclass(frozen=True, eq=False)
class Recording:
    """What a file of motion capture holds.

    Attributes:
        t: [s], from zero.
        positions: [m]. A marker that was not seen is NaN.
        names: Of the markers.
        u: The inputs in SI units, or None if there are none.
    """

    t: Float[np.ndarray, " sample"]
    positions: Float[np.ndarray, "sample marker 3"]
    names: tuple[str, ...]
    u: Float[np.ndarray, "sample channels"] | None

    def __repr__(self) -> str:
        inputs = counted(0 if self.u is None else self.u.shape[1], "input")
        return (
            f"Recording: {counted(len(self.t), 'sample')} over {self.t[-1]:.4g} s, {inputs}, "
            f"{np.isnan(self.positions).mean():.1%} gaps, and the markers {', '.join(self.names)}"
        )


def read_recording(
    path: str | os.PathLike[str],
    *,
    unit: str | None = None,
    markers: Sequence[ColumnKey] | Mapping[str, Sequence[ColumnKey]] | None = None,
    inputs: Sequence[ColumnKey] | Mapping[ColumnKey, str | None] | None = None,
    time: ColumnKey | float | ArrayLike | None = None,
    time_unit: str | None = None,
) -> Recording:
    """Read C3D, a plain table, or an export of OptiTrack Motive, Vicon, Qualisys, NDI or ROS.

    A column is given by its heading in any letter case, or by its number from 0.

    Of a C3D file, the angles, forces, moments and powers that a model has computed are left out.
    Qualisys and NDI give millimetres. In a table of nothing but markers, a row of blank cells is a
    sample in which none was seen. A blank time or input is an error.

    Args:
        unit: Of the positions, such as `"mm"`. It is needed if the file states none.
        markers: Those to keep, in this order, by name or number; by default all. A dict gives a
            name and the columns of x, y and z for each.
        inputs: The columns of `u`; by default `u_0`, `u_1` and so on, if there are such. One that
            states its unit, as `servo_mm` and `p [kPa]` do, is converted to SI. A dict gives the
            unit of each column, where "" leaves its numbers as they are.
        time: The column of the times, if it is not called `t`, `time` or `timestamp`. A float is
            the time between two samples [s], and an array the times themselves.
        time_unit: Of that column, such as `"ns"`; by default what the file states, or seconds.
    """
    return recording_of(read_sheet(path), unit, markers, inputs, time, time_unit)


def read_sheet(path: str | os.PathLike[str]) -> Sheet:
    path = os.fspath(path)
    if os.path.getsize(path) > MAX_BYTES:
        raise ValueError(f"'{path}' is larger than the limit of {MAX_BYTES // 2**30} GB.")
    if not os.path.isfile(path):
        raise ValueError(f"'{path}' is not a plain file.")
    start = np.fromfile(path, np.uint8, 512).tobytes()
    is_c3d = start[1:2] == b"P" and b"\0" in start  # Text may have that P, but no zeros.
    return read_c3d(path) if is_c3d else read_text(path)


def recording_of(
    sheet: Sheet, unit: Unit, markers: Markers, inputs: Inputs, time: Time, time_unit: Unit
) -> Recording:
    """The arguments are those of `read_recording`."""
    keys = sheet.numbered_inputs() if inputs is None else _as_list(inputs)
    input_columns = [sheet.find("inputs", key) for key in keys]
    if isinstance(inputs, Mapping):
        sheet = sheet.in_units("inputs", dict(zip(input_columns, inputs.values(), strict=True)))
    time_columns = _time_column(sheet, time, len(input_columns))
    if time_unit is not None and not time_columns:
        raise sheet.error("`time_unit` is that of a column, and its times are taken from none.")
    sheet = sheet.in_units("time_unit", dict.fromkeys(time_columns, time_unit))
    marker_columns = _chosen_markers(sheet, markers, time_columns, input_columns)
    coordinates = [k for columns in marker_columns.values() for k in columns]
    factors = [_length_factor(sheet, sheet.columns[k], unit) for k in coordinates]
    t, u, values = read_series(sheet, time_columns, input_columns, coordinates)

    positions = np.zeros((len(values), len(marker_columns), 3))
    is_given = np.arange(3) < [[len(columns)] for columns in marker_columns.values()]
    positions[:, is_given] = values * factors
    positions[~np.isfinite(positions).all(axis=-1) | ~positions.any(axis=-1)] = np.nan
    if t is None:
        t = _given_times(1 / sheet.rate if time is None and sheet.rate else time, len(values))
    return Recording(t - t[0], positions, tuple(marker_columns), u if input_columns else None)


def read_series(
    sheet: Sheet, time: list[int], inputs: list[int], coordinates: list[int]
) -> tuple[np.ndarray | None, np.ndarray, np.ndarray]:
    """These columns, of which `time` has one or none. Only the coordinates keep their unit."""
    factors = [_input_factor(sheet, sheet.columns[k]) for k in inputs]
    filled = [*time, *inputs]
    numbers = sheet.read([*filled, *coordinates])
    lines, values = numbers[:, 0], numbers[:, 1:]
    values[values < _LOST] = np.nan
    t, u, xyz = np.split(values, [len(time), len(filled)], axis=1)
    # In a sparse sheet the messages of the markers are the samples, or else those of the inputs.
    telling = (xyz if coordinates else u) if sheet.is_sparse else values
    if not len(rows := np.flatnonzero(~np.isnan(telling).all(axis=1) | (not filled))):
        raise sheet.error("there are no samples.")
    if sheet.is_sparse:  # An input holds until its next message, and starts with its first.
        latest = np.where(np.isnan(u), np.isnan(u).argmin(axis=0), np.arange(len(u))[:, None])
        u[:] = np.take_along_axis(u, np.maximum.accumulate(latest), axis=0)
    for row, k in np.argwhere(~np.isfinite(values[rows, : len(filled)])):
        heading = sheet.columns[filled[k]].heading or filled[k]
        raise sheet.error(f"the cell under {heading!r} is blank, or not finite.", lines[rows[row]])
    seconds = _seconds(sheet, sheet.columns[time[0]], t[rows, 0], lines[rows]) if time else None
    return seconds, u[rows] * factors, xyz[rows]


def _seconds(sheet: Sheet, column: Column, t: np.ndarray, lines: np.ndarray) -> np.ndarray:
    steps = np.diff(t)
    if (steps < 0).any():
        row = np.argmax(steps < 0) + 1
        raise sheet.error(f"the time of sample {row} is earlier than the one before.", lines[row])
    if len(steps) and not steps.any():
        raise sheet.error(f"its time is {t[0]:g} throughout. Give `time`, the right column.")
    if column.name.lower() == "frame" and sheet.rate:
        return t / sheet.rate
    are_ticks = len(steps) and np.median(steps) >= _LONGEST_STEP and not (t % 1).any()
    if not column.unit and (are_ticks or t[0] > _LATEST_SECOND or may_be_unit(column.suffix)):
        raise sheet.error(
            f"its times, which reach {t[-1]:g}, may not be seconds. Give `time_unit`, or the "
            "command's --time-unit, as 'ns' or 's'. Or write it in the heading, as 't [ns]'."
        )
    factor = sheet.factor(column, "s")
    # A double holds a date to a quarter of a microsecond, so further digits are only rounding.
    return np.round((t - t[0]) * factor, 6) if t[0] * factor > _DATE else t * factor


def _input_factor(sheet: Sheet, column: Column) -> float:
    """From the column's unit to SI. That of `pressure_in` or of `p_min` is most likely none."""
    if not column.suffix or is_surely_unit(column.suffix):
        return sheet.factor(column, column.expected)
    if may_be_unit(column.suffix):
        cure = f"If {column.suffix!r} is its unit, put that in brackets."
        warn_user(f"In '{sheet.path}', {column.heading!r} is taken to be in SI units. {cure}")
    return 1.0


def _chosen_markers(
    sheet: Sheet, markers: Markers, time: list[int], inputs: list[int]
) -> dict[str, list[int]]:
    """For each marker, the columns of x, y and perhaps z."""
    if isinstance(markers, Mapping):
        find = lambda keys: [sheet.find("markers", key) for key in _as_list(keys)]
        chosen = {str(name): find(keys) for name, keys in markers.items()}
        if not chosen or any(len(columns) not in (2, 3) for columns in chosen.values()):
            raise ValueError(f"`markers` must give the columns of x, y and z; got {markers!r}.")
        return chosen
    if not (found := _all_markers(sheet, time, inputs)):
        raise sheet.error(
            "no columns are a marker's, as 'tip_x', 'tip_y' and 'tip_z' would be. Give them as "
            "`markers={'tip': (x, y, z)}`."
        )
    names = list(found)
    if markers is not None:
        # A marker is looked up as a column is. Vicon's subject, as in `Arm:tip`, may be left out.
        short = [name.lower().rpartition(":")[2] for name in names]
        unique = [x if short.count(x) == 1 else names[k] for k, x in enumerate(short)]
        listed = sheet._replace(columns=list(map(Column, names, unique)))
        names = [names[listed.find("markers", key, "marker")] for key in _as_list(markers)]
    if not names or len(set(names)) < len(names):
        raise ValueError(f"`markers` must name at least one marker, and none twice; got {names}.")
    flat = [name for name in names if len(found[name]) == 2]
    if flat and len(flat) < len(names):
        raise sheet.error(f"the marker {flat[0]!r} has no z. Choose the others with `markers`.")
    return {name: found[name] for name in names}


def _all_markers(sheet: Sheet, time: list[int], inputs: list[int]) -> dict[str, list[int]]:
    free = {k: x for k, x in enumerate(sheet.columns) if k not in inputs}
    if not sheet.has_headings:  # The columns after the time go in threes.
        later = [k for k in free if k > max(time, default=-1)]
        triples = [] if len(later) % 3 else np.reshape(later, (-1, 3)).tolist()
        return {f"marker_{k}": columns for k, columns in enumerate(triples)}
    # How `tabulate` starts the headings of its vectors that are no positions.
    tabulated = {"contact_f", *(f"{x.marker.lower()}_v" for x in free.values() if x.axis)}
    groups: dict[tuple[str, int], dict[str, int]] = {}
    for index, column in free.items():
        is_other = sheet.no_marker and re.search(sheet.no_marker, column.marker.lower())
        if column.axis and not is_other and column.name.lower()[:-1] not in tabulated:
            # A name that comes again is another marker.
            keys = ((column.marker.lower(), copy) for copy in itertools.count())
            key = next(key for key in keys if column.axis not in groups.get(key, ()))
            groups.setdefault(key, {})[column.axis] = index
    found = {}
    for (_, copy), axes in groups.items():
        if {"x", "y"} <= axes.keys() and "w" not in axes:  # With a w, it is a quaternion.
            name = (sheet.columns[axes["x"]].marker or "marker") + f"_{copy}" * (copy > 0)
            found[name] = [axes[axis] for axis in AXES if axis in axes]
    return found


def _as_list(given: Any) -> list:
    return [given] if isinstance(given, str) or not np.iterable(given) else list(given)


def _time_column(sheet: Sheet, time: Time, num_inputs: int) -> list[int]:
    """The column of the times or the frames, in a list. It is empty if the rows are counted."""
    if time is not None:
        return [sheet.find("time", time)] if isinstance(time, str | int | np.integer) else []
    found = sheet.named(*TIME_NAMES, *(["frame"] if sheet.rate else []))
    if found is not None or sheet.rate:
        return [] if found is None else [found]
    # Without headings, the markers take the columns in threes. One column that is left over is the
    # time, and two are a frame number and the time. Frame numbers are all whole, and times are not.
    leading = 0 if sheet.has_headings else (len(sheet.columns) - num_inputs) % 3
    columns = list(sheet.read(range(leading)).T[1:]) if leading else []
    if [np.array_equal(x, np.round(x)) for x in columns] not in ([False], [True, False]):
        raise sheet.error(
            "which column has the time is not clear, since none is called 't' or 'time'. Give "
            "`time`: its column, or the seconds between samples."
        )
    return [leading - 1]


def _given_times(time: Time, count: int) -> np.ndarray:
    t = np.asarray(checks.as_numbers("time", time), float)
    if not t.ndim:
        checks.check_positive("time", t)
        return np.arange(count) * t
    checks.check_shape("time", t, (count,), "one time per sample")
    checks.check_entries("time", t, np.diff(t, prepend=t[0]) >= 0, "times that never go back")
    return t


def _length_factor(sheet: Sheet, column: Column, unit: Unit) -> float:
    """From a coordinate's unit to metres. `unit` holds over what the file states."""
    if not (unit or column.unit):
        raise sheet.error("it does not state the unit of its positions. Give `unit`, as 'mm'.")
    factor = sheet.factor(column.in_unit(unit or None), "m")
    with contextlib.suppress(ValueError):  # An unknown unit contradicts none.
        if column.unit and sheet.factor(column, "m") != factor:
            warn_user(f"'{sheet.path}' states the unit {column.unit!r}, but is read in {unit!r}.")
    return factor
