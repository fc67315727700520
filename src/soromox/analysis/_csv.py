"""Tables in text: plain ones, and the exports of Motive, Vicon and Qualisys."""

import array
import csv
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from soromox._printing import counted
from soromox.analysis._columns import AXES, TIME_NAMES, Column, Sheet, known_unit

__all__ = ["read_csv"]

_HEAD = 200  # rows, among which the headings must be
_BLANKS = ("", "na", "n/a", "#n/a", "null", "none")
_NUMBER = re.compile(r"(?i)\s*[-+]?((\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?|nan)\s*")
_TITLE = re.compile(r'"?([A-Za-z][A-Za-z ]{0,40}?)"?[,;\t ]*')
_RATE = re.compile(r'[",;\s]*\d+([.,]\d+)?[",;\t ]*\n')
_SWAP_MARKS = str.maketrans(",.", ".,")

Row = list[str]


class _Layout(NamedTuple):
    columns: list[Column]
    first_row: int  # of the data, among the rows that are not empty
    rate: float | None = None
    has_short_rows: bool = False  # whether blanks at the end of a row may be left out


class _Text:
    """The rows of a file, or of the section of a Vicon export that has the markers."""

    def __init__(self, path: str, text: str) -> None:
        self.path, self.lines = path, text.split("\n")
        section = _vicon_section(self.lines)
        self.is_vicon, self.lines_before = section is not None, 0
        if section is not None:
            self.lines, self.lines_before = self.lines[section], section.start
        # The last rows of the head are surely data, whatever titles come before them.
        sample = list(itertools.islice(filter(str.strip, self.lines), _HEAD))[-20:]
        is_common = lambda mark: 2 * sum(mark in line for line in sample) > len(sample)
        self.delimiter = next(filter(is_common, "\t;,"), " ")
        self.has_decimal_commas = self.delimiter != "," and bool(re.search(r",(?<=\d,)\d", text))

    def rows(self) -> Iterator[tuple[int, Row]]:
        """Those that are not empty, each with the number of its line."""
        lines = map(str.strip, self.lines) if self.delimiter == " " else self.lines
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True)
        try:
            for row in reader:
                if row and (row[0].strip() or "".join(row).strip()):
                    yield self.lines_before + reader.line_num, row
        except csv.Error as error:
            raise self.error(self.lines_before + reader.line_num, f"{error}.") from None

    def error(self, line: int, message: str) -> ValueError:
        return ValueError(f"In '{self.path}', line {line}: {message}")

    def numbers(self, layout: _Layout, indices: Sequence[int]) -> np.ndarray:
        values, width = array.array("d"), len(layout.columns)
        for line, row in itertools.islice(self.rows(), layout.first_row, None):
            if len(row) != width or row[0][:1] == "#":
                if row[0].partition(" ")[0] == "#":  # a comment
                    continue
                row = self._padded(line, row, layout)
            cells = [row[k] for k in indices]
            if self.has_decimal_commas:
                # One call for the whole row is quicker than one for each cell.
                cells = "\0".join(cells).translate(_SWAP_MARKS).split("\0", len(cells) - 1)
            try:
                values.fromlist(list(map(float, cells)))
            except ValueError:
                values.fromlist([self._number(line, row[k], layout.columns[k]) for k in indices])
        return np.frombuffer(values).reshape(-1, len(indices))

    def _padded(self, line: int, row: Row, layout: _Layout) -> Row:
        width = len(layout.columns)
        if "".join(row[width:]).strip() or (len(row) < width and not layout.has_short_rows):
            hint = " Decimal commas need semicolons between the cells." if len(row) > width else ""
            cells = counted(len(row), "cell")
            raise self.error(line, f"it has {cells}, and the table has {width}.{hint}")
        return row + [""] * (width - len(row))

    def _number(self, line: int, cell: str, column: Column) -> float:
        if cell.strip().lower() in _BLANKS:
            return np.nan
        try:
            plain = cell.replace("\N{MINUS SIGN}", "-")
            return float(plain.translate(_SWAP_MARKS) if self.has_decimal_commas else plain)
        except ValueError:
            where = f" under {column.heading!r}" if column.heading else ""
            mark = "comma, as others in the file have" if self.has_decimal_commas else "point"
            fault = f"{cell[:40]!r}{where} is not a plain number with a decimal {mark}."
            raise self.error(line, fault) from None


def read_csv(path: str) -> Sheet:
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = _Text(path, file.read())
    except UnicodeDecodeError:
        raise ValueError(f"'{path}' is not text in UTF-8. Save it as 'CSV UTF-8'.") from None
    head = [[cell.strip() for cell in row] for _, row in itertools.islice(text.rows(), _HEAD)]
    keys = {row[0].lower(): row[1:] for row in head}
    try:
        if "format version" in keys:
            layout = _motive(head, keys["format version"])
        elif "marker_names" in keys:
            layout = _qualisys(head, keys)
        else:
            layout = _vicon(head) if text.is_vicon else _plain(head)
    except (LookupError, StopIteration, ValueError):
        raise ValueError(
            f"'{path}' has no table of numbers in its first {_HEAD} rows, or its header is cut."
        ) from None
    return Sheet(path, layout.columns, lambda indices: text.numbers(layout, indices), layout.rate)


def _vicon_section(lines: list[str]) -> slice | None:
    """The lines of the markers, if this is an export of Vicon.

    Each of its sections starts with a line that has only a title, and a line that has only a rate.
    """
    titles = {
        k: match[1].lower()
        for k, line in enumerate(lines)
        if not line[:1].isdigit() and (match := _TITLE.fullmatch(line))
    }
    of_markers = [k for k, title in titles.items() if title in ("trajectories", "objects")]
    starts = [k for k in of_markers if _RATE.match("\n".join(lines[k + 1 : k + 9]))]
    if not starts:
        return None
    return slice(starts[-1], min((k for k in titles if k > starts[-1]), default=None))


def _motive(head: list[Row], settings: Row) -> _Layout:
    """Rows for each column's type, name and quantity stand above one for its axis."""
    last = next(k for k, row in enumerate(head) if row[0].lower() == "frame")
    stated = dict(itertools.pairwise(cell.lower() for cell in settings))
    unit = known_unit(stated.get("length units", ""))
    above = {row[1].lower() or row[0].lower(): row for row in head[:last] if len(row) > 1}
    rows = above["type"], above["name"], head[last - 1], head[last]
    cells = [
        (kind.lower(), name, quantity.lower(), axis)
        for kind, name, quantity, axis in itertools.zip_longest(*rows, fillvalue="")
    ]
    # A rigid body also lists where its markers should be, under the names of the measured ones.
    # Those copies are left out.
    seen = {name for kind, name, _, _ in cells if kind == "marker"}
    columns = [
        Column.coordinate(name, axis.lower(), unit)
        if quantity == "position" and (kind == "marker" or name not in seen)
        else Column.of(axis)._replace(marker=None, axis=None)
        for kind, name, quantity, axis in cells
    ]
    return _Layout(columns, last + 1, has_short_rows=True)


def _qualisys(head: list[Row], keys: dict[str, Row]) -> _Layout:
    """It is always in millimetres. Its headings and its first two columns are optional."""
    first = next(k for k, row in enumerate(head) if _NUMBER.fullmatch(row[0] or "nan"))
    names = keys["marker_names"]
    if "frame" in keys:
        headings = map(Column.of, ["Frame", *keys["frame"]])
        columns = [x._replace(unit="mm") if x.axis else x for x in headings]
    else:
        columns = [Column.coordinate(x, axis, "mm") for x in names if x for axis in AXES]
        if len(_trimmed(head[first])) == len(columns) + 2:
            columns = [Column.of("Frame"), Column.of("Time"), *columns]
    return _Layout(columns, first, _rate(keys["frequency"][0]), has_short_rows=True)


def _vicon(head: list[Row]) -> _Layout:
    """The section's title and its rate, and then rows of names, axes and units."""
    rate = ".".join(_trimmed(head[1]))  # A decimal comma may have split it.
    axes = [re.sub(r"(?i)^T(?=[XYZ]$)", "", cell) for cell in head[3]]  # of an object's position
    is_rotation = lambda axis: axis.upper() in ("RX", "RY", "RZ", "RW")
    columns = _with_units(_under_names(head[2], axes), head[4])
    columns = [x._replace(marker=None, axis=None) if is_rotation(x.name) else x for x in columns]
    return _Layout(columns, 5, _rate(rate), has_short_rows=True)


def _plain(head: list[Row]) -> _Layout:
    """Titles, perhaps a row of headings with a row of units under it, and then the numbers."""
    start = next((k + 1 for k, row in enumerate(head) if _has_known_headings(row)), None)
    if start is None:
        start = next(k for k, row in enumerate(head) if _is_data(row))
        width = len(_trimmed(head[start]))
        if not start or sum(map(bool, head[start - 1])) < max(width - 1, 2):
            width = max(len(_trimmed(row)) for row in head[start:] if _is_data(row))
            return _Layout([Column("", "")] * width, start)
    # NumPy writes its headings as a comment.
    headings = _trimmed([head[start - 1][0].lstrip("# "), *head[start - 1][1:]])
    headings = headings[1:] if head[start - 1][0] == "#" else headings
    columns = list(map(Column.of, headings))
    if start > 1 and sum(heading.lower() == "x" for heading in headings) > 1:
        columns = _under_names(head[start - 2], headings)
    following = head[start] if start < len(head) else []
    has_units = any(map(known_unit, following)) or set(following) == {"-"}
    if has_units and not any(map(_NUMBER.fullmatch, following)):
        return _Layout(_with_units(columns, following), start + 1)
    return _Layout(columns, start)


def _under_names(names: Row, headings: Row) -> list[Column]:
    """A marker's name stands above the first of its axes."""
    columns, marker = [], ""
    for name, heading in itertools.zip_longest(names[: len(headings)], headings, fillvalue=""):
        marker, is_axis = name or marker, heading.lower() in AXES
        columns.append(
            Column.coordinate(marker, heading.lower(), None) if is_axis else Column.of(heading)
        )
    return columns


def _with_units(columns: list[Column], units: Row) -> list[Column]:
    units = [unit.strip("-[]()") for unit in units] + [""] * len(columns)
    pairs = zip(columns, units, strict=False)
    return [x._replace(unit=known_unit(unit) or unit or x.unit) for x, unit in pairs]


def _has_known_headings(row: Row) -> bool:
    columns = [Column.of(cell.lstrip("# ")) for cell in row if cell]
    if len(columns) < 2 or any(map(_NUMBER.fullmatch, row)):
        return False
    axes = {(column.marker, column.axis) for column in columns}
    has_marker = any((marker, "y") in axes for marker, axis in axes if axis == "x")
    return has_marker or (len(columns) > 2 and columns[0].name.lower() in TIME_NAMES)


def _is_data(row: Row) -> bool:
    numbers = sum(bool(_NUMBER.fullmatch(cell)) for cell in row)
    return len(row) > 1 and 2 * numbers > sum(map(bool, row))


def _trimmed(row: Row) -> Row:
    """Without the empty cells at its end."""
    return row[: max((k + 1 for k, cell in enumerate(row) if cell), default=0)]


def _rate(cell: str) -> float:
    return float(cell.replace(",", "."))
