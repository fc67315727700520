"""The times and the inputs of a sheet, in SI units."""

import re
import warnings
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from soromox._units import is_surely_unit, may_be_unit
from soromox.analysis.recordings._sheet import Column, Sheet

__all__ = ["Series", "numbered_inputs", "read_series"]

_DATE = 1e8  # [s]. A later time is a date, since no experiment has run for three years.
_LATEST_SECOND = 1e11  # This is a date in the year 5138, and in milliseconds one in 1973.
_LONGEST_STEP = 1000  # Whole numbers that rise by as much are the ticks of a finer clock.
_LOST = -3e28  # NDI's trackers write -3.697314E28 for a number that they lack.


class Series(NamedTuple):
    """`t` [s] is None without a column for it. Dates count from the first."""

    t: Float[np.ndarray, " sample"] | None
    u: Float[np.ndarray, "sample channel"]
    coordinates: Float[np.ndarray, "sample coordinate"]  # as they stand in the file


def read_series(sheet: Sheet, time: list[int], inputs: list[int], coordinates: list[int]) -> Series:
    """The lists hold indices of columns, and `time` has one or none."""
    factors = [_input_factor(sheet, sheet.columns[k]) for k in inputs]
    filled, count = [*time, *inputs], len(time) + len(inputs)
    values, lines = sheet.read([*filled, *coordinates])
    values[values < _LOST] = np.nan
    is_blank = np.isnan(values)
    if sheet.is_sparse:  # The messages of the markers are the samples, or else those of the inputs.
        is_blank = is_blank[:, count if coordinates else len(time) :]
        for column in values.T[len(time) : count]:
            _hold(column)
    if filled and (is_empty := is_blank.all(axis=1)).any():
        values, lines = values[~is_empty], lines[~is_empty]
    if not len(values):
        raise sheet.error("there are no samples.")
    if len(blanks := np.argwhere(~np.isfinite(values[:, :count]))):
        row, k = blanks[0]
        heading = sheet.columns[filled[k]].heading or filled[k]
        raise sheet.error(f"the cell under {heading!r} is blank, or not finite.", lines[row])
    t = _seconds(sheet, sheet.columns[time[0]], values[:, 0], lines) if time else None
    return Series(t, values[:, len(time) : count] * factors, values[:, count:])


def _hold(column: np.ndarray) -> None:
    """Fill each blank with the last number before it, or with the first if there is none."""
    if len(given := np.flatnonzero(~np.isnan(column))):
        last = np.searchsorted(given, np.arange(len(column)), "right") - 1
        column[:] = column[given[np.maximum(last, 0)]]


def _seconds(sheet: Sheet, column: Column, t: np.ndarray, lines: np.ndarray) -> np.ndarray:
    steps = np.diff(t)
    if (steps < 0).any():
        row = np.argmax(steps < 0) + 1
        raise sheet.error(f"the time of sample {row} is earlier than the one before.", lines[row])
    if len(steps) and not steps.any():
        raise sheet.error(f"its time is {t[0]:g} throughout. Give `time`, the right column.")
    if column.name.lower() in ("frame", "frames") and sheet.rate:
        return t / sheet.rate
    are_ticks = len(steps) and np.median(steps) >= _LONGEST_STEP and not (t % 1).any()
    if not column.unit and (are_ticks or t[0] > _LATEST_SECOND or may_be_unit(column.suffix)):
        raise sheet.error(
            f"its times, which reach {t[-1]:g}, may not be seconds. Give `time_unit`, as "
            "'ns' or 's', or write that in the heading, as 't [ns]'."
        )
    factor = sheet.factor(column, "s")
    # A double holds a date to a quarter of a microsecond, so further digits are only rounding.
    return np.round((t - t[0]) * factor, 6) if t[0] * factor > _DATE else t * factor


def _input_factor(sheet: Sheet, column: Column) -> float:
    """From the column's unit to SI. That of `pressure_in` or of `p_min` is most likely none."""
    if column.suffix and not is_surely_unit(column.suffix):
        if may_be_unit(column.suffix):
            message = f"In '{sheet.path}', {column.heading!r} is taken to be in SI units."
            cure = f"If {column.suffix!r} is its unit, put that in brackets."
            warnings.warn(f"{message} {cure}", UserWarning, stacklevel=6)
        return 1.0
    return sheet.factor(column, column.expected)


def numbered_inputs(sheet: Sheet) -> list[int]:
    """The columns `u_0`, `u_1` and so on, also as `u0`, `u 0` or `u[0]`, or from 1."""
    matches = (re.fullmatch(r"(?i)u[_ \[]?(\d{1,9})\]?", x.name) for x in sheet.columns)
    found = sorted((int(match[1]), k) for k, match in enumerate(matches) if match)
    numbers = [number for number, _ in found]
    if numbers not in (list(range(len(found))), list(range(1, len(found) + 1))):
        raise sheet.error(f"its inputs have the numbers {numbers[:30]}. Mend them, or name them.")
    return [k for _, k in found]
