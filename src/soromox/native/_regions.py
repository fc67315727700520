"""Loops and branches over arrays of ids."""

from collections.abc import Callable, Sequence

import numpy as np

from soromox.native._graph import BOOL, ELEMENT, INDEX, Buffer, Graph, Ids, Region
from soromox.native._memory import allocate, dense, elements, index, innermost

__all__ = ["each", "elementwise", "is_large", "repeat", "scan", "stack", "when"]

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
    axis = int(np.argmax(shape))
    body: Callable = lambda _, row: ([], [elementwise(g, f, *row)])
    xs = [np.moveaxis(array, axis, 0) for array in arrays]
    return np.moveaxis(
        scan(g, body, [], [], xs, shape[axis], spread=len(shape) == 1)[1][0], 0, axis
    )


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
    parent = innermost(g, [np.array(predicate), *operands])
    region = Region("when", parent, parent.lanes, control=g.scalar(predicate))

    def pin(x: int) -> int:  # keeps the work that depends on x inside the branch
        return x if x in g.values else g.shared("pin", (g.scalar(x), region), g.dtype(x), region)

    outputs = body([each(pin, ids) if ids.size <= _REGISTERS else ids for ids in operands])
    outputs = [
        each(lambda x: g.scalar(x) if g.innermost(x) is region else x, ids) for ids in outputs
    ]
    region.node = g.new("region", region, BOOL, parent)

    def result(x: int) -> int:
        if g.innermost(x) is not region:
            return x
        if g.ops[x] == "pin":
            return g.args[x][0]
        region.carries[x] = (g.constant(0, g.dtype(x)), x)
        return g.shared("result", (x, region), g.dtype(x), parent)

    return [each(result, ids) for ids in outputs]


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
        alias = allocate(g, Buffer("final", ids.size, buffer, region), g.dtypes[buffer], parent)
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
