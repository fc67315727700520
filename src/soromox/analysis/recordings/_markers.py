"""Which columns of a sheet are the coordinates of which marker."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from soromox.analysis.recordings._sheet import AXES, ColumnKey, Sheet

__all__ = ["MarkerKeys", "as_list", "chosen_markers"]

MarkerKeys = Sequence[ColumnKey] | Mapping[str, Sequence[ColumnKey]] | None
MarkerColumns = dict[str, list[int]]  # For each marker, those of x, y and perhaps z.


def as_list(given: Any) -> list:
    return [given] if isinstance(given, str) or not np.iterable(given) else list(given)


def chosen_markers(
    sheet: Sheet, markers: MarkerKeys, time: list[int], inputs: list[int]
) -> MarkerColumns:
    if isinstance(markers, Mapping):
        chosen = {
            str(name): [sheet.find("markers", column) for column in as_list(columns)]
            for name, columns in markers.items()
        }
        if not chosen or any(len(columns) not in (2, 3) for columns in chosen.values()):
            raise ValueError(f"`markers` must give the columns of x, y and z; got {markers!r}.")
        return chosen
    found = (
        _headed_markers(sheet, inputs) if sheet.has_headings else _bare_markers(sheet, time, inputs)
    )
    if not found:
        raise sheet.error(
            "no columns are a marker's, as 'tip_x', 'tip_y' and 'tip_z' would be. Give them as "
            "`markers={'tip': (x, y, z)}`."
        )
    names = (
        list(found)
        if markers is None
        else [_marker_name(sheet, list(found), x) for x in as_list(markers)]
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
