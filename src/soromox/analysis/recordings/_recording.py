"""Motion capture from files: the times, the markers in metres, and the inputs."""

import contextlib
import dataclasses
import os
import warnings
from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import ArrayLike, Float

from soromox import _checks
from soromox._printing import counted
from soromox.analysis.recordings._c3d import is_c3d, read_c3d
from soromox.analysis.recordings._layouts import read_text
from soromox.analysis.recordings._markers import MarkerKeys, as_list, chosen_markers
from soromox.analysis.recordings._series import numbered_inputs, read_series
from soromox.analysis.recordings._sheet import TIME_NAMES, ColumnKey, Sheet

__all__ = ["Recording", "read_recording", "read_sheet", "recording_of"]

MAX_BYTES = 2**30

Inputs = Sequence[ColumnKey] | Mapping[ColumnKey, str | None] | None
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
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"`path` must be a str or a Path; got {type(path).__name__}.")
    path = os.fspath(path)
    if os.path.getsize(path) > MAX_BYTES:
        raise ValueError(f"'{path}' is larger than the limit of {MAX_BYTES // 2**30} GB.")
    if not os.path.isfile(path):
        raise ValueError(f"'{path}' is not a plain file.")
    return read_c3d(path) if is_c3d(path) else read_text(path)


def recording_of(
    sheet: Sheet,
    unit: str | None,
    markers: MarkerKeys,
    inputs: Inputs,
    time: Time,
    time_unit: str | None,
) -> Recording:
    """The arguments are those of `read_recording`."""
    keys = numbered_inputs(sheet) if inputs is None else as_list(inputs)
    input_columns = [sheet.find("inputs", key) for key in keys]
    if isinstance(inputs, Mapping):
        sheet = sheet.in_units("inputs", dict(zip(input_columns, inputs.values(), strict=True)))
    time_columns = _time_column(sheet, time, len(input_columns))
    if time_unit is not None and not time_columns:
        raise sheet.error("`time_unit` is that of a column, and its times are taken from none.")
    sheet = sheet.in_units("time_unit", dict.fromkeys(time_columns, time_unit))
    marker_columns = chosen_markers(sheet, markers, time_columns, input_columns)
    coordinates = [k for columns in marker_columns.values() for k in columns]
    factors = _factors_to_metres(sheet, coordinates, unit)
    t, u, values = read_series(sheet, time_columns, input_columns, coordinates)

    positions = np.zeros((len(values), len(marker_columns), 3))
    is_given = np.arange(3) < [[len(columns)] for columns in marker_columns.values()]
    positions[:, is_given] = values * factors
    positions[~np.isfinite(positions).all(axis=-1) | ~positions.any(axis=-1)] = np.nan
    if t is None:
        t = _given_times(1 / sheet.rate if time is None and sheet.rate else time, len(values))
    return Recording(t - t[0], positions, tuple(marker_columns), u if input_columns else None)


def _time_column(sheet: Sheet, time: Time, num_inputs: int) -> list[int]:
    """The column of the times or the frames, in a list. It is empty if the rows are counted."""
    if time is not None:
        return [sheet.find("time", time)] if isinstance(time, str | int | np.integer) else []
    has_rate = sheet.rate is not None and sheet.rate > 0
    found = sheet.named(*TIME_NAMES, *["frame", "frames"] * has_rate)
    if found is not None or has_rate:
        return [] if found is None else [found]
    # Without headings, the markers take the columns in threes. One column that is left over is the
    # time, and two are a frame number and the time. Frame numbers are all whole, and times are not.
    leading = 0 if sheet.has_headings else (len(sheet.columns) - num_inputs) % 3
    columns = list(sheet.read(range(leading)).values.T) if leading else []
    if [np.array_equal(x, np.round(x)) for x in columns] not in ([False], [True, False]):
        raise sheet.error(
            "which column has the time is not clear, since none is called 't' or 'time'. Give "
            "`time`: its column, or the seconds between samples."
        )
    return [leading - 1]


def _given_times(time: Time, count: int) -> np.ndarray:
    t = np.asarray(_checks.as_numbers("time", time), float)
    if not t.ndim:
        _checks.check_positive("time", t)
        return np.arange(count) * t
    _checks.check_shape("time", t, (count,), "one time per sample")
    _checks.check_entries("time", t, np.diff(t, prepend=t[0]) >= 0, "times that never go back")
    return t


def _factors_to_metres(sheet: Sheet, indices: list[int], unit: str | None) -> list[float]:
    columns = [sheet.columns[k] for k in indices]
    if not unit:
        if not all(column.unit for column in columns):
            raise sheet.error("it does not state the unit of its positions. Give `unit`, as 'mm'.")
        return [sheet.factor(column, "m") for column in columns]
    _checks.check_type("unit", unit, str)
    factor = sheet.factor(columns[0].in_unit(unit), "m")
    for column in {x.unit: x for x in columns if x.unit}.values():
        with contextlib.suppress(ValueError):
            if sheet.factor(column, "m") == factor:
                continue
        message = (
            f"'{sheet.path}' states the unit {column.unit!r}, but is read in `unit`, {unit!r}."
        )
        warnings.warn(message, UserWarning, stacklevel=4)
    return [factor] * len(columns)
