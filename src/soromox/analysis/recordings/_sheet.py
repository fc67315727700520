"""The columns of a recording, and what their headings say: a marker's axis, a time, a unit."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from soromox._base.printing import nearest
from soromox._base.units import heading_factor, is_surely_unit

__all__ = ["AXES", "TIME_NAMES", "Column", "ColumnKey", "Sheet"]

AXES = ("x", "y", "z")
TIME_NAMES = ("%time", "__time", "t", "time", "timestamp", "time_stamp", "seconds")
_LONGEST_HEADING = 200

ColumnKey = str | int


class Column(NamedTuple):
    """`name` is the `heading` without its unit. A coordinate has a `marker` and an `axis`."""

    heading: str
    name: str
    unit: str | None = None
    marker: str = ""
    axis: str | None = None
    suffix: str = ""  # a last word that is no axis or number, and so may be a unit
    expected: str | None = None  # the SI unit of the robot's input that it holds

    @staticmethod
    def of(heading: str) -> "Column":
        """From a heading such as `tip_x`, `Tip X [mm]`, `x2` or `servo_1_mm`."""
        name = heading = heading.strip()[:_LONGEST_HEADING]
        unit, suffix = None, ""
        if match := re.fullmatch(r"(.+?)\s*[\[(]((?:1/)?[^\d\[(][^\[(]*)[\])]", name):
            name, unit = match[1], match[2].strip(" -") or None
        elif match := re.fullmatch(r"(?i)(.+?)\s*[_ /]\s*(?![wxyz]$|\d)([^\s_]+)", name):
            suffix = match[2]
            if is_surely_unit(suffix) or is_surely_unit(suffix, "s"):
                name, unit = match[1], suffix
        if match := re.fullmatch(r"(?i)([wxyz])(?:[\s_.:-]+|(?=\d))(.+)", name):
            return Column(heading, name, unit, match[2], match[1].lower(), suffix)
        # The scalar of a quaternion is called w, or q0.
        if match := re.fullmatch(r"(?i)(.*?)[\s_.:/-]*([wxyz]|(?<=q)_?0)", name):
            axis = "w" if match[2].endswith("0") else match[2].lower()
            return Column(heading, name, unit, match[1], axis, suffix)
        return Column(heading, name, unit, suffix=suffix)

    @staticmethod
    def coordinate(marker: str, axis: str, unit: str | None) -> "Column":
        return Column(f"{marker} {axis}", f"{marker} {axis}", unit, marker, axis)

    def in_unit(self, unit: str | None) -> "Column":
        """With a unit that is known from elsewhere than its heading."""
        return self if unit is None else self._replace(unit=unit, suffix="")


class Sheet(NamedTuple):
    """A table of numbers, of which only the columns in use are converted.

    `read` takes their indices. It gives each row's line and then its values, with NaN for a blank.
    """

    path: str
    columns: list[Column]
    read: Callable[[Sequence[int]], np.ndarray]
    rate: float | None = None  # [Hz], if the file states it
    is_sparse: bool = False  # whether a row fills only the columns of one message
    no_marker: str | None = None  # a pattern for the names of vectors that are no positions

    @property
    def has_headings(self) -> bool:
        return any(column.heading for column in self.columns)

    def named(self, *names: str) -> int | None:
        """The first column with one of these names or headings, in any letter case if need be."""
        for fold in (str, str.lower):
            for name in names:
                for index, column in enumerate(self.columns):
                    if fold(name) in (fold(column.heading), fold(column.name)):
                        return index
        return None

    def find(self, argument: str, column: object, kind: str = "column") -> int:
        """The index of the column that a user's `argument` gives by name, or by number from 0."""
        count = len(self.columns)
        if isinstance(column, int | np.integer) and not isinstance(column, bool):
            if not -count <= column < count:
                raise self.error(f"`{argument}` has the {kind} {column}, but there are {count}.")
            return int(column) % count
        if not isinstance(column, str):
            raise TypeError(f"`{argument}` must give {kind}s by name or number; got {column!r}.")
        if (index := self.named(column.strip())) is None:
            raise self.lacks(kind, column, [x.heading for x in self.columns if x.heading])
        return index

    def numbered_inputs(self) -> list[int]:
        """The columns `u_0`, `u_1` and so on, also as `u0`, `u 0` or `u[0]`, or from 1."""
        matches = (re.fullmatch(r"(?i)u[_ \[]?(\d{1,9})\]?", x.name) for x in self.columns)
        found = sorted((int(match[1]), k) for k, match in enumerate(matches) if match)
        given = [number for number, _ in found]
        if given not in (list(range(len(found))), list(range(1, len(found) + 1))):
            raise self.error(f"its inputs have the numbers {given[:30]}. Mend them, or name them.")
        return [k for _, k in found]

    def in_units(self, argument: str, units: Mapping[int, str | None]) -> "Sheet":
        """With the units that a user's `argument` gives to some columns. None changes nothing."""
        if not all(isinstance(unit, str | None) for unit in units.values()):
            raise TypeError(f"`{argument}` must give units as text; got {[*units.values()]}.")
        return self._replace(columns=[x.in_unit(units.get(k)) for k, x in enumerate(self.columns)])

    def factor(self, column: Column, expected: str | None) -> float:
        """From the column's unit to SI. For `expected`, see `heading_factor`."""
        try:
            return heading_factor(column.unit, expected) if column.unit else 1.0
        except ValueError as error:
            raise self.error(f"in the column {column.heading!r}, the unit {error}") from None

    def error(self, message: str, line: float = 0) -> ValueError:
        return ValueError(f"In '{self.path}'{f', line {line:.0f}' if line else ''}: {message}")

    def lacks(self, kind: str, name: str, known: Sequence[str]) -> ValueError:
        hint = nearest(name, known) if known else "None has a name."
        return self.error(f"there is no {kind} {name!r}. {hint}")
