"""Branches over arrays of ids. A branch is skipped unless its predicate holds in some lane."""

import functools
from collections.abc import Callable

import numpy as np

from soromox.native.graph._graph import (
    BOOL,
    Buffer,
    Graph,
    Ids,
    Region,
    buffer_of,
    first_element,
    is_element,
    position_of,
)
from soromox.native.graph._memory import allocate, as_buffer, elements, innermost
from soromox.native.rules._regions import (
    MOST_IN_REGISTERS,
    Arrays,
    elementwise,
    in_active_lanes,
    unrolled,
)

__all__ = ["assuming", "note_where", "when", "when_else_zero"]


def when(g: Graph, predicate: int, body: Callable[[Arrays], Arrays], operands: Arrays) -> Arrays:
    """`body(operands)`, whose results mean nothing in a lane in which the predicate fails."""
    return _branch(g, predicate, body, operands)[0]


def when_else_zero(
    g: Graph, predicate: int, body: Callable[[Arrays], Arrays], operands: Arrays
) -> Arrays:
    """`body(operands)` where the predicate holds, and zeros elsewhere.

    With a single lane, the branch clears its own results when it is skipped. That saves choosing
    between each result and zero afterwards.
    """
    outputs, region = _branch(g, predicate, body, operands)

    def clear_if_skipped(x: int) -> bool:
        """Arrange that for a node or for an element's buffer, and tell whether it is possible."""
        if not is_element(x):
            return g.values.get(x) == 0 or (g.ops[x] == "result" and g.args[x][1] is region)
        alias = g.args[buffer_of(x)]
        if alias.kind != "alias" or alias.writer is not region:
            return False
        origin = g.origin(alias.content)
        is_own = g.regions[origin].depth >= region.depth and g.args[origin].kind != "constant"
        if is_own and origin not in region.buffers:
            region.buffers.append(origin)
        return is_own

    def zeroed(ids: Ids) -> Ids:
        owners = np.unique(_owners(ids)).tolist()
        if ids.size == 0 or (region.lanes == 1 and all(map(clear_if_skipped, owners))):
            return ids
        zero = np.array(g.constant(0, g.dtype(int(ids.flat[0]))))
        return elementwise(g, g.select, np.array(predicate), ids, zero)

    results = list(map(zeroed, outputs))
    note_where(g, predicate, results, outputs)
    return results


def note_where(g: Graph, predicate: int, results: Arrays, outputs: Arrays) -> None:
    """Where the predicate holds, the results of a choice are the outputs of its branch.

    A later branch on the same predicate reads those outputs instead. The derivative of a branch is
    such a one. Without this, it would get the constants of the first as numbers of run time.
    """
    known = g.memo.setdefault(("where", predicate), {})
    for result, output in zip(results, outputs, strict=True):
        differs = result != output
        known.update(zip(result[differs].tolist(), output[differs].tolist(), strict=True))


def assuming(g: Graph, predicate: int, ids: Ids) -> Ids:
    """The same values wherever the predicate holds, without the choices that it has made."""
    known = g.memo.get(("where", predicate))
    return unrolled(lambda x: known.get(x, x), ids) if known else ids


def _branch(
    g: Graph, predicate: int, body: Callable[[Arrays], Arrays], operands: Arrays
) -> tuple[Arrays, Region]:
    """A node lives in the outermost region that knows its operands, which would move all work out
    of a branch. So each operand gets a second name inside it: a node a pin, and a buffer an alias.
    The results get names outside in the same way.
    """
    parent = innermost(g, [np.array(predicate), *operands])
    operands = [assuming(g, predicate, ids) for ids in operands]
    control = g.scalar(int(in_active_lanes(g, parent, np.array(predicate))))
    region = Region("when", parent, parent.lanes, control=control)

    def node_inside(x: int) -> int:
        return x if x in g.values else g.shared("pin", (g.scalar(x), region), g.dtype(x), region)

    @functools.cache
    def buffer_inside(buffer: int) -> int:
        alias = Buffer("alias", g.args[buffer].size, buffer)
        return allocate(g, alias, g.dtypes[buffer], region)

    def node_outside(x: int) -> int:
        if g.innermost(x) is not region:
            return x
        if g.ops[x] == "pin":
            return g.args[x][0]
        region.carries[x] = (g.constant(0, g.dtype(x)), x)
        return g.shared("result", (x, region), g.dtype(x), parent)

    @functools.cache
    def buffer_outside(buffer: int) -> int:
        inner = g.args[buffer]
        if g.regions[buffer] is not region:
            return buffer
        is_operand = inner.kind == "alias" and inner.writer is None
        if is_operand:
            return inner.content
        return allocate(g, Buffer("alias", inner.size, buffer, region), g.dtypes[buffer], parent)

    outputs = body([_renamed(ids, node_inside, buffer_inside) for ids in operands])
    outputs = [_ready_to_leave(g, region, ids) for ids in outputs]
    region.node = g.new("region", region, BOOL, parent)
    return [_renamed(ids, node_outside, buffer_outside) for ids in outputs], region


def _ready_to_leave(g: Graph, region: Region, ids: Ids) -> Ids:
    """A small result leaves a branch in registers.

    A large one leaves through memory, since LLVM is slow to merge many scalars one by one.
    """
    if ids.size <= MOST_IN_REGISTERS:
        return unrolled(lambda x: g.scalar(x) if g.innermost(x) is region else x, ids)
    nodes = [x for x in np.unique(ids[~is_element(ids)]).tolist() if g.regions[x] is region]
    if len(nodes) <= MOST_IN_REGISTERS:
        return ids
    stored = elements(g, as_buffer(g, np.array(nodes)))
    nearest = np.minimum(np.searchsorted(nodes, ids), len(nodes) - 1)
    return np.where(np.array(nodes)[nearest] == ids, stored[nearest], ids)


def _owners(ids: Ids) -> Ids:
    """Each node itself, and for each element the first one of its buffer."""
    return np.where(is_element(ids), ids - position_of(ids), ids)


def _renamed(ids: Ids, of_node: Callable[[int], int], of_buffer: Callable[[int], int]) -> Ids:
    """With other nodes in place of the nodes, and the same elements of other buffers."""
    if ids.size == 0:
        return ids
    owners = _owners(ids)
    distinct, inverse = np.unique(owners, return_inverse=True)
    renamed = [
        first_element(of_buffer(buffer_of(x))) if is_element(x) else of_node(x)
        for x in distinct.tolist()
    ]
    return np.asarray(np.array(renamed, np.int64)[inverse].reshape(ids.shape) + (ids - owners))
