"""Short loops on a GPU, where storing a value and loading it again costs a hundred operations.

One loop hands its results to the next through memory. There are two ways to do without that:

- A very short loop is unrolled. That also folds the zeros of its first and last iterations.
- The rows of a short map are computed again wherever they are read. A loop that reads them is so
  fused with the map, and the map itself is dropped if nothing else needs it.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from soromox.native.graph._graph import Graph, buffer_of, is_element, position_of
from soromox.native.graph._memory import row_at
from soromox.native.graph._work import work_of
from soromox.native.rules._regions import Arrays, map_rows

__all__ = ["is_unrolled", "map_in_little_memory"]

OfRow = Callable[[Arrays], Arrays]

# The most iterations, and the most work in each, for both ways. They bound the growth of the code.
_UNROLLED_LENGTH, _UNROLLED_WORK = 2, 100_000
_RECOMPUTED_LENGTH, _RECOMPUTED_WORK = 8, 5000


def is_unrolled(g: Graph, body: Any, length: int) -> bool:
    """Whether a loop over this jaxpr is."""
    return g.saves_memory and length <= _UNROLLED_LENGTH and work_of(body) <= _UNROLLED_WORK


def map_in_little_memory(g: Graph, body: Any, f: OfRow, used: Arrays, xs: Arrays) -> Arrays:
    """As `map_rows`, for an `f` that evaluates this jaxpr."""
    length = len(xs[0])
    one_row = lambda index: [y[None] for y in f([np.asarray(x[index]) for x in xs])]
    if is_unrolled(g, body, length):
        return _joined(map(one_row, range(length)))
    if length > _RECOMPUTED_LENGTH:
        return map_rows(g, f, used, xs)
    if _fuses_but_for_the_last_row(g, xs):
        leading = map_in_little_memory(g, body, f, used, [x[:-1] for x in xs])
        return _joined([leading, one_row(-1)])
    ys = map_rows(g, f, used, xs)
    if length > 1 and work_of(body) <= _RECOMPUTED_WORK:
        _recompute_rows(g, f, xs, ys)
    return ys


def _fuses_but_for_the_last_row(g: Graph, xs: Arrays) -> bool:
    """Whether some input is the result of an earlier map, with one more row appended."""
    columns = (column for x in xs for column in x.reshape(len(x), x[0].size).T.tolist())
    for *leading, last in columns:
        sources = {buffer_of(x) for x in leading}
        is_one_map = len(set(leading)) > 1 and len(sources) == 1 and min(sources) in g.recomputed
        if is_one_map and buffer_of(last) not in sources:
            return True
    return False


def _joined(parts: Iterable[Arrays]) -> Arrays:
    return [np.concatenate(rows) for rows in zip(*parts, strict=True)]


def _recompute_rows(g: Graph, f: OfRow, xs: Arrays, ys: Arrays) -> None:
    """`ys` are the results of a loop that maps `f` over `xs`. Loads from them will call `f`."""
    inputs = {buffer_of(x) for ids in xs for x in ids.ravel().tolist() if is_element(x)}
    first_row, second_row = (_flattened([y[k] for y in ys]) for k in (0, 1))
    # For each column of the loop's own buffers, its place among the results of `f`.
    entries = {
        (buffer_of(x), position_of(x)): k
        for k, (x, next_x) in enumerate(zip(first_row, second_row, strict=True))
        if is_element(x) and x != next_x and buffer_of(x) not in inputs
    }

    @functools.cache
    def results_at(first: int, count: int, index: int) -> list[int]:
        return _flattened(f([row_at(g, x[first : first + count], index) for x in xs]))

    def instead_of_load(buffer: int, first: int, stride: int, count: int, index: int) -> int | None:
        width = g.args[buffer].strides[0]
        # New nodes may belong outside the reader's loop, and must come before it.
        is_closed = g.innermost(buffer, index).node >= 0
        if is_closed or stride not in (0, width):  # Another stride does not go down one column.
            return None
        row, column = divmod(first, width)
        return g.scalar(results_at(row, count, index)[entries[buffer, column]])

    g.recomputed.update({buffer: instead_of_load for buffer, _ in entries})


def _flattened(arrays: Arrays) -> list[int]:
    return [x for ids in arrays for x in np.ravel(ids).tolist()]
