"""Arrays of ids: constants, buffers, and indexing by a value that is known only at run time."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from soromox.native.graph._graph import (
    Buffer,
    Graph,
    Ids,
    Region,
    Run,
    buffer_of,
    first_element,
    is_element,
    position_of,
)

__all__ = [
    "allocate",
    "as_buffer",
    "constant_values",
    "constants",
    "elements",
    "evenly_stored",
    "innermost",
    "is_few_runs",
    "row_at",
    "spacing_of",
]

_SHORTEST_RUN = 8  # that is copied by a loop
_FEW_RUNS = 4  # Copying so many takes less code than a loop over the rows of a matrix does.


def constants(g: Graph, values: Any, dtype: np.dtype) -> Ids:
    values = np.asarray(values, dtype)
    if values.ndim == 0:
        return np.array(g.constant(values, dtype))
    unique, inverse = np.unique(values.ravel(), return_inverse=True)
    nodes = np.array([g.constant(value, dtype) for value in unique], np.int64)
    return nodes[inverse].reshape(values.shape)


def constant_values(g: Graph, ids: Ids) -> np.ndarray | None:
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
    return g.innermost(*np.unique(np.where(is_element(ids), buffer_of(ids), ids)).tolist())


def allocate(g: Graph, buffer: Buffer, dtype: np.dtype, region: Region) -> int:
    return g.new("buffer", buffer, dtype, region)


def elements(g: Graph, buffer: int) -> Ids:
    return first_element(buffer) + np.arange(g.args[buffer].size)


def spacing_of(ids: Ids) -> int:
    """The step between evenly spaced ids. It is zero if there is only one."""
    return int(ids[-1] - ids[0]) // max(len(ids) - 1, 1)


def as_buffer(g: Graph, ids: Ids) -> int:
    """A buffer that holds a non-empty array in row-major order, unchanged within its region."""
    first, flat = int(ids.flat[0]), ids.ravel()
    if is_element(first) and _holds_just(g, buffer_of(first), flat):
        return buffer_of(first)
    key = ("as buffer", flat.tobytes())
    if key not in g.memo:
        if (values := constant_values(g, flat)) is None:
            # The runs are views, and a scatter goes on to change the caller's array in place.
            buffer = Buffer("gathered", ids.size, _runs(g, ids.copy()))
        else:
            buffer = Buffer("constant", ids.size, values)
        g.memo[key] = allocate(g, buffer, g.dtype(first), innermost(g, [flat]))
    return g.memo[key]


def evenly_stored(g: Graph, ids: Ids, adjacent: int | None) -> Ids:
    """The array within one buffer, with a stride for each axis, and that of `adjacent` one."""
    if len(ids.shape) < 2 or not ids.size:
        return ids
    steps = [np.diff(ids, axis=axis).ravel() for axis in range(ids.ndim)]
    is_even = all((step == step[:1]).all() for step in steps)
    is_adjacent = adjacent is None or (steps[adjacent] == 1).all()
    if is_even and is_adjacent and _in_one_buffer(ids.min(), ids.max()):
        return ids
    axis = 0 if adjacent is None else adjacent
    moved = np.moveaxis(ids, axis, -1)
    buffer = as_buffer(g, moved.reshape(-1, ids.shape[axis]))
    return np.moveaxis(elements(g, buffer).reshape(moved.shape), -1, axis)


def is_few_runs(ids: Ids) -> bool:
    """Whether a line of ids repeats one, or consists of a few blocks of neighbours in memory."""
    steps = np.diff(ids)
    return not steps.any() or bool(is_element(ids).all() and np.sum(steps != 1) < _FEW_RUNS)


def _holds_just(g: Graph, buffer: int, ids: Ids) -> bool:
    """Whether the buffer is that array already. Inside its loop, a carried one is overwritten."""
    origin = g.origin(buffer)
    region, own_region = g.regions[origin], g.regions[buffer]
    is_overwritten = g.args[origin].kind == "carry" and own_region.depth >= region.depth
    if is_overwritten or region.lanes != own_region.lanes:
        return False
    return np.array_equal(ids, elements(g, buffer))


def row_at(g: Graph, ids: Ids, index: int) -> Ids:
    """`ids[index]`, for a node `index` whose value lies within the bounds."""
    if index in g.values:
        return np.asarray(ids[g.values[index]])
    count, columns = len(ids), ids.reshape(len(ids), -1 if ids.size else 0)
    steps = np.diff(columns, axis=0, append=columns[-1:] if count == 1 else columns[:0])
    is_evenly_spaced = (steps == steps[0]).all(axis=0)
    is_in_one_buffer = _in_one_buffer(columns[0], columns[-1])
    region, row = g.regions[index], []
    # A loop that fits into one vector can take its lanes from registers.
    fits_in_a_vector = g.ops[index] == "counter" and region.is_spread and count <= region.lanes
    for k, (first, step) in enumerate(zip(columns[0].tolist(), steps[0].tolist(), strict=True)):
        if is_evenly_spaced[k] and step == 0:
            row.append(first)
        elif is_evenly_spaced[k] and is_in_one_buffer[k]:
            row.append(g.load(first, step, count, index))
        elif fits_in_a_vector and constant_values(g, columns[:, k]) is None:
            scalars = map(g.scalar, columns[:, k].tolist())
            row.append(g.shared("pack", (index, *scalars), g.dtype(first), region))
        else:
            table = as_buffer(g, _out_of_loops(g, columns[:, k]))
            row.append(g.load(first_element(table), 1, count, index))
    return np.array(row, np.int64).reshape(ids.shape[1:])


def _out_of_loops(g: Graph, ids: Ids) -> Ids:
    """The operands of a branch under their names outside it, if that takes them out of a loop.

    A copy of them is then made once, and not each time that the branch is taken.
    """
    region = innermost(g, [ids])
    if region.kind != "when":
        return ids
    outside = np.array([_outside_of_branches(g, x) for x in ids.tolist()], np.int64)
    known_in = innermost(g, [outside])
    while region is not known_in and region.kind == "when":
        assert region.parent is not None
        region = region.parent
    return ids if region is known_in else outside


def _outside_of_branches(g: Graph, x: int) -> int:
    """The id for which a branch's operand stands. Any other id stands for itself."""
    if not is_element(x):
        return _outside_of_branches(g, g.args[x][0]) if g.ops[x] == "pin" else x
    buffer = g.args[buffer_of(x)]
    is_second_name = buffer.kind == "alias" and buffer.writer is None and buffer.index is None
    if is_second_name and g.innermost(x).kind == "when":
        return _outside_of_branches(g, first_element(buffer.content) + position_of(x))
    return x


def _in_one_buffer(first: Any, last: Any) -> Any:
    return is_element(first) & (buffer_of(first) == buffer_of(last))


def _runs(g: Graph, ids: Ids) -> list[Run]:
    """Cut an array into few runs. It is read by rows or by columns, whichever needs fewer cuts."""
    readings = [[Run(0, 1, ids.ravel())]]
    if ids.ndim > 1 and len(ids) >= _SHORTEST_RUN:
        columns = ids.reshape(len(ids), -1).T
        readings.append([Run(k, len(columns), column) for k, column in enumerate(columns)])
    lines = min(readings, key=lambda lines: sum(len(_cuts(line.ids)) for line in lines))
    return [run for line in lines for run in _evenly_spaced_runs(g, line)]


def _evenly_spaced_runs(g: Graph, line: Run) -> Iterator[Run]:
    """Each repeats one node, or steps through one buffer, or is a single node."""
    cuts = _cuts(line.ids).tolist()
    for start, end in zip([0, *cuts], [*cuts, len(line.ids)], strict=True):
        ids, position = line.ids[start:end], line.position + start * line.step
        if len(ids) >= _SHORTEST_RUN and ids[0] == ids[-1]:
            yield Run(position, line.step, np.full_like(ids, g.scalar(int(ids[0]))))
        elif len(ids) >= _SHORTEST_RUN and _in_one_buffer(ids[0], ids[-1]):
            yield Run(position, line.step, ids)
        else:
            for k, x in enumerate(ids.tolist()):
                yield Run(position + k * line.step, line.step, np.array([g.scalar(x)]))


def _cuts(ids: Ids) -> np.ndarray:
    """The places before which a line of ids must be cut for each piece to be evenly spaced."""
    return np.flatnonzero(np.diff(ids, 2)) + 2
