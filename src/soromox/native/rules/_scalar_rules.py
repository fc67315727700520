"""The primitives that work entry by entry, each as a rule for one entry."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from soromox.native.graph._graph import BOOL, Graph
from soromox.native.graph._operations import OPERATIONS, Unsupported
from soromox.native.rules._trigonometry import sine

__all__ = ["SCALAR_RULES", "is_nan"]


def _constant_like(g: Graph, value: float, x: int) -> int:
    """The value in the type of x."""
    return g.constant(np.array(value).astype(g.dtype(x)), g.dtype(x))


def _integer_pow(g: Graph, x: int, y: int, **_: Any) -> int:
    if y < 0:
        return g.div(_constant_like(g, 1, x), _integer_pow(g, x, -y))
    if y < 2:
        return x if y else _constant_like(g, 1, x)
    return g.mul(_integer_pow(g, x, y // 2), _integer_pow(g, x, y - y // 2))


def _polynomial(g: Graph, x: int, *coefficients: int, **_: Any) -> int:
    """By Horner's rule. The constant term comes first."""
    return functools.reduce(lambda rest, a: g.add(g.mul(rest, x), a), reversed(coefficients))


def _select_n(g: Graph, which: int, *cases: int, **_: Any) -> int:
    if g.dtype(which) == BOOL:
        return g.select(which, cases[-1], cases[0])
    chosen = cases[0]
    for k, case in enumerate(cases[1:], 1):
        chosen = g.select(g.apply("ge", which, _constant_like(g, k, which)), case, chosen)
    return chosen


def _sign(g: Graph, x: int, **_: Any) -> int:
    zero = _constant_like(g, 0, x)
    return g.select(
        g.apply("gt", x, zero),
        _constant_like(g, 1, x),
        g.select(g.apply("lt", x, zero), _constant_like(g, -1, x), x),
    )


def _round(g: Graph, x: int, rounding_method: int) -> int:
    if rounding_method:  # to the nearest even number
        return g.apply("rint", x)
    below_half = float(np.nextafter(g.dtype(x).type(0.5), 0))
    return g.mul(
        _sign(g, x), g.apply("floor", g.add(g.apply("abs", x), _constant_like(g, below_half, x)))
    )


def is_nan(g: Graph, x: int) -> int:
    return g.apply("ne", x, x)


def _not(g: Graph, x: int, **_: Any) -> int:
    return g.apply("xor", x, _constant_like(g, -1, x))


def _shift(op: str) -> Callable:
    """As in XLA, a count that is negative or too large shifts all bits out."""

    def rule(g: Graph, x: int, count: int) -> int:
        last = _constant_like(g, 8 * g.dtype(x).itemsize - 1, x)
        fits = g.apply("eq", g.apply("and", count, last), count)
        shifted = g.apply(op, x, g.select(fits, count, last))
        return shifted if op == "ashr" else g.select(fits, shifted, _constant_like(g, 0, x))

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


def _folding(op: str) -> Callable:
    """The graph has a method for it, which folds zeros and ones."""
    return lambda g, *xs, **_: getattr(g, op)(*xs)


def _logical(op: str, absorbing: bool) -> Callable:
    """A constant operand that equals `absorbing` is the result, and any other has no effect."""

    def rule(g: Graph, a: int, b: int, **_: Any) -> int:
        for x, other in ((a, b), (b, a)):
            if isinstance(g.values.get(x), bool):
                return x if g.values[x] == absorbing else other
        return g.apply(op, a, b)

    return rule


# (graph, *scalars, **params) -> scalar
SCALAR_RULES: dict[str, Callable] = {
    **{op: _plain(op) for op in OPERATIONS},
    **{op: _folding(op) for op in ("add", "sub", "mul", "div", "rem", "neg")},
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
    "one_minus_square": lambda g, x: g.mul(
        g.sub(_constant_like(g, 1, x), x), g.add(_constant_like(g, 1, x), x)
    ),
    "pow": lambda g, x, y: g.apply("pow", x, g.convert(y, g.dtype(x))),
    "rsqrt": lambda g, x, **_: g.div(_constant_like(g, 1, x), g.apply("sqrt", x)),
    "logistic": lambda g, x, **_: g.div(
        _constant_like(g, 1, x), g.add(_constant_like(g, 1, x), g.apply("exp", g.neg(x)))
    ),
    "is_finite": lambda g, x: g.apply("lt", g.apply("abs", x), _constant_like(g, math.inf, x)),
    "convert_element_type": lambda g, x, new_dtype, **_: g.convert(x, np.dtype(new_dtype)),
    # The total order that `searchsorted` uses, in which NaN comes last.
    "le_to": lambda g, a, b: g.apply("or", g.apply("le", a, b), is_nan(g, b)),
    "lt_to": lambda g, a, b: _not(g, SCALAR_RULES["le_to"](g, b, a)),
}
