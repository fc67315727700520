"""Arrays of ids: constants, buffers, and indexing by a value that is known only at run time."""

import itertools
from typing import Any

import numpy as np

from soromox.native._graph import ELEMENT, Buffer, Graph, Ids, Region

__all__ = [
    "allocate",
    "constants",
    "dense",
    "elements",
    "index",
    "innermost",
    "numbers",
    "spacing_of",
]

_SHORTEST_RUN = 8  # that is copied by a loop


def constants(g: Graph, values: Any, dtype: np.dtype) -> Ids:
    values = np.asarray(values, dtype)
    if values.ndim == 0:
        return np.array(g.constant(values, dtype))
    unique, inverse = np.unique(values.ravel(), return_inverse=True)
    return np.array([g.constant(value, dtype) for value in unique], np.int64)[inverse].reshape(
        values.shape
    )


def numbers(g: Graph, ids: Ids) -> np.ndarray | None:
    """The values of a non-empty array, if all are constant."""
    if int(ids.flat[0]) not in g.values:
        return None
    unique, inverse = np.unique(ids.ravel(), return_inverse=True)
    values = [g.values.get(x) for x in unique.tolist()]
    if None in values:
        return None
    return np.array(values, g.dtype(int(unique[0])))[inverse].reshape(ids.shape)


def innermost(g: Graph, arrays: list[Ids]) -> Region:
    """The region in which all of these are known."""
    ids = np.concatenate([np.zeros(0, np.int64), *(array.ravel() for array in arrays)])
    return g.innermost(*np.unique(np.where(ids < ELEMENT, ids, ids // ELEMENT - 1)).tolist())


def allocate(g: Graph, buffer: Buffer, dtype: np.dtype, region: Region) -> int:
    return g.new("buffer", buffer, dtype, region)


def elements(g: Graph, buffer: int) -> Ids:
    return (buffer + 1) * ELEMENT + np.arange(g.args[buffer].size)


def spacing_of(ids: Ids) -> int:
    """The step between evenly spaced ids. It is zero if there is only one."""
    return int(ids[-1] - ids[0]) // max(len(ids) - 1, 1)


def dense(g: Graph, ids: Ids) -> int:
    """A buffer that holds a non-empty array in row-major order, unchanged within its region."""
    first, flat = int(ids.flat[0]), ids.ravel()
    if first >= ELEMENT:
        buffer = first // ELEMENT - 1
        origin = g.origin(buffer)
        changes = (
            g.args[origin].kind == "carry" and g.regions[buffer].depth >= g.regions[origin].depth
        )
        same_lanes = g.regions[origin].lanes == g.regions[buffer].lanes
        if not changes and same_lanes and np.array_equal(flat, elements(g, buffer)):
            return buffer
    key = ("dense", flat.tobytes())
    if key not in g.memo:
        values = numbers(g, flat)
        buffer_ = (
            Buffer("table", ids.size, _runs(g, ids))
            if values is None
            else Buffer("constant", ids.size, values)
        )
        g.memo[key] = allocate(g, buffer_, g.dtype(first), innermost(g, [flat]))
    return g.memo[key]


def index(g: Graph, ids: Ids, i: int) -> Ids:
    """ids[i], for a node i that lies within the bounds."""
    if i in g.values:
        return np.asarray(ids[g.values[i]])
    count, columns = len(ids), ids.reshape(len(ids), -1 if ids.size else 0)
    steps = np.diff(columns, axis=0, append=columns[-1:] if count == 1 else columns[:0])
    even = (steps == steps[0]).all(axis=0)
    in_one_buffer = (columns[0] >= ELEMENT) & (columns[0] // ELEMENT == columns[-1] // ELEMENT)
    region, row = g.regions[i], []
    # A loop that fits into one vector can take its lanes from registers.
    packs = g.ops[i] == "counter" and region.is_spread and count <= region.lanes
    for k, (first, step) in enumerate(zip(columns[0].tolist(), steps[0].tolist(), strict=True)):
        if even[k] and step == 0:
            row.append(first)
        elif even[k] and in_one_buffer[k]:
            row.append(g.load(first, step, count, i))
        elif packs and numbers(g, columns[:, k]) is None:
            row.append(
                g.shared(
                    "pack", (i, *map(g.scalar, columns[:, k].tolist())), g.dtype(first), region
                )
            )
        else:
            row.append(g.load((dense(g, columns[:, k]) + 1) * ELEMENT, 1, count, i))
    return np.array(row, np.int64).reshape(ids.shape[1:])


def _runs(g: Graph, ids: Ids) -> list[tuple[int, int, Ids]]:
    """Cut an array into few pieces, by rows or columns: single nodes and evenly spaced ids."""
    pieces = [[(0, 1, ids.ravel())]]
    if ids.ndim > 1 and len(ids) >= _SHORTEST_RUN:
        columns = ids.reshape(len(ids), -1).T
        pieces.append([(k, len(columns), column) for k, column in enumerate(columns)])
    runs = []
    for first, step, line in min(
        pieces, key=lambda lines: sum(len(_bends(line)) for _, _, line in lines)
    ):
        start = 0
        for end in itertools.chain(_bends(line).tolist(), [len(line)]):
            if end <= start:
                continue
            run = line[start:end]
            repeats, strided = (
                run[0] == run[-1],
                run[0] >= ELEMENT and run[0] // ELEMENT == run[-1] // ELEMENT,
            )
            if len(run) >= _SHORTEST_RUN and (repeats or strided):
                runs.append(
                    (
                        first + start * step,
                        step,
                        np.full_like(run, g.scalar(int(run[0]))) if repeats else run,
                    )
                )
            else:
                runs += [
                    (first + (start + k) * step, step, np.array([g.scalar(x)]))
                    for k, x in enumerate(run.tolist())
                ]
            start = end
    return runs


def _bends(line: Ids) -> np.ndarray:
    """The places before which a line of ids must be cut for each piece to be evenly spaced."""
    return np.flatnonzero(np.diff(line, 2)) + 2
