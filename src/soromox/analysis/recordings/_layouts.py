"""The layouts of tables in text. A maker's is known by a cell of its header."""

import csv
import itertools
import re

from soromox.analysis.recordings._sheet import AXES, TIME_NAMES, Column, Sheet
from soromox.analysis.recordings._table import HEAD_ROWS, Row, Table

__all__ = ["read_text"]

_NUMBER = re.compile(r"(?i)[-+\u2212]?((\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?|nan)")


def read_text(path: str) -> Sheet:
    try:
        table = Table(path)
        cells = {cell.lower() for row in table.head for cell in row}
        return next((read for cell, read in _MAKERS.items() if cell in cells), _plain)(table)
    except UnicodeDecodeError:
        raise ValueError(f"'{path}' is not text in UTF-8. Save it as 'CSV UTF-8'.") from None
    except (csv.Error, LookupError, StopIteration, ValueError):
        raise ValueError(
            f"'{path}' has no table of numbers in its first {HEAD_ROWS} rows, or no headings."
        ) from None


def _motive(table: Table) -> Sheet:
    """Its settings; rows of each column's type and name; and last those of quantity and axis."""
    head, keys = table.head, [row[0].lower() for row in table.head]
    first, last = keys.index("format version"), keys.index("frame")
    unit = dict(itertools.pairwise(x.lower() for x in head[first])).get("length units")
    kinds, names, *_, quantities = (row for row in head[first + 1 : last] if any(row[2:]))
    rows = map(str.lower, kinds), names, quantities, head[last]
    cells = list(itertools.zip_longest(*rows, fillvalue=""))
    # A rigid body also lists where its markers should be, under the names of the measured ones.
    # Those copies are left out.
    seen = {name for kind, name, _, _ in cells if kind == "marker"}
    columns = [
        Column.coordinate(name, axis.lower(), unit)
        if quantity.lower() == "position" and (kind == "marker" or name not in seen)
        else Column.of(axis)._replace(axis=None)
        for kind, name, quantity, axis in cells
    ]
    return table.sheet(columns, last + 1)


def _qualisys(table: Table) -> Sheet:
    """Rows of a key and its values. The headings, and the frame and the time, are optional."""
    keys = {row[0].lower(): row[1:] for row in table.head}
    last_keys = {"marker_names", "body_names", "trajectory_types", "event"}
    is_headings = lambda row: any(cell.upper().endswith(" X") for cell in row)
    header = [k for k, x in enumerate(table.head) if x[0].lower() in last_keys or is_headings(x)]
    first = header[-1] + 1
    if is_headings(table.head[first - 1]):
        # Of the headings of a rigid body, only the first has its name.
        words = [heading.rpartition(" ") for heading in table.head[first - 1]]
        columns = _under_names([x[0] for x in words], [x[2] for x in words], "mm")
    else:
        columns = [Column.coordinate(x, a, "mm") for x in keys["marker_names"] if x for a in AXES]
        if len(_trimmed(table.head[first])) % 3 == 2:
            columns = [Column.of("Frame"), Column.of("Time"), *columns]
    return table.sheet(columns, first)._replace(rate=_rate(keys["frequency"]))


def _vicon(table: Table) -> Sheet:
    """Sections, each with a title, a rate, and rows of names, axes and units."""
    title = re.compile(r'"?([A-Za-z][A-Za-z ]{0,40}?)"?[,;\t ]*').fullmatch
    titles = {k: x[1].lower() for k, x in enumerate(map(title, table.lines)) if x}
    has_rate = lambda k: re.match(r'[",;\s]*\d', "".join(table.lines[k + 1 : k + 9]))
    starts = {name: k for k, name in titles.items() if has_rate(k)}
    start = next((starts[x] for x in ("trajectories", "objects", "segments") if x in starts), None)
    if start is None:
        return _plain(table)
    table.keep(start, min((k for k in titles if k > start), default=len(table.lines)))
    _, rate, names, headings, units = table.head[:5]
    columns = _under_names(names, [re.sub(r"(?i)^T(?=[XYZ]$)", "", x) for x in headings])
    columns = _without_markers(_with_units(columns, units), "r")  # RX, RY and RZ are a rotation.
    return table.sheet(columns, 5)._replace(rate=_rate(rate))


def _ndi(table: Table) -> Sheet:
    """The columns of each tool follow those of the last. Its position T is in millimetres."""
    sheet = _plain(table)
    columns = [x.in_unit(x.unit or "mm") if x.marker in ("T", "t") else x for x in sheet.columns]
    return sheet._replace(columns=_without_markers(columns, "r"))


def _ros(table: Table) -> Sheet:
    """`rostopic echo -p` counts nanoseconds. PlotJuggler counts seconds, with one topic a row."""
    sheet = _plain(table)
    vectors = r".*(linear|angular|velocity|acceleration|force|torque|magnetic_field)"
    columns = _without_markers(sheet.columns, vectors)
    is_sparse = sheet.named("__time") is not None
    for k, column in enumerate(columns):
        if column.name.lower() in ("%time", "__time"):
            columns[k] = column._replace(name="time", unit=None if is_sparse else "ns")
        elif column.name.endswith("stamp") and not is_sparse:
            columns[k] = column.in_unit("ns")
    return sheet._replace(columns=columns, is_sparse=is_sparse)


def _plain(table: Table) -> Sheet:
    """Titles, perhaps a row of headings with a row of units under it, and then the numbers."""
    head = table.head
    start = next((k + 1 for k, row in enumerate(head) if _has_known_headings(row)), None)
    if start is None:
        start = next(k for k, row in enumerate(head) if _is_data(row))
        if not start or sum(map(bool, head[start - 1])) < max(len(_trimmed(head[start])) - 1, 2):
            width = max(len(_trimmed(row)) for row in head[start:] if _is_data(row))
            return table.sheet([Column("", "")] * width, start, has_short_rows=False)
    # NumPy writes its headings as a comment.
    first, *others = _trimmed(head[start - 1])
    headings = others if first == "#" else [first.lstrip("# "), *others]
    columns = list(map(Column.of, headings))
    if start > 1 and sum(heading.lower() == "x" for heading in headings) > 1:
        columns = _under_names(head[start - 2], headings)
    following = head[start] if start < len(head) else ["#"]
    if not following[0].startswith("#") and not any(map(_NUMBER.match, following)):
        columns, start = _with_units(columns, following), start + 1
    return table.sheet(columns, start, has_short_rows=False)


_MAKERS = {
    "format version": _motive,
    "marker_names": _qualisys,
    "body_names": _qualisys,
    "sub frame": _vicon,
    "tools": _ndi,
    "%time": _ros,
    "__time": _ros,
}


def _under_names(names: Row, headings: Row, unit: str | None = None) -> list[Column]:
    """A marker's name stands above the first of its axes."""
    columns, marker = [], ""
    for name, heading in itertools.zip_longest(names[: len(headings)], headings, fillvalue=""):
        marker, axis = name or marker, heading.lower()
        columns.append(
            Column.coordinate(marker, axis, unit) if axis in AXES else Column.of(heading)
        )
    return columns


def _with_units(columns: list[Column], units: Row) -> list[Column]:
    pairs = zip(columns, units + [""] * len(columns), strict=False)
    return [column.in_unit(unit.strip("-[]()") or None) for column, unit in pairs]


def _without_markers(columns: list[Column], pattern: str) -> list[Column]:
    """Vectors with such names are no positions."""
    is_other = lambda x: re.fullmatch(pattern, x.marker or "", re.IGNORECASE)
    return [x._replace(axis=None) if is_other(x) else x for x in columns]


def _has_known_headings(row: Row) -> bool:
    if any(map(_NUMBER.fullmatch, row)):
        return False
    columns = [Column.of(cell.lstrip("# ")) for cell in row if cell]
    axes = {(column.marker, column.axis) for column in columns}
    has_marker = any((marker, "y") in axes for marker, axis in axes if axis == "x")
    return has_marker or (len(columns) > 2 and columns[0].name.lower() in TIME_NAMES)


def _is_data(row: Row) -> bool:
    return len(row) > 1 and 2 * sum(bool(_NUMBER.fullmatch(x)) for x in row) > sum(map(bool, row))


def _trimmed(row: Row) -> Row:
    """Without the empty cells at its end."""
    return row[: max((k + 1 for k, cell in enumerate(row) if cell), default=0)]


def _rate(cells: Row) -> float | None:
    """[Hz]. A decimal comma may have split it, and under an external trigger there is none."""
    text = ".".join(_trimmed(cells[:2])).replace(",", ".")
    return float(text) if _NUMBER.fullmatch(text) else None
