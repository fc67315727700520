"""Loops and branches over arrays of ids."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from soromox.native._graph import BOOL, ELEMENT, INDEX, Buffer, Graph, Ids, Region
from soromox.native._memory import allocate, dense, elements, index, innermost

__all__ = ["each", "elementwise", "is_large", "repeat", "scan", "stack", "when", "when_else_zero"]

Arrays = list[Ids]
_REGISTERS = 96  # a larger array stays in memory, and is worked on by loops


def is_large(work: int, length: int) -> bool:
    """Whether so many operations, along an axis of that length, are worth a loop.

    Unrolled code is faster and keeps its zeros, but takes longer to compile.
    """
    return length > 1 and (work > 3000 or (work > _REGISTERS and length >= 32))


def each(f: Callable, *arrays: Ids) -> Ids:
    """`f` on the scalars of arrays of one shape, unrolled."""
    results = list(map(f, *(array.ravel().tolist() for array in arrays)))
    return np.array(results, np.int64).reshape(arrays[0].shape)


def elementwise(g: Graph, f: Callable, *arrays: Ids) -> Ids:
    """`f` on the scalars of broadcast arrays; `f` uses nothing else but constants."""
    if any(array.shape != arrays[0].shape for array in arrays):
        arrays = tuple(np.broadcast_arrays(*arrays))
    shape, size = arrays[0].shape, arrays[0].size
    if size <= _REGISTERS or not is_large(size, max(shape)):
        return each(f, *arrays)
    if all(int(array.flat[0]) in g.values for array in arrays):  # few distinct values, as in a mask
        rows, inverse = np.unique(
            np.stack(arrays).reshape(len(arrays), -1), axis=1, return_inverse=True
        )
        if all(x in g.values for x in rows.ravel().tolist()):
            return each(f, *rows)[inverse.ravel()].reshape(shape)
    contiguous = _contiguous_axis(arrays)
    axis = int(np.argmax(shape)) if contiguous is None else contiguous
    body: Callable = lambda _, row: ([], [elementwise(g, f, *row)])
    xs = [np.moveaxis(array, axis, 0) for array in arrays]
    spread = len(shape) == 1 or contiguous is not None
    return np.moveaxis(scan(g, body, [], [], xs, shape[axis], spread=spread)[1][0], 0, axis)


def _contiguous_axis(arrays: Sequence[Ids]) -> int | None:
    """A long axis along which all arrays are neighbours in memory or constant, to load vectors."""
    for axis, length in enumerate(arrays[0].shape):
        if length >= 8 and arrays[0].size <= length * _REGISTERS:
            steps = [np.diff(array.take([0, 1], axis), axis=axis) for array in arrays]
            if all(np.isin(step, (0, 1)).all() for step in steps):
                return axis
    return None


def scan(
    g: Graph,
    body: Callable[[Arrays, Arrays], tuple[Arrays, Arrays]],
    used: Sequence[Ids],
    first: Arrays,
    xs: Arrays,
    length: int,
    *,
    reverse: bool = False,
    spread: bool = False,
) -> tuple[Arrays, Arrays]:
    """Like `lax.scan`, for at least one iteration. `used` is what `body` closes over.

    With `spread`, the iterations are independent and may take the SIMD lanes if those are free.
    """
    if length == 1:
        carry, ys = body(first, [np.asarray(x[0]) for x in xs])
        return carry, [y[None] for y in ys]
    parent = innermost(g, [*used, *first, *xs])
    lanes = (
        min(g.width, 1 << (length - 1).bit_length())
        if spread and parent.lanes == 1
        else parent.lanes
    )
    region = Region("for", parent, lanes, length, reverse)
    region.control = g.new("counter", (), INDEX, region)
    carry = [_open_carry(g, region, ids) for ids in first]
    rows = [index(g, x, region.control) for x in xs]
    following, ys = body(carry, rows)
    final = _close(g, region, first, carry, following)
    given = {
        x: column
        for row, array in zip(rows, xs, strict=True)
        for x, column in zip(row.ravel().tolist(), array.reshape(length, row.size).T, strict=True)
    }
    return final, [stack(g, region, y, given) for y in ys]


def repeat(
    g: Graph,
    holds: Callable[[Arrays], Ids],
    body: Callable[[Arrays], Arrays],
    used: Sequence[Ids],
    first: Arrays,
) -> Arrays:
    """Like `lax.while_loop`. Lanes that are done keep their values while the others go on."""
    parent = innermost(g, [*used, *first])
    region = Region("while", parent, parent.lanes)
    first = [holds(first), *first]
    carry = [_open_carry(g, region, ids) for ids in first]
    region.control = int(carry[0])
    following = body(carry[1:])
    following = [holds(following), *following]
    if region.lanes > 1:
        following = [
            elementwise(g, g.select, carry[0], new, old)
            for new, old in zip(following, carry, strict=True)
        ]
    return _close(g, region, first, carry, following)[1:]


def when(g: Graph, predicate: int, body: Callable[[Arrays], Arrays], operands: Arrays) -> Arrays:
    """`body(operands)`, whose results mean nothing unless the predicate holds in some lane."""
    return _branch(g, predicate, body, operands)[0]


def when_else_zero(
    g: Graph, predicate: int, body: Callable[[Arrays], Arrays], operands: Arrays
) -> Arrays:
    """`body(operands)` where the predicate holds, and zeros elsewhere.

    For a single lane the branch clears its own results when it is skipped, which copies nothing.
    """
    outputs, region = _branch(g, predicate, body, operands)

    def is_cleared(x: int) -> bool:
        if x < ELEMENT:
            return g.values.get(x) == 0 or (g.ops[x] == "result" and g.args[x][1] is region)
        alias = g.args[x // ELEMENT - 1]
        if alias.kind != "alias" or alias.loop is not region:
            return False
        owner = g.origin(alias.content)
        is_own = g.regions[owner].depth >= region.depth and g.args[owner].kind != "constant"
        if is_own and owner not in region.buffers:
            region.buffers.append(owner)
        return is_own

    def zeroed(ids: Ids) -> Ids:
        owners = np.unique(np.where(ids < ELEMENT, ids, ids // ELEMENT * ELEMENT)).tolist()
        if ids.size == 0 or (region.lanes == 1 and all(map(is_cleared, owners))):
            return ids
        zero = np.array(g.constant(0, g.dtype(int(ids.flat[0]))))
        return elementwise(g, g.select, np.array(predicate), ids, zero)

    return list(map(zeroed, outputs))


def _branch(
    g: Graph, predicate: int, body: Callable[[Arrays], Arrays], operands: Arrays
) -> tuple[Arrays, Region]:
    parent = innermost(g, [np.array(predicate), *operands])
    region = Region("when", parent, parent.lanes, control=g.scalar(predicate))

    def pin(x: int) -> int:  # keeps the work that depends on x inside the branch
        return x if x in g.values else g.shared("pin", (g.scalar(x), region), g.dtype(x), region)

    def enter(buffer: int) -> int:
        alias = Buffer("alias", g.args[buffer].size, buffer)
        return allocate(g, alias, g.dtypes[buffer], region)

    def leave(buffer: int) -> int:
        inner = g.args[buffer]
        if g.regions[buffer] is not region:
            return buffer
        if inner.kind == "alias" and inner.loop is None:  # it was entered
            return inner.content
        return allocate(g, Buffer("alias", inner.size, buffer, region), g.dtypes[buffer], parent)

    def load(x: int) -> int:
        return g.scalar(x) if g.innermost(x) is region else x

    def stored(ids: Ids) -> Ids:
        """Many scalars leave through memory, since LLVM is slow to merge them one by one."""
        scalars = [x for x in np.unique(ids[ids < ELEMENT]).tolist() if g.regions[x] is region]
        if len(scalars) <= _REGISTERS:
            return ids
        places = elements(g, dense(g, np.array(scalars)))
        index = np.minimum(np.searchsorted(scalars, ids), len(scalars) - 1)
        return np.where(np.array(scalars)[index] == ids, places[index], ids)

    def result(x: int) -> int:
        if g.innermost(x) is not region:
            return x
        if g.ops[x] == "pin":
            return g.args[x][0]
        region.carries[x] = (g.constant(0, g.dtype(x)), x)
        return g.shared("result", (x, region), g.dtype(x), parent)

    enter, leave = functools.cache(enter), functools.cache(leave)
    outputs = body([_renamed(ids, pin, enter) for ids in operands])
    outputs = [each(load, ids) if ids.size <= _REGISTERS else stored(ids) for ids in outputs]
    region.node = g.new("region", region, BOOL, parent)
    return [_renamed(ids, result, leave) for ids in outputs], region


def _renamed(ids: Ids, of_node: Callable[[int], int], of_buffer: Callable[[int], int]) -> Ids:
    """With other nodes in place of the nodes, and the same elements of other buffers."""
    if ids.size == 0:
        return ids
    owners, inverse = np.unique(np.where(ids < ELEMENT, ids, ids // ELEMENT * ELEMENT), False, True)
    renamed = [
        of_node(x) if x < ELEMENT else (of_buffer(x // ELEMENT - 1) + 1) * ELEMENT
        for x in owners.tolist()
    ]
    places = np.where(ids < ELEMENT, 0, ids % ELEMENT)
    return np.asarray(np.array(renamed, np.int64)[inverse].reshape(ids.shape) + places)


def _open_carry(g: Graph, region: Region, first: Ids) -> Ids:
    if first.size <= _REGISTERS:
        return each(lambda x: g.new("carry", (), g.dtype(x), region), first)
    buffer = allocate(
        g, Buffer("carry", first.size, loop=region), g.dtype(int(first.flat[0])), region
    )
    region.buffers.append(buffer)
    return elements(g, buffer).reshape(first.shape)


def _close(g: Graph, region: Region, first: Arrays, carry: Arrays, following: Arrays) -> Arrays:
    """Connect the carries and place the region in its parent. Gives the final values."""
    parent = region.parent
    assert parent is not None
    for start, ids, end in zip(first, carry, following, strict=True):
        if ids.size > _REGISTERS:
            g.args[int(ids.flat[0]) // ELEMENT - 1].content = dense(g, start), dense(g, end)
            continue
        for x, a, b in zip(*(array.ravel().tolist() for array in (ids, start, end)), strict=True):
            region.carries[x] = g.scalar(a), g.scalar(b)
    region.node = g.new("region", region, BOOL, parent)

    def final_scalar(x: int) -> int:
        a, b = region.carries[x]
        if b in (x, a):
            return a
        if region.kind == "for" and g.regions[b] is not region:
            return b
        return g.shared("result", (x, region), g.dtype(x), parent)

    def final(ids: Ids) -> Ids:
        if ids.size <= _REGISTERS:
            return each(final_scalar, ids)
        buffer = int(ids.flat[0]) // ELEMENT - 1
        alias = allocate(g, Buffer("alias", ids.size, buffer, region), g.dtypes[buffer], parent)
        return elements(g, alias).reshape(ids.shape)

    return [final(ids) for ids in carry]


def stack(g: Graph, region: Region, y: Ids, given: dict[int, Ids]) -> Ids:
    """The values of `y` in all iterations. Only those that are new and change take memory."""
    flat, length = y.ravel().tolist(), region.length
    stored = list(dict.fromkeys(x for x in flat if x not in given and g.innermost(x) is region))
    places = {}
    if stored:
        assert region.parent is not None
        # A spread loop writes whole vectors, so its columns are contiguous and padded.
        padded = max(length, region.lanes)
        strides, size = ((1, padded), padded) if region.is_spread else ((len(stored), 1), length)
        buffer = Buffer("stack", size * len(stored), [g.scalar(x) for x in stored], region, strides)
        node = allocate(g, buffer, g.dtype(stored[0]), region.parent)
        region.buffers.append(node)
        rows = (node + 1) * ELEMENT + strides[0] * np.arange(length)
        places = {x: rows + strides[1] * k for k, x in enumerate(stored)}
    result = np.empty((length, len(flat)), np.int64)
    for k, x in enumerate(flat):
        result[:, k] = places[x] if x in places else given.get(x, x)
    return result.reshape(length, *y.shape)
