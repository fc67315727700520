"""The columns of a recording, and what their headings say: a marker's axis, a time, a unit."""

import difflib
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

__all__ = ["AXES", "FRAME_NAMES", "MAX_BYTES", "TIME_NAMES", "Column", "Sheet", "known_unit"]

MAX_BYTES = 2**30
AXES = ("x", "y", "z")
TIME_NAMES = ("t", "time", "timestamp", "time_stamp", "seconds")
FRAME_NAMES = ("frame", "frames")

# The units that a heading can have in any letter case, and at its end without brackets.
_UNITS = {
    unit.lower(): unit
    for unit in "m cm mm um µm s ms us ns N mN Pa kPa MPa bar mbar psi rad deg".split()  # noqa: SIM905
}
_UNITS |= {"sec": "s", "seconds": "s", "degrees": "deg", "inch": "inch", "inches": "inch"}
_UNITS |= {
    f"{prefix}{metres}": f"{symbol}m"
    for prefix, symbol in (("", ""), ("centi", "c"), ("milli", "m"))
    for metres in ("meters", "metres")
}
_LONGEST_HEADING = 200


def known_unit(text: str) -> str | None:
    """The usual spelling of a unit that recordings often have; or None for any other text."""
    return _UNITS.get(text.strip().strip("[]()").lower())


class Column(NamedTuple):
    """`name` is the `heading` without its unit. A coordinate has a `marker` and an `axis`."""

    heading: str
    name: str
    unit: str | None = None
    marker: str | None = None
    axis: str | None = None

    @staticmethod
    def of(heading: str) -> "Column":
        """From a heading such as `tip_x`, `Tip X [mm]`, `x2` or `servo_1_mm`."""
        name = heading = heading.strip()[:_LONGEST_HEADING]
        unit = None
        if match := re.fullmatch(r"(.+?)\s*[\[(]([^\d\[(][^\[(]*)[\])]", name):
            name, unit = match[1], known_unit(match[2]) or match[2].strip()
        elif (match := re.fullmatch(r"(.+?)\s*[_ /]\s*([^\W_]+)", name)) and known_unit(match[2]):
            name, unit = match[1], known_unit(match[2])
        if match := re.fullmatch(r"(?i)([wxyz])(?:[\s_.:-]+|(?=\d))(.+)", name):
            return Column(heading, name, unit, match[2], match[1].lower())
        if match := re.fullmatch(r"(?i)(.*?)[\s_.:/-]*([wxyz])", name):
            return Column(heading, name, unit, match[1], match[2].lower())
        return Column(heading, name, unit)

    @staticmethod
    def coordinate(marker: str, axis: str, unit: str | None) -> "Column":
        return Column(f"{marker} {axis}", f"{marker} {axis}", unit, marker, axis)


class Sheet(NamedTuple):
    """A table of numbers. `read` gives some of its columns, with NaN for a blank."""

    path: str
    columns: list[Column]
    read: Callable[[Sequence[int]], Float[np.ndarray, "row column"]]
    rate: float | None = None  # [Hz], if the file states it

    def named(self, *names: str) -> int | None:
        """The first column with one of these names or headings, in any letter case if need be."""
        for fold in (str, str.lower):
            for name in names:
                for index, column in enumerate(self.columns):
                    if fold(name) in (fold(column.heading), fold(column.name)):
                        return index
        return None

    def find(self, argument: str, column: Any) -> int:
        """The index of the column that a user's `argument` gives by name, or by number from 0."""
        count = len(self.columns)
        if isinstance(column, int | np.integer) and not isinstance(column, bool):
            if not -count <= column < count:
                raise self.error(f"`{argument}` has the column {column}, but there are {count}.")
            return int(column) % count
        if not isinstance(column, str):
            raise TypeError(f"`{argument}` must give columns by name or number; got {column!r}.")
        if (index := self.named(column.strip())) is None:
            raise self.lacks("column", column, [x.heading for x in self.columns if x.heading])
        return index

    def error(self, message: str) -> ValueError:
        return ValueError(f"In '{self.path}': {message}")

    def lacks(self, kind: str, name: str, known: Sequence[str]) -> ValueError:
        close = difflib.get_close_matches(name, known, 1)
        listed = f"There are: {', '.join(map(repr, known[:30]))}." if known else "None has a name."
        return self.error(
            f"there is no {kind} {name!r}. " + (f"Did you mean {close[0]!r}?" if close else listed)
        )
