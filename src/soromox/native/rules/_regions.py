"""Loops over arrays of ids."""

from collections.abc import Callable, Sequence

import numpy as np

from soromox.native.graph._graph import (
    BOOL,
    INDEX,
    Buffer,
    Graph,
    Ids,
    Region,
    buffer_of,
    first_element,
)
from soromox.native.graph._memory import (
    allocate,
    as_buffer,
    elements,
    innermost,
    is_few_runs,
    row_at,
)

__all__ = [
    "MOST_IN_REGISTERS",
    "Arrays",
    "active_lanes",
    "close_loop",
    "elementwise",
    "in_active_lanes",
    "is_large",
    "map_rows",
    "open_carry",
    "scan",
    "stacked",
    "unrolled",
    "while_loop",
]

Arrays = list[Ids]
MOST_IN_REGISTERS = 96  # entries; a larger array stays in memory, and is worked on by loops
_LEAST_FLATTENED = 256  # entries of arrays in memory, which one loop then goes through in order


def is_large(work: int, length: int) -> bool:
    """Whether so many operations, along an axis of that length, are worth a loop.

    Unrolled code is faster and keeps its zeros, but takes longer to compile.
    """
    return length > 1 and (work > 3000 or (work > MOST_IN_REGISTERS and length >= 32))


def unrolled(f: Callable, *arrays: Ids) -> Ids:
    """`f` on the scalars of arrays of one shape, unrolled."""
    results = list(map(f, *(array.ravel().tolist() for array in arrays)))
    return np.array(results, np.int64).reshape(arrays[0].shape)


def elementwise(g: Graph, f: Callable, *arrays: Ids) -> Ids:
    """`f` on the scalars of broadcast arrays; `f` uses nothing else but constants."""
    if any(array.shape != arrays[0].shape for array in arrays):
        arrays = tuple(np.broadcast_arrays(*arrays))
    shape, size = arrays[0].shape, arrays[0].size
    if (
        len(shape) > 1
        and size >= _LEAST_FLATTENED
        and all(is_few_runs(array.ravel()) for array in arrays)
    ):
        return elementwise(g, f, *(array.ravel() for array in arrays)).reshape(shape)
    if size <= MOST_IN_REGISTERS or not is_large(size, max(shape)):
        return unrolled(f, *arrays)
    if all(int(array.flat[0]) in g.values for array in arrays):
        # A large constant, such as a mask, has few distinct values. Each is folded once.
        operands = np.stack(arrays).reshape(len(arrays), -1)
        distinct, inverse = np.unique(operands, axis=1, return_inverse=True)
        if all(x in g.values for x in distinct.ravel().tolist()):
            return unrolled(f, *distinct)[inverse.ravel()].reshape(shape)
    contiguous = _contiguous_axis(arrays)
    axis = int(np.argmax(shape)) if contiguous is None else contiguous
    body: Callable = lambda _, row: ([], [elementwise(g, f, *row)])
    xs = [np.moveaxis(array, axis, 0) for array in arrays]
    spread = len(shape) == 1 or contiguous is not None
    return np.moveaxis(scan(g, body, [], [], xs, shape[axis], spread=spread)[1][0], 0, axis)


def _contiguous_axis(arrays: Sequence[Ids]) -> int | None:
    """A long axis along which all arrays are neighbours in memory or constant, to load vectors."""
    for axis, length in enumerate(arrays[0].shape):
        if length >= 8 and arrays[0].size <= length * MOST_IN_REGISTERS:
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
    lanes = parent.lanes
    if spread and lanes == 1:
        next_power_of_two = 1 << (length - 1).bit_length()
        lanes = min(g.width, next_power_of_two)
    region = Region("for", parent, lanes, length, reverse)
    region.control = g.new("counter", (), INDEX, region)
    carry = [open_carry(g, region, ids) for ids in first]
    rows = [row_at(g, x, region.control) for x in xs]
    following, ys = body(carry, rows)
    final = close_loop(g, region, first, carry, following)
    columns_of_xs = {
        x: column
        for row, array in zip(rows, xs, strict=True)
        for x, column in zip(row.ravel().tolist(), array.reshape(length, row.size).T, strict=True)
    }
    return final, [stacked(g, region, y, columns_of_xs) for y in ys]


def map_rows(g: Graph, f: Callable[[Arrays], Arrays], used: Sequence[Ids], xs: Arrays) -> Arrays:
    """`f` on each row of `xs`, by a loop that may take the SIMD lanes. `f` closes over `used`."""
    return scan(g, lambda _, row: ([], f(row)), used, [], xs, len(xs[0]), spread=True)[1]


def while_loop(
    g: Graph,
    continues: Callable[[Arrays], Ids],
    body: Callable[[Arrays], Arrays],
    used: Sequence[Ids],
    first: Arrays,
) -> Arrays:
    """Like `lax.while_loop`. Lanes that are done keep their values while the others go on."""
    parent = innermost(g, [*used, *first])
    region = Region("while", parent, parent.lanes)
    first = [in_active_lanes(g, parent, continues(first)), *first]  # The predicate is carried too.
    carry = [open_carry(g, region, ids) for ids in first]
    region.control = int(carry[0])
    following = body(carry[1:])
    following = [continues(following), *following]
    if region.lanes > 1:
        following = [
            elementwise(g, g.select, carry[0], new, old)
            for new, old in zip(following, carry, strict=True)
        ]
    return close_loop(g, region, first, carry, following)[1:]


def in_active_lanes(g: Graph, region: Region, predicate: Ids) -> Ids:
    """A predicate, but false in the lanes that have left a loop or a branch round the region.

    What such lanes compute is thrown away. It may be nonsense, which would keep a loop running.
    """
    if (active := active_lanes(region)) is None:
        return predicate
    return np.array(g.select(active, int(predicate), g.constant(False, BOOL)))


def active_lanes(region: Region) -> int | None:
    """The predicate of the nearest while loop or branch that lanes can leave; None without one."""
    while region.lanes > 1 and region.parent is not None:
        if region.kind in ("while", "when"):
            return region.control
        region = region.parent
    return None


def open_carry(g: Graph, region: Region, first: Ids) -> Ids:
    """What stands for a carried array inside its loop. `close_loop` gives it its values."""
    if first.size <= MOST_IN_REGISTERS:
        return unrolled(lambda x: g.new("carry", (), g.dtype(x), region), first)
    buffer = allocate(
        g, Buffer("carry", first.size, writer=region), g.dtype(int(first.flat[0])), region
    )
    region.buffers.append(buffer)
    return elements(g, buffer).reshape(first.shape)


def close_loop(g: Graph, region: Region, first: Arrays, carry: Arrays, following: Arrays) -> Arrays:
    """Connect the carries and place the region in its parent. Gives the final values."""
    parent = region.parent
    assert parent is not None
    for start, ids, end in zip(first, carry, following, strict=True):
        if ids.size > MOST_IN_REGISTERS:
            g.args[buffer_of(int(ids.flat[0]))].content = as_buffer(g, start), as_buffer(g, end)
            continue
        for x, a, b in zip(*(array.ravel().tolist() for array in (ids, start, end)), strict=True):
            region.carries[x] = g.scalar(a), g.scalar(b)
    region.node = g.new("region", region, BOOL, parent)

    def final_scalar(x: int) -> int:
        start, end = region.carries[x]
        if end in (x, start):  # The loop does not change it.
            return start
        if region.kind == "for" and g.regions[end] is not region:  # Each iteration sets the same.
            return end
        return g.shared("result", (x, region), g.dtype(x), parent)

    def final(ids: Ids) -> Ids:
        if ids.size <= MOST_IN_REGISTERS:
            return unrolled(final_scalar, ids)
        buffer = buffer_of(int(ids.flat[0]))
        alias = allocate(g, Buffer("alias", ids.size, buffer, region), g.dtypes[buffer], parent)
        return elements(g, alias).reshape(ids.shape)

    return [final(ids) for ids in carry]


def stacked(g: Graph, loop: Region, y: Ids, known: dict[int, Ids]) -> Ids:
    """The values of `y` in all iterations of a loop.

    `known` has those of some nodes already. Of the others, only those that change take memory.
    """
    flat, length = y.ravel().tolist(), loop.length
    stored = list(dict.fromkeys(x for x in flat if x not in known and g.innermost(x) is loop))
    columns = {}
    if stored:
        assert loop.parent is not None
        # A spread loop writes whole vectors, so its columns are contiguous and padded.
        height = max(length, loop.lanes) if loop.is_spread else length
        strides = (1, height) if loop.is_spread else (len(stored), 1)
        row = [g.scalar(x) for x in stored]
        buffer = Buffer("stacked", height * len(stored), row, loop, strides)
        node = allocate(g, buffer, g.dtype(stored[0]), loop.parent)
        loop.buffers.append(node)
        first_column = first_element(node) + strides[0] * np.arange(length)
        columns = {x: first_column + strides[1] * k for k, x in enumerate(stored)}
    result = np.empty((length, len(flat)), np.int64)
    for k, x in enumerate(flat):
        result[:, k] = columns[x] if x in columns else known.get(x, x)
    return result.reshape(length, *y.shape)
