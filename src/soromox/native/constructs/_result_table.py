"""A table whose rows a kernel writes in place, from loops of unknown length.

Each member of a batch writes at an index of its own, so none has to wait for the others as it would
in a scan. A table is a stack to the compiler: only while loops may carry it, and no older version
of it may be used after a write. All writes must lie in one loop, or come after it.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from soromox.native.constructs._stack import Row, Stack, is_stack
from soromox.native.graph._graph import INDEX, Buffer, Graph, Ids
from soromox.native.graph._jaxprs import primitive_of
from soromox.native.graph._memory import allocate, as_buffer, elements
from soromox.native.graph._operations import Unsupported
from soromox.native.rules._indexing import clamp_index
from soromox.native.rules._regions import in_active_lanes

__all__ = ["TABLE_RULES", "ResultTable"]


class ResultTable(NamedTuple):
    memory: Float[Array, "rows width"]
    writes: Int[Array, ""]  # Counting them is what keeps the writes and the reading in order.

    @staticmethod
    def empty(rows: int, like: Row) -> "ResultTable":
        return ResultTable(*Stack.empty(rows, like))

    def write(self, index: Int[Array, ""], row: Row, when: ArrayLike = True) -> "ResultTable":
        return ResultTable(*_write_p.bind(self.memory, self.writes, index, row, jnp.asarray(when)))

    def finished(self) -> Float[Array, "rows width"]:
        """An ordinary array, without a copy. A row that was never written may hold anything."""
        return _read_p.bind(self.memory, self.writes)[0]


def _written(memory: Array, writes: Array, index: Array, row: Row, when: Array) -> list:
    row = jnp.where(when, row, jax.lax.dynamic_index_in_dim(memory, index, keepdims=False))
    return [jax.lax.dynamic_update_index_in_dim(memory, row, index, 0), writes + 1]


_write_p = primitive_of("table_write", _written)
_read_p = primitive_of("table_read", lambda memory, writes: [memory])


def _write(g: Graph, rows: Ids, writes: Ids, index: Ids, row: Ids, when: Ids) -> list[Ids]:
    """A push at a negative index does nothing, which serves the lanes that have left the loop."""
    if not is_stack(g, rows):
        raise Unsupported("it transforms a table")
    source, node, dtype = as_buffer(g, row), int(rows.flat[0]), g.dtype(int(writes))
    counted = g.add(int(writes), g.constant(1, dtype))
    region = g.innermost(counted, int(index), source, int(when))
    is_enabled = int(in_active_lanes(g, region, when))
    place = g.select(is_enabled, clamp_index(g, int(index), len(rows) - 1), g.constant(-1, INDEX))
    if (memory := g.stacks[node]) is None:
        memory = g.stacks[node] = allocate(g, Buffer("table", rows.size), g.dtypes[node], region)
    if g.regions[memory].lanes != region.lanes:
        raise Unsupported("it shares a table between a batch and a single member")
    return [rows, np.array(g.new("push", (counted, memory, place, source), dtype, region))]


def _read(g: Graph, rows: Ids, writes: Ids) -> list[Ids]:
    if not is_stack(g, rows) or (memory := g.stacks[int(rows.flat[0])]) is None:
        raise Unsupported("it transforms a table")
    last_write = g.scalar(int(writes))
    whole = Buffer("alias", rows.size, memory, index=last_write)
    alias = allocate(g, whole, g.dtypes[memory], g.regions[last_write])
    return [elements(g, alias).reshape(rows.shape)]


TABLE_RULES: dict[str, Callable] = {"table_write": _write, "table_read": _read}
