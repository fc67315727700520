"""Tables in text, which `csv.reader` splits into cells. A maker's layout is known by its header."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import compress, islice, pairwise, zip_longest
from pathlib import Path

import numpy as np

from soromox.analysis.recordings._sheet import AXES, TIME_NAMES, Column, Sheet

__all__ = ["read_text"]

_HEAD_ROWS = 200  # The headings must be among as many rows that are not empty.
_BLANKS = ("", "na", "n/a", "#n/a", "null", "none")
_NUMBER = re.compile(r"(?i)[-+\u2212]?((\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?|nan)")
_HAS_NUMBERS = re.compile(r"(?!#)(?=.*\d).*[\t;, ]")  # a digit and two cells, and no comment

Row = list[str]


def read_text(path: str) -> Sheet:
    try:
        table = _Table(path, [x.strip(" ") for x in Path(path).read_text("utf-8-sig").split("\n")])
        cells = {cell.lower() for row in table.head for cell in row}
        return next((read for read, signs in _MAKERS.items() if signs & cells), _plain)(table)
    except UnicodeDecodeError:
        raise ValueError(f"'{path}' is not text in UTF-8. Save it as 'CSV UTF-8'.") from None
    except (LookupError, StopIteration):
        raise ValueError(f"'{path}' has no table of numbers, or lacks its headings.") from None


class _Table:
    """The `lines` from `start` on. `head` holds the first rows that are not empty."""

    def __init__(self, path: str, lines: list[str], start: int = 0) -> None:
        # Titles need not look like the table, so a late row of numbers gives the delimiter.
        first_lines = list(islice(filter(str.strip, lines), _HEAD_ROWS))
        sample = ([x for x in first_lines if _HAS_NUMBERS.match(x)] or first_lines)[-1]
        self.path, self.lines = path, lines
        # The manual states this order. `csv.Sniffer` would take a delimiter from a quoted note.
        self.delimiter = next((x for x in "\t;," if x in re.sub('"[^"]*"', "", sample)), " ")
        head = dict(islice(((line, row) for line, row, _ in self.rows(start) if row), _HEAD_ROWS))
        self.head, self._lines_before = list(head.values()), [start, *head]

    def rows(self, start: int = 0) -> Iterator[tuple[int, Row, int]]:
        """Each row's line, its cells up to the last that is filled, and how many it has in all."""
        reader = csv.reader(self.lines[start:], delimiter=self.delimiter, skipinitialspace=True)
        try:
            for row in reader:
                cells = list(map(str.strip, row))
                while cells and not cells[-1]:
                    cells.pop()
                yield start + reader.line_num, cells, len(row)
        except csv.Error as error:
            raise ValueError(f"In '{self.path}', line {start + reader.line_num}: {error}") from None

    def sheet(self, columns: list[Column], first: int, has_short_rows: bool = True) -> Sheet:
        """Row `first` of the head is the first sample, or holds the units and precedes that."""
        row = self.head[first] if first < len(self.head) else ["#"]
        is_text = not any(map(_NUMBER.match, row)) and any(x.lower() not in _BLANKS for x in row)
        units = row if is_text and not row[0].startswith("#") else []
        start = self._lines_before[first + bool(units)]
        numbers = lambda indices: self._numbers(sheet, indices, start, has_short_rows)
        read = lambda indices: np.fromiter(numbers(indices), float).reshape(-1, 1 + len(indices))
        stated = {k: unit.strip("-[]()") or None for k, unit in enumerate(units)}
        sheet: Sheet = Sheet(self.path, columns, read).in_units("units", stated)
        return sheet

    def _numbers(self, sheet: Sheet, indices: Sequence[int], start: int, short: bool) -> Iterator:
        """Those of `Sheet.read`, one by one. With `short`, a row may leave out its last blanks."""
        has_commas = any(map(re.compile(r",(?<=\d,)\d").search, self.lines[start:]))
        mark = "," if has_commas and self.delimiter != "," else "."
        width = len(sheet.columns)
        # In a table of nothing but markers, a whole row of blanks is a sample that saw none.
        only_markers = all(x.axis for x in sheet.columns) if sheet.has_headings else not width % 3
        for line, row, length in self.rows(start):
            is_comment = row and row[0][:2] in ("#", "# ")
            if is_comment or not (row or (only_markers and length >= width)):
                continue
            if len(row) > width or (length < width and not short):
                hint = " Decimal commas need semicolons between the cells." * (length > width)
                raise sheet.error(f"it has {length} cells, and not {width}.{hint}", line)
            yield line
            for k in indices:
                try:
                    yield _number(row[k], mark) if k < len(row) else np.nan
                except ValueError:
                    cell = f"{row[k][:40]!r} under {sheet.columns[k].heading or k!r}"
                    fault = f"{cell} is not a plain number with the decimal mark {mark!r}."
                    raise sheet.error(fault, line) from None


def _motive(table: _Table) -> Sheet:
    """Its settings; rows of each column's type and name; and last those of quantity and axis."""
    keys = {row[0].lower(): k for k, row in enumerate(table.head)}
    header = [x for x in table.head[keys["format version"] : keys["frame"] + 1] if len(x) > 2]
    settings, kinds, names, quantities, axes = (header[k] for k in (0, 1, 2, -2, -1))
    unit = dict(pairwise(map(str.lower, settings))).get("length units")
    cells = list(zip_longest(map(str.lower, kinds), names, quantities, axes, fillvalue=""))
    # A rigid body also lists where its markers should be, under the names of the measured ones.
    # Those copies are left out.
    seen = {name for kind, name, _, _ in cells if kind == "marker"}
    columns = [
        Column.coordinate(name, axis.lower(), unit)
        if quantity.lower() == "position" and (kind == "marker" or name not in seen)
        else Column.of(axis)._replace(axis=None)
        for kind, name, quantity, axis in cells
    ]
    return table.sheet(columns, keys["frame"] + 1)


def _qualisys(table: _Table) -> Sheet:
    """Rows of a key and its values. The headings, and the frame and the time, are optional."""
    keys = {row[0].lower(): row[1:] for row in table.head}
    ends_header = re.compile(r"(?i)^(marker_names|body_names|trajectory_types|event)$| X$").search
    first = 1 + max(k for k, row in enumerate(table.head) if any(map(ends_header, row)))
    if any(cell.upper().endswith(" X") for cell in table.head[first - 1]):
        # Of the headings of a rigid body, only the first has its name.
        words = [heading.rpartition(" ") for heading in table.head[first - 1]]
        columns = _under_names(table, [x[0] for x in words], [x[2] for x in words], "mm")
    else:
        columns = [Column.coordinate(x, a, "mm") for x in keys["marker_names"] for a in AXES]
        if len(table.head[first]) % 3 == 2:
            columns = [Column.of("Frame"), Column.of("Time"), *columns]
    sheet = table.sheet(columns, first)._replace(rate=_rate(keys["frequency"]))
    stated = "".join(keys.get("no_of_frames", ()))
    if all(x.axis for x in columns) and stated.isdigit() and len(sheet.read([])) > int(stated):
        # Its rows are counted to give the times, so a blank one would delay all that follow.
        raise sheet.error(f"it has more rows than NO_OF_FRAMES, {stated}. Remove the blank ones.")
    return sheet


def _vicon(table: _Table) -> Sheet:
    """Sections, each with a title, a rate, and rows of names, axes and units."""
    cells = ((line - 1, row[0].lower()) for line, row, _ in table.rows() if len(row) == 1)
    starts = {a: k for (k, a), (_, b) in pairwise(cells) if a[0].isalpha() and _rate([b])}
    start = next((starts[x] for x in ("trajectories", "objects", "segments") if x in starts), None)
    if start is None:
        return _plain(table)
    stop = min((k for k in starts.values() if k > start), default=None)
    section = _Table(table.path, table.lines[:stop], start)
    axes = [re.sub(r"(?i)^T(?=[XYZ]$)", "", heading) for heading in section.head[3]]
    sheet = section.sheet(_under_names(table, section.head[2], axes), 4)
    return sheet._replace(rate=_rate(section.head[1]))


def _ndi(table: _Table) -> Sheet:
    """The columns of each tool follow those of the last. T is its position, and R its rotation."""
    sheet = _plain(table)
    columns = [x.in_unit(x.unit or "mm") if x.marker in ("T", "t") else x for x in sheet.columns]
    return sheet._replace(columns=columns, no_marker="^r$")


def _ros(table: _Table) -> Sheet:
    """`rostopic echo -p` counts nanoseconds. PlotJuggler counts seconds, with one topic a row."""
    vectors = "(linear|angular|velocity|acceleration|force|torque|magnetic_field)$"
    sheet = _plain(table)._replace(no_marker=vectors)
    if sheet.named("__time") is not None:
        return sheet._replace(is_sparse=True)
    is_time = lambda column: column.name.lower().endswith(("%time", "stamp"))
    return sheet._replace(columns=[x.in_unit("ns") if is_time(x) else x for x in sheet.columns])


def _plain(table: _Table) -> Sheet:
    """Titles, perhaps a row of headings with a row of units under it, and then the numbers."""
    head = table.head
    start = next((k + 1 for k, row in enumerate(head) if _has_known_headings(row)), None)
    if start is None:
        start = next(k for k, row in enumerate(head) if _is_data(row))
        if not start or sum(map(bool, head[start - 1])) < max(len(head[start]) - 1, 2):
            width = max(len(row) for row in head[start:] if _is_data(row))
            return table.sheet([Column("", "")] * width, start, has_short_rows=False)
    # NumPy writes its headings as a comment.
    first, *others = head[start - 1]
    headings = others if first == "#" else [first.lstrip("# "), *others]
    names = head[start - 2] if start > 1 and table.delimiter != " " else []
    has_names = sum(x.lower() == "x" for x in compress(headings, names)) > 1
    columns = _under_names(table, names, headings) if has_names else map(Column.of, headings)
    return table.sheet(list(columns), start, has_short_rows=False)


_MAKERS = {
    _motive: {"format version"},
    _qualisys: {"marker_names", "body_names"},
    _vicon: {"sub frame"},
    _ndi: {"tools"},
    _ros: {"%time", "__time"},
}


def _under_names(table: _Table, names: Row, headings: Row, unit: str | None = None) -> list[Column]:
    """A marker's name stands above its first column. Headings such as RX are no position."""
    columns, marker, axes = list[Column](), "", ""
    for name, heading in zip_longest(names[: len(headings)], headings, fillvalue=""):
        marker, axis, axes = name or marker, heading.lower(), "" if name else axes
        axes += axis if axis in AXES else " "
        # Only its place tells whose a column without a name is, so x, y and z must stay together.
        if axis in AXES and not name and not (marker and axes.lstrip() in ("x", "xy", "xyz")):
            fault = f"it is not clear whose column {len(columns)} is, {heading!r}"
            raise ValueError(f"In '{table.path}', {fault}. Keep the columns in their first order.")
        other = Column.of(heading)._replace(axis=None)
        columns.append(Column.coordinate(marker, axis, unit) if axis in (*AXES, "w") else other)
    return columns


def _has_known_headings(row: Row) -> bool:
    columns = [Column.of(cell.lstrip("# ")) for cell in row if cell]
    axes = {(column.marker, column.axis) for column in columns}
    has_marker = any((marker, "y") in axes for marker, axis in axes if axis == "x")
    has_time = len(columns) > 2 and columns[0].name.lower() in TIME_NAMES
    return (has_marker or has_time) and not any(map(_NUMBER.fullmatch, row))


def _is_data(row: Row) -> bool:
    return len(row) > 1 and 2 * sum(bool(_NUMBER.fullmatch(x)) for x in row) > sum(map(bool, row))


def _rate(cells: Row) -> float | None:
    """[Hz]. A decimal comma may have split it, and under an external trigger there is none."""
    text = ".".join(cells[:2]).replace(",", ".")
    return float(text) if _NUMBER.fullmatch(text) and float(text) > 0 else None


def _number(cell: str, mark: str) -> float:
    """Beside decimal commas, a point might group the thousands, so it is refused."""
    text = cell if mark == "." else cell.replace(".", "?").replace(",", ".")
    try:
        return float(text)
    except ValueError:
        return np.nan if text.lower() in _BLANKS else float(text.replace("\u2212", "-"))
