"""Sine and cosine as polynomials, since a call to libm would take the SIMD lanes one by one."""

import math
from fractions import Fraction

import numpy as np

from soromox.native._graph import Graph
from soromox.native._regions import when

__all__ = ["sine"]

_DOUBLE = np.dtype(np.float64)
_LIMIT = 1e6  # beyond it the reduction loses digits, and libm takes over
_TERMS = 11  # on [−π/2, π/2] the first dropped one is under 2e-18
_PI = Fraction("3.14159265358979323846264338327950288419716939937510")


def _split(number: Fraction) -> list[float]:
    """Three parts, of which the first two have exact products with any integer up to 2²¹."""
    first = Fraction(round(number * 2**29), 2**29)
    second = Fraction(round((number - first) * 2**60), 2**60)
    return [float(first), float(second), float(number - first - second)]


def sine(g: Graph, x: int, name: str) -> int:
    """ "sin" or "cos" of x, as ±sin(x − nπ) for whole or half n (Cody and Waite 1980)."""
    if x in g.values:
        return g.apply(name, x)
    number = lambda value: g.constant(value, _DOUBLE)
    wide, shift = g.convert(x, _DOUBLE), number(0.5 if name == "cos" else 0.0)
    turns = g.apply("rint", g.add(g.mul(wide, number(1 / math.pi)), shift))
    r = wide
    for part in _split(_PI):
        r = g.sub(r, g.mul(g.sub(turns, shift), number(part)))
    square, series = g.mul(r, r), number(0.0)
    for k in range(_TERMS - 1, 0, -1):
        series = g.mul(square, g.add(series, number((-1) ** k / math.factorial(2 * k + 1))))
    value, half = g.add(r, g.mul(r, series)), g.mul(turns, number(0.5))
    value = g.select(g.apply("eq", half, g.apply("floor", half)), value, g.neg(value))
    huge = g.apply("gt", g.apply("abs", wide), number(_LIMIT))
    exact = when(g, huge, lambda xs: [np.array(g.apply(name, int(xs[0])))], [np.array(wide)])
    return g.convert(g.select(huge, int(exact[0]), value), g.dtype(x))
