"""A stack of vectors that a kernel changes in place, for loops of unknown length.

Any other array that a loop changes is copied in each round. A stack may be carried by while loops
only, and no older version of it may be read after a push. In a batch, members that have left a
loop go on writing above the top of their stacks, where that does no harm.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from soromox.native.graph._graph import Buffer, Graph, Ids
from soromox.native.graph._jaxprs import primitive_of
from soromox.native.graph._memory import allocate, as_buffer, elements
from soromox.native.graph._operations import Unsupported
from soromox.native.rules._indexing import clamp_index

__all__ = ["STACK_RULES", "Stack", "is_stack"]

Row = Float[Array, " width"]


class Stack(NamedTuple):
    """The first `size` of the `rows` are in use. A push on a full stack overwrites its top."""

    rows: Float[Array, "capacity width"]
    size: Int[Array, ""]

    @staticmethod
    def empty(capacity: int, like: Row) -> "Stack":
        (rows,) = _new_p.bind(shape=(capacity, len(like)), dtype=like.dtype)
        return Stack(rows, jnp.zeros((), np.int32))

    def push(self, row: Row) -> "Stack":
        return Stack(*_push_p.bind(self.rows, self.size, row))

    def top(self) -> Row:
        """Anything, if the stack is empty."""
        return _top_p.bind(self.rows, self.size)[0]


_new_p = primitive_of("stack_new", lambda shape, dtype: [jnp.zeros(shape, dtype)])
_push_p = primitive_of(
    "stack_push",
    lambda rows, size, row: [jax.lax.dynamic_update_index_in_dim(rows, row, size, 0), size + 1],
)
_top_p = primitive_of(
    "stack_top", lambda rows, size: [jax.lax.dynamic_index_in_dim(rows, size - 1, keepdims=False)]
)


def is_stack(g: Graph, ids: Ids) -> bool:
    """In a graph, all the entries of a stack's rows are one node that stands for its memory."""
    return ids.size > 0 and int(ids.flat[0]) in g.stacks


def _new(g: Graph, *, shape: tuple, dtype: np.dtype) -> list[Ids]:
    node = g.new("stack", (), dtype, g.root)
    g.stacks[node] = None
    return [np.broadcast_to(node, shape)]


def _memory_and_index(g: Graph, rows: Ids, index: int) -> tuple[int, int]:
    """The stack's buffer, which has the lanes of its first user, and an index within it."""
    if not is_stack(g, rows):
        raise Unsupported("it transforms a stack")
    index = clamp_index(g, index, len(rows) - 1)
    node = int(rows.flat[0])
    memory = g.stacks[node]
    if memory is None:
        memory = allocate(g, Buffer("plain", rows.size), g.dtypes[node], g.regions[index])
        g.stacks[node] = memory
    if g.regions[memory].lanes != g.regions[index].lanes:
        raise Unsupported("it shares a stack between a batch and a single member")
    return memory, index


def _push(g: Graph, rows: Ids, size: Ids, row: Ids) -> list[Ids]:
    memory, index = _memory_and_index(g, rows, int(size))
    source, grown = as_buffer(g, row), g.add(int(size), g.constant(1, g.dtype(int(size))))
    node = g.new("push", (grown, memory, index, source), g.dtype(grown), g.innermost(index, source))
    return [rows, np.array(node)]


def _top(g: Graph, rows: Ids, size: Ids) -> list[Ids]:
    last = g.sub(int(size), g.constant(1, g.dtype(int(size))))
    memory, index = _memory_and_index(g, rows, last)
    copy = Buffer("top", rows.shape[1], (memory, index))
    return [elements(g, allocate(g, copy, g.dtypes[memory], g.regions[index]))]


STACK_RULES: dict[str, Callable] = {"stack_new": _new, "stack_push": _push, "stack_top": _top}
