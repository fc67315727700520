"""Motion capture from files: the times, the markers in metres, and the inputs."""

import dataclasses
import itertools
import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Float

from soromox import _checks
from soromox._printing import counted
from soromox._units import factor_to_si
from soromox.analysis._c3d import is_c3d, read_c3d
from soromox.analysis._columns import AXES, FRAME_NAMES, MAX_BYTES, TIME_NAMES, Sheet, known_unit
from soromox.analysis._csv import read_csv

__all__ = ["Recording", "in_si", "numbered_inputs", "read_recording", "read_sheet", "recording_of"]

ColumnKey = str | int
Markers = Sequence[ColumnKey] | Mapping[str, Sequence[ColumnKey]] | None
Inputs = Sequence[ColumnKey] | None
Time = ColumnKey | float | ArrayLike | None
MarkerColumns = dict[str, list[int]]  # For each marker, those of x, y and perhaps z.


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
    inputs: Sequence[ColumnKey] | None = None,
    time: ColumnKey | float | ArrayLike | None = None,
) -> Recording:
    """Read C3D, a plain table, or an export of OptiTrack Motive, Vicon or Qualisys.

    A column is given by its heading in any letter case, or by its number from 0.

    Args:
        unit: Of the positions, such as `"mm"`. It is needed if the file states none.
        markers: Those to keep, in this order, by name or number; by default all. A dict gives a
            name and the columns of x, y and z for each.
        inputs: The columns of `u`; by default `u_0`, `u_1` and so on, if there are such. One that
            states its unit, as `servo_mm` and `p [kPa]` do, is converted to SI.
        time: The column of the times, if it is not called `t`, `time` or `timestamp`. A float is
            the time between two samples [s], and an array the times themselves.
    """
    return recording_of(read_sheet(path), unit, markers, inputs, time)


def read_sheet(path: str | os.PathLike[str]) -> Sheet:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"`path` must be a str or a Path; got {type(path).__name__}.")
    path = os.fspath(path)
    if os.path.getsize(path) > MAX_BYTES:
        raise ValueError(f"'{path}' is larger than the limit of {MAX_BYTES // 2**30} GB.")
    if not os.path.isfile(path):
        raise ValueError(f"'{path}' is not a plain file.")
    return read_c3d(path) if is_c3d(path) else read_csv(path)


def recording_of(
    sheet: Sheet, unit: str | None, markers: Markers, inputs: Inputs, time: Time
) -> Recording:
    """The arguments are those of `read_recording`."""
    if inputs is None:
        input_columns = numbered_inputs(sheet)
    else:
        input_columns = [sheet.find("inputs", column) for column in _as_list(inputs)]
    time_columns, is_guess = _time_column(sheet, time, input_columns)
    marker_columns = _chosen_markers(sheet, markers, time_columns, input_columns)
    coordinates = [k for columns in marker_columns.values() for k in columns]
    factors = _factors_to_metres(sheet, coordinates, unit)

    # A guess is checked against the first column, so that one is read too.
    wanted = sorted({*([0] if is_guess else []), *coordinates, *input_columns, *time_columns})
    table = sheet.read(wanted)
    if not len(table):
        raise sheet.error("there are no samples.")
    values = lambda columns: table[:, np.searchsorted(wanted, columns)]
    if is_guess:
        _check_guess(sheet, table[:, 0], has_frames=time_columns != [0])

    positions = np.zeros((len(table), len(marker_columns), 3))
    for k, columns in enumerate(marker_columns.values()):
        positions[:, k, : len(columns)] = values(columns) * [factors[c] for c in columns]
    is_gap = ~np.isfinite(positions).all(axis=-1) | ~positions.any(axis=-1)
    positions[is_gap] = np.nan
    u = in_si(sheet, input_columns, values(input_columns)) if input_columns else None
    t = _times(sheet, time, time_columns, values(time_columns))
    return Recording(t - t[0], positions, tuple(marker_columns), u)


def numbered_inputs(sheet: Sheet) -> list[int]:
    """The columns `u_0`, `u_1` and so on, also as `u0`, `u 0` or `u[0]`, or from 1."""
    named = lambda k: sheet.named(f"u_{k}", f"u{k}", f"u {k}", f"u[{k}]")
    first = 1 if named(0) is None else 0
    columns: list[int] = []
    while (column := named(first + len(columns))) is not None:
        columns.append(column)
    return columns


def in_si(sheet: Sheet, columns: list[int], values: np.ndarray) -> np.ndarray:
    """The values of these columns. One in a unit that is not a usual one stays as it is."""
    units = (known_unit(sheet.columns[k].unit or "") for k in columns)
    return values * [factor_to_si(unit) if unit else 1.0 for unit in units]


def _as_list(given: Any) -> list:
    return [given] if isinstance(given, str) or not np.iterable(given) else list(given)


def _time_column(sheet: Sheet, time: Any, inputs: list[int]) -> tuple[list[int], bool]:
    """The column of the times or the frames, in a list of one or none; and if it is a guess."""
    if isinstance(time, str | int | np.integer):
        return [sheet.find("time", time)], False
    if time is not None:
        return [], False
    names = TIME_NAMES if sheet.rate is None else TIME_NAMES + FRAME_NAMES
    if (found := sheet.named(*names)) is not None:
        return [found], False
    if sheet.rate is not None:
        return [], False
    # Without headings, the markers take the columns in threes. One column that is left over is the
    # time, and two are a frame number and the time.
    leading = (len(sheet.columns) - len(inputs)) % 3
    if leading and not any(column.heading for column in sheet.columns):
        return [leading - 1], True
    raise sheet.error(
        "no column is called 't' or 'time'. Give `time`: its column, or the seconds per sample."
    )


def _check_guess(sheet: Sheet, first_column: np.ndarray, has_frames: bool) -> None:
    """Frame numbers are all whole, and times are not."""
    if (first_column % 1 == 0).all() != has_frames:
        raise sheet.error(
            "it has no headings, and which column has the time is not clear. Give `time`: the "
            "number of its column, or the seconds between samples."
        )


def _times(sheet: Sheet, time: Any, columns: list[int], values: np.ndarray) -> np.ndarray:
    if sheet.rate is not None and not sheet.rate > 0 and time is None:
        raise sheet.error(f"its rate is {sheet.rate} Hz. Give `time`, the seconds between samples.")
    if columns:
        column, t = sheet.columns[columns[0]], values[:, 0]
        if column.name.lower() in FRAME_NAMES and sheet.rate:
            t = t / sheet.rate
        elif column.unit:
            t = (t - t[0]) * _factor(sheet, column.unit, "s")
    elif time is None and sheet.rate:
        t = np.arange(len(values)) / sheet.rate
    elif np.ndim(time):
        t = np.asarray(_checks.as_numbers("time", time), float)
        _checks.check_shape("time", t, (len(values),), "one time per sample")
    else:
        _checks.check_positive("time", _checks.as_numbers("time", time))
        t = np.arange(len(values)) * float(time)
    goes_back = np.append(False, t[1:] < t[:-1])
    if len(wrong := np.flatnonzero(~np.isfinite(t) | goes_back)):
        raise sheet.error(
            f"the time of sample {wrong[0]} is blank, or earlier than the one before."
        )
    return t


def _chosen_markers(
    sheet: Sheet, markers: Any, time: list[int], inputs: list[int]
) -> MarkerColumns:
    if isinstance(markers, Mapping):
        chosen = {
            str(name): [sheet.find("markers", column) for column in _as_list(columns)]
            for name, columns in markers.items()
        }
        if not chosen or any(len(columns) not in (2, 3) for columns in chosen.values()):
            raise ValueError(f"`markers` must give the columns of x, y and z; got {markers!r}.")
        return chosen
    has_headings = any(column.heading for column in sheet.columns)
    found = _headed_markers(sheet, inputs) if has_headings else _bare_markers(sheet, time, inputs)
    if not found:
        raise sheet.error(
            "no columns are a marker's, as 'tip_x', 'tip_y' and 'tip_z' would be. Give them as "
            "`markers={'tip': (x, y, z)}`."
        )
    names = (
        list(found)
        if markers is None
        else [_marker_name(sheet, list(found), x) for x in _as_list(markers)]
    )
    if not names or len(set(names)) < len(names):
        raise ValueError(f"`markers` must name at least one marker, and none twice; got {names}.")
    flat = [name for name in names if len(found[name]) == 2]
    if flat and len(flat) < len(names):
        raise sheet.error(f"the marker {flat[0]!r} has no z. Choose the others with `markers`.")
    return {name: found[name] for name in names}


def _headed_markers(sheet: Sheet, inputs: list[int]) -> MarkerColumns:
    groups: dict[tuple[str, int], dict[str, int]] = {}
    for index, column in enumerate(sheet.columns):
        if column.marker is not None and column.axis is not None and index not in inputs:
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


def _bare_markers(sheet: Sheet, time: list[int], inputs: list[int]) -> MarkerColumns:
    """Without headings, the columns after the time go in threes."""
    free = [k for k in range(max(time, default=-1) + 1, len(sheet.columns)) if k not in inputs]
    triples = [] if len(free) % 3 else np.reshape(free, (-1, 3)).tolist()
    return {f"marker_{k}": columns for k, columns in enumerate(triples)}


def _marker_name(sheet: Sheet, names: list[str], given: Any) -> str:
    """Of the marker that a user means. Vicon's subject, as in `Arm:tip`, may be left out."""
    if isinstance(given, int | np.integer) and -len(names) <= given < len(names):
        return names[given]
    for spelled in (str, str.lower, lambda name: name.lower().rpartition(":")[2]):
        matches = [name for name in names if spelled(name) in (given, str(given).lower())]
        if len(matches) == 1:
            return matches[0]
    raise sheet.lacks("single marker", str(given), names)


def _factors_to_metres(sheet: Sheet, columns: list[int], unit: Any) -> dict[int, float]:
    stated = {k: sheet.columns[k].unit for k in columns}
    if unit is None:
        if None in stated.values():
            raise sheet.error("it does not state the unit of its positions. Give `unit`, as 'mm'.")
        return {k: _factor(sheet, str(text), "m") for k, text in stated.items()}
    _checks.check_type("unit", unit, str)
    factor = _factor(sheet, unit, "m")
    for text in set(stated.values()) - {None, known_unit(unit), unit}:
        message = f"'{sheet.path}' states the unit {text!r}, but is read in `unit`, {unit!r}."
        warnings.warn(message, UserWarning, stacklevel=4)
    return dict.fromkeys(columns, factor)


def _factor(sheet: Sheet, unit: str, expected: str) -> float:
    try:
        return factor_to_si(known_unit(unit) or unit, expected)
    except ValueError as error:
        raise sheet.error(f"the unit {error}") from None
