"""The primitives that combine the entries along some axes: sums, extremes and matrix products."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from soromox.native.graph import _sums
from soromox.native.graph._graph import BOOL, Graph, Ids
from soromox.native.graph._memory import innermost
from soromox.native.rules._regions import elementwise, is_large, scan, unrolled
from soromox.native.rules._scalar_rules import SCALAR_RULES, is_nan

__all__ = ["REDUCTIONS"]

_LONG_ROW = 100  # terms; more are reduced by a loop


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
    step: Callable = lambda carry, x: ([unrolled(combine, carry[0], x[0])], [])
    (partial,), _ = scan(g, step, [], [pieces[0]], [pieces[1:]], len(pieces) - 1)
    return [*partial.tolist(), *row[whole:]]


def _reduction(op: str, neutral: float) -> Callable:
    def rule(g: Graph, dtype: np.dtype, x: Ids, axes: tuple, **_: Any) -> Ids:
        def reduce(row: list[int]) -> int:
            if op == "add" and (in_loop := _sums.total(g, row)) is not None:
                return in_loop
            combine = functools.partial(SCALAR_RULES[op], g)
            if len(row) > _LONG_ROW:
                row = _partial_results(g, combine, row)
            return functools.reduce(combine, row) if row else g.constant(neutral, dtype)

        if op == "add" and axes == (0,) and 1 < len(x) <= g.width:
            _sums.sum_side_by_side(g, x.reshape(len(x), x[0].size).T.tolist())
        return _along_rows(g, reduce, x, axes)

    return rule


def _cumulative(op: str) -> Callable:
    def rule(g: Graph, dtype: np.dtype, x: Ids, axis: int, reverse: bool) -> Ids:
        def accumulate(row: list[int]) -> Any:
            if op == "add" and (in_loop := _sums.running_sums(g, row, reverse)) is not None:
                return in_loop
            order = slice(None, None, -1 if reverse else 1)
            return list(itertools.accumulate(row[order], functools.partial(SCALAR_RULES[op], g)))[
                order
            ]

        return np.moveaxis(_along_rows(g, accumulate, x, (axis,)), -1, axis)

    return rule


def _position_of_extreme(comparison: str) -> Callable:
    def rule(g: Graph, dtype: np.dtype, x: Ids, axes: tuple, **_: Any) -> Ids:
        def winner(row: list[int], start: int) -> tuple[int, int]:
            """Of a tournament, whose matches a processor can play side by side."""
            if len(row) == 1:
                return row[0], g.constant(start, dtype)
            half = len(row) // 2
            (a, at_a), (b, at_b) = winner(row[:half], start), winner(row[half:], start + half)
            keep = g.apply("or", g.apply(comparison, a, b), is_nan(g, a))  # The first NaN wins.
            return g.select(keep, a, b), g.select(keep, at_a, at_b)

        position = lambda row: winner(row, 0)[1]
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
    """(batch, m, k) and (batch, n, k) give (batch, m, n). If large, the longest axis is a loop."""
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
        add, mul = (functools.partial(SCALAR_RULES[op], g) for op in ("or", "and"))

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


def _subtract_product(g: Graph, dtype: np.dtype, A: Ids, F: Ids, U: Ids) -> Ids:
    """A − Fᵀ U. Either loop leaves it in memory row by row, so that it is quick to copy."""

    def updated(line: Ids, vectors: Ids, weights: Ids) -> Ids:
        def entry(a: int, *terms: int) -> int:
            return functools.reduce(g.sub, map(g.mul, terms[: len(F)], terms[len(F) :]), a)

        return elementwise(g, entry, line, *vectors, *map(np.asarray, weights))

    lanes_are_free = g.width > innermost(g, [A, F, U]).lanes == 1
    if lanes_are_free:
        of_column: Callable = lambda _, x: ([], [updated(x[0], F, x[1])])
        return scan(g, of_column, [F], [], [A.T, U.T], A.shape[1], spread=True)[1][0].T
    of_row: Callable = lambda _, x: ([], [updated(x[0], U, x[1])])
    return scan(g, of_row, [U], [], [A, F.T], len(A))[1][0]


# (graph, dtype of the result, *arrays, **params) -> array
REDUCTIONS: dict[str, Callable] = {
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
    "argmax": _position_of_extreme("ge"),
    "argmin": _position_of_extreme("le"),
    "dot_general": _dot_general,
    "subtract_product": _subtract_product,
}
