"""What each of JAX's array primitives does to arrays of ids."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from soromox.native import _indexing, _sums
from soromox.native._graph import BOOL, Graph, Ids
from soromox.native._memory import constants
from soromox.native._operations import OPERATIONS, Unsupported
from soromox.native._regions import each, elementwise, is_large, scan
from soromox.native._tables import lookup_rule
from soromox.native._trigonometry import sine

__all__ = ["MOVES", "RULES"]

_LONG_ROW = 100  # terms; more are reduced by a loop


def _like(g: Graph, value: float, x: int) -> int:
    return g.constant(np.array(value).astype(g.dtype(x)), g.dtype(x))


def _integer_pow(g: Graph, x: int, y: int, **_: Any) -> int:
    if y < 0:
        return g.div(_like(g, 1, x), _integer_pow(g, x, -y))
    if y < 2:
        return x if y else _like(g, 1, x)
    return g.mul(_integer_pow(g, x, y // 2), _integer_pow(g, x, y - y // 2))


def _polynomial(g: Graph, x: int, *coefficients: int, **_: Any) -> int:
    """By Horner's rule. The constant term comes first."""
    return functools.reduce(lambda rest, a: g.add(g.mul(rest, x), a), reversed(coefficients))


def _select_n(g: Graph, which: int, *cases: int, **_: Any) -> int:
    if g.dtype(which) == BOOL:
        return g.select(which, cases[-1], cases[0])
    chosen = cases[0]
    for k, case in enumerate(cases[1:], 1):
        chosen = g.select(g.apply("ge", which, _like(g, k, which)), case, chosen)
    return chosen


def _sign(g: Graph, x: int, **_: Any) -> int:
    zero = _like(g, 0, x)
    return g.select(
        g.apply("gt", x, zero), _like(g, 1, x), g.select(g.apply("lt", x, zero), _like(g, -1, x), x)
    )


def _round(g: Graph, x: int, rounding_method: int) -> int:
    if rounding_method:  # to the nearest even number
        return g.apply("rint", x)
    below_half = float(np.nextafter(g.dtype(x).type(0.5), 0))
    return g.mul(_sign(g, x), g.apply("floor", g.add(g.apply("abs", x), _like(g, below_half, x))))


def _is_nan(g: Graph, x: int) -> int:
    return g.apply("ne", x, x)


def _not(g: Graph, x: int, **_: Any) -> int:
    return g.apply("xor", x, _like(g, -1, x))


def _shift(op: str) -> Callable:
    """As in XLA, a count that is negative or too large shifts all bits out."""

    def rule(g: Graph, x: int, count: int) -> int:
        last = _like(g, 8 * g.dtype(x).itemsize - 1, x)
        fits = g.apply("eq", g.apply("and", count, last), count)
        shifted = g.apply(op, x, g.select(fits, count, last))
        return shifted if op == "ashr" else g.select(fits, shifted, _like(g, 0, x))

    return rule


def _bitcast(g: Graph, x: int, new_dtype: np.dtype) -> int:
    dtype = np.dtype(new_dtype)
    if dtype.itemsize != g.dtype(x).itemsize:
        raise Unsupported("it reads the bits of a number as a type of another size")
    if x in g.values:
        return g.constant(g.dtype(x).type(g.values[x]).view(dtype), dtype)
    return g.shared("bitcast", (g.scalar(x),), dtype, g.innermost(x))


def _plain(op: str) -> Callable:
    return lambda g, *xs, **_: g.apply(op, *xs)


def _logical(op: str, absorbing: bool) -> Callable:
    def rule(g: Graph, a: int, b: int, **_: Any) -> int:
        for x, other in ((a, b), (b, a)):
            if isinstance(g.values.get(x), bool):
                return x if g.values[x] == absorbing else other
        return g.apply(op, a, b)

    return rule


# (graph, *scalars, **params) -> scalar
_SCALAR: dict[str, Callable] = {
    **{op: _plain(op) for op in OPERATIONS},
    **{
        op: lambda g, *xs, _op=op, **_: getattr(g, _op)(*xs)
        for op in ("add", "sub", "mul", "div", "rem", "neg")
    },
    "and": _logical("and", False),
    "or": _logical("or", True),
    "not": _not,
    "shift_left": _shift("shl"),
    "shift_right_logical": _shift("lshr"),
    "shift_right_arithmetic": _shift("ashr"),
    "bitcast_convert_type": _bitcast,
    "add_any": lambda g, a, b: g.add(a, b),
    "abs": lambda g, x: g.apply("abs", x) if g.dtype(x).kind == "f" else g.mul(_sign(g, x), x),
    "sin": lambda g, x, **_: sine(g, x, "sin"),
    "cos": lambda g, x, **_: sine(g, x, "cos"),
    "sign": _sign,
    "round": _round,
    "select_n": _select_n,
    "clamp": lambda g, low, x, high: g.apply("min", g.apply("max", x, low), high),
    "integer_pow": _integer_pow,
    "polynomial": _polynomial,
    "fmuladd": lambda g, a, b, c, **_: g.add(g.mul(a, b), c),
    "square": lambda g, x: g.mul(x, x),
    "one_minus_square": lambda g, x: g.mul(g.sub(_like(g, 1, x), x), g.add(_like(g, 1, x), x)),
    "pow": lambda g, x, y: g.apply("pow", x, g.convert(y, g.dtype(x))),
    "rsqrt": lambda g, x, **_: g.div(_like(g, 1, x), g.apply("sqrt", x)),
    "logistic": lambda g, x, **_: g.div(
        _like(g, 1, x), g.add(_like(g, 1, x), g.apply("exp", g.neg(x)))
    ),
    "is_finite": lambda g, x: g.apply("lt", g.apply("abs", x), _like(g, math.inf, x)),
    "convert_element_type": lambda g, x, new_dtype, **_: g.convert(x, np.dtype(new_dtype)),
    # The total order that `searchsorted` uses, in which NaN comes last.
    "le_to": lambda g, a, b: g.apply("or", g.apply("le", a, b), _is_nan(g, b)),
    "lt_to": lambda g, a, b: _not(g, _SCALAR["le_to"](g, b, a)),
}


def _elementwise(name: str) -> Callable:
    if name in ("add", "sub", "mul"):  # most of all the work, so without the detour
        return lambda g, dtype, a, b, **_: elementwise(g, getattr(g, name), a, b)
    return lambda g, dtype, *arrays, **params: elementwise(
        g, functools.partial(_SCALAR[name], g, **params), *arrays
    )


def _broadcast_in_dim(x: Ids, shape: tuple, broadcast_dimensions: tuple, **_: Any) -> Ids:
    sizes = dict(zip(broadcast_dimensions, x.shape, strict=True))
    x = x.transpose(np.argsort(broadcast_dimensions).astype(int))
    return np.broadcast_to(x.reshape([sizes.get(axis, 1) for axis in range(len(shape))]), shape)


def _slice(x: Ids, start_indices: tuple, limit_indices: tuple, strides: tuple | None) -> Ids:
    return x[tuple(map(slice, start_indices, limit_indices, strides or (1,) * x.ndim))]


def _pad(x: Ids, fill: Ids, padding_config: tuple) -> Ids:
    for axis, (low, high, interior) in enumerate(padding_config):
        x = np.moveaxis(x, axis, 0)
        size = low + high + len(x) + max(len(x) - 1, 0) * interior
        places = low + (interior + 1) * np.arange(len(x))
        inside, padded = (places >= 0) & (places < size), np.full((size, *x.shape[1:]), fill)
        padded[places[inside]] = x[inside]
        x = np.moveaxis(padded, 0, axis)
    return x


# (*arrays, **params) -> array or list of arrays. These only move ids, so they cost nothing.
MOVES: dict[str, Callable] = {
    **dict.fromkeys(("copy", "copy_p", "stop_gradient", "name"), lambda x, **_: x),
    **dict.fromkeys(("reshard", "sharding_constraint"), lambda x, **_: x),
    **dict.fromkeys(("optimization_barrier", "device_put"), lambda *xs, **_: list(xs)),
    "broadcast_in_dim": _broadcast_in_dim,
    "concatenate": lambda *xs, dimension: np.concatenate(xs, dimension),
    "pad": _pad,
    "reshape": lambda x, new_sizes, dimensions, **_: (
        x.transpose(dimensions) if dimensions else x
    ).reshape(new_sizes),
    "rev": lambda x, dimensions: np.flip(x, dimensions),
    "slice": _slice,
    "split": lambda x, sizes, axis: np.split(x, np.cumsum(sizes)[:-1], axis),
    "squeeze": lambda x, dimensions: np.squeeze(x, dimensions),
    "stack": lambda *xs, axis: np.stack(xs, axis),
    "tile": lambda x, reps: np.tile(x, reps),
    "transpose": lambda x, permutation: x.transpose(permutation),
    "unstack": lambda x, axis: list(np.moveaxis(x, axis, 0)),
}


def _along_rows(g: Graph, f: Callable[[list[int]], Any], x: Ids, axes: tuple) -> Ids:
    """`f` on each list of the scalars along `axes`. Its results go on the last axis."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    shape = [x.shape[axis] for axis in kept]
    rows = x.transpose([*kept, *axes]).reshape(
        math.prod(shape), math.prod(x.shape[axis] for axis in axes)
    )
    of_row = lambda row: np.array(f(row.tolist()), np.int64)
    if is_large(x.size // 8, len(rows)) and len(rows) >= rows.shape[1] // 4:
        results = scan(g, lambda _, row: ([], [of_row(*row)]), [], [], [rows], len(rows))[1][0]
    else:
        results = np.array([of_row(row) for row in rows])
    return results.reshape((*shape, *results.shape[1:]))


def _partial_results(g: Graph, combine: Callable, row: list[int]) -> list[int]:
    """A few values that reduce to what `row` does, from a loop over eight at a time."""
    whole = len(row) - len(row) % 8
    pieces = np.array(row[:whole]).reshape(-1, 8)
    step: Callable = lambda carry, x: ([each(combine, carry[0], x[0])], [])
    (partial,), _ = scan(g, step, [], [pieces[0]], [pieces[1:]], len(pieces) - 1)
    return [*partial.tolist(), *row[whole:]]


def _reduction(op: str, neutral: float) -> Callable:
    def rule(g: Graph, dtype: np.dtype, x: Ids, axes: tuple, **_: Any) -> Ids:
        def reduce(row: list[int]) -> int:
            if op == "add" and (in_loop := _sums.total(g, row)) is not None:
                return in_loop
            combine = functools.partial(_SCALAR[op], g)
            if len(row) > _LONG_ROW:
                row = _partial_results(g, combine, row)
            return functools.reduce(combine, row) if row else g.constant(neutral, dtype)

        return _along_rows(g, reduce, x, axes)

    return rule


def _cumulative(op: str) -> Callable:
    def rule(g: Graph, dtype: np.dtype, x: Ids, axis: int, reverse: bool) -> Ids:
        def accumulate(row: list[int]) -> Any:
            if op == "add" and (in_loop := _sums.running_sums(g, row, reverse)) is not None:
                return in_loop
            order = slice(None, None, -1 if reverse else 1)
            return list(itertools.accumulate(row[order], functools.partial(_SCALAR[op], g)))[order]

        return np.moveaxis(_along_rows(g, accumulate, x, (axis,)), -1, axis)

    return rule


def _extremum(comparison: str) -> Callable:
    def rule(g: Graph, dtype: np.dtype, x: Ids, axes: tuple, **_: Any) -> Ids:
        def position(row: list[int]) -> int:
            best, where = row[0], g.constant(0, dtype)
            for k, value in enumerate(row[1:], 1):  # the first NaN wins
                keep = g.apply("or", g.apply(comparison, best, value), _is_nan(g, best))
                best, where = (
                    g.select(keep, best, value),
                    g.select(keep, where, g.constant(k, dtype)),
                )
            return where

        return _along_rows(g, position, x, axes)

    return rule


def _dot_general(
    g: Graph, dtype: np.dtype, a: Ids, b: Ids, dimension_numbers: tuple, **_: Any
) -> Ids:
    stacks, free_shapes = [], []
    for x, summed, batch in zip((a, b), *dimension_numbers, strict=True):
        free = [axis for axis in range(x.ndim) if axis not in (*summed, *batch)]
        sizes = [[x.shape[axis] for axis in axes] for axes in (batch, free, summed)]
        if x.size and g.dtype(int(x.flat[0])) != dtype:
            x = elementwise(g, lambda v: g.convert(v, dtype), x)
        stacks.append(
            x.transpose([*batch, *free, *summed]).reshape([math.prod(size) for size in sizes])
        )
        free_shapes += sizes[1]
    return _products(g, dtype, *stacks).reshape((*sizes[0], *free_shapes))


def _products(g: Graph, dtype: np.dtype, a: Ids, b: Ids) -> Ids:
    """(batch, m, k) and (batch, n, k) give (batch, m, n)."""
    shape = batch, m, n = len(a), a.shape[1], b.shape[1]
    if is_large(a.size * n, max(shape)):
        if batch == max(shape):
            body: Callable = lambda _, x: ([], [_products(g, dtype, x[0][None], x[1][None])[0]])
            return scan(g, body, [], [], [a, b], batch)[1][0]
        if n > m:
            return _products(g, dtype, b, a).swapaxes(1, 2)
        body = lambda _, x: ([], [_products(g, dtype, x[0][:, None], b)[:, 0]])
        return scan(g, body, [b], [], [a.swapaxes(0, 1)], m)[1][0].swapaxes(0, 1)
    zero, add, mul = g.constant(0, dtype), g.add, g.mul
    if dtype == BOOL:
        add, mul = (functools.partial(_SCALAR[op], g) for op in ("or", "and"))

    def dot(row: list[int], column: list[int]) -> int:
        total = zero
        for x, y in zip(row, column, strict=True):
            if x != zero and y != zero:
                total = add(total, mul(x, y))
            else:
                g.dropped.add(y if x == zero else x)
        return total

    pairs = zip(a.tolist(), b.tolist(), strict=True)
    return np.array(
        [dot(row, column) for A, B in pairs for row in A for column in B], np.int64
    ).reshape(shape)


def _iota(
    g: Graph, _: np.dtype, /, dtype: np.dtype, shape: tuple, dimension: int, **__: Any
) -> Ids:
    return _broadcast_in_dim(
        constants(g, np.arange(shape[dimension]), np.dtype(dtype)), shape, (dimension,)
    )


def _empty(g: Graph, dtype: np.dtype, /, shape: tuple = (), **_: Any) -> Ids:
    return np.full(shape, g.constant(0, dtype))


def _move(f: Callable) -> Callable:
    return lambda g, dtype, /, *arrays, **params: f(*arrays, **params)


# (graph, dtype of the result, *arrays, **params) -> array or list of arrays
RULES: dict[str, Callable] = {
    **{name: _elementwise(name) for name in _SCALAR},
    **{name: _move(f) for name, f in MOVES.items()},
    "reduce_sum": _reduction("add", 0),
    "reduce_prod": _reduction("mul", 1),
    "reduce_max": _reduction("max", -math.inf),
    "reduce_min": _reduction("min", math.inf),
    "reduce_and": _reduction("and", True),
    "reduce_or": _reduction("or", False),
    **{
        f"cum{name}": _cumulative(op)
        for name, op in dict(sum="add", prod="mul", max="max", min="min").items()
    },
    "argmax": _extremum("ge"),
    "argmin": _extremum("le"),
    "dot_general": _dot_general,
    "iota": _iota,
    **dict.fromkeys(("empty", "empty2"), _empty),
    "dynamic_slice": _indexing.dynamic_slice,
    "dynamic_update_slice": _indexing.dynamic_update_slice,
    "gather": _indexing.gather,
    "table_lookup": lookup_rule,
    "scatter": functools.partial(_indexing.scatter, lambda g, old, new: new),
    **{
        f"scatter-{op}": functools.partial(_indexing.scatter, _SCALAR[op])
        for op in ("add", "sub", "mul", "min", "max")
    },
}
