"""Sine and cosine as polynomials, since a call to libm would take the SIMD lanes one by one."""

import math
from fractions import Fraction

import numpy as np

from soromox.native.graph._graph import Graph
from soromox.native.rules._branches import when

__all__ = ["polynomial_sine", "sine"]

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
    """The sine of x, or its cosine if `name` is "cos"."""
    if x in g.values:
        return g.apply(name, x)
    angle = g.convert(x, _DOUBLE)
    value = polynomial_sine(g, angle, name)
    is_huge = g.apply("gt", g.apply("abs", angle), g.constant(_LIMIT, _DOUBLE))
    by_library = lambda operands: [np.array(g.apply(name, int(operands[0])))]
    (of_huge,) = when(g, is_huge, by_library, [np.array(angle)])
    return g.convert(g.select(is_huge, int(of_huge), value), g.dtype(x))


def polynomial_sine(g: Graph, angle: int, name: str) -> int:
    """As ±sin(angle − nπ) for a whole or half n (Cody and Waite 1980), in double precision."""
    number = lambda value: g.constant(value, _DOUBLE)
    shift = number(0.5 if name == "cos" else 0.0)
    half_turns = g.apply("rint", g.add(g.mul(angle, number(1 / math.pi)), shift))
    rest = angle
    for part in _split(_PI):
        rest = g.sub(rest, g.mul(g.sub(half_turns, shift), number(part)))
    square, series = g.mul(rest, rest), number(0.0)
    for k in range(_TERMS - 1, 0, -1):
        series = g.mul(square, g.add(series, number((-1) ** k / math.factorial(2 * k + 1))))
    value, turns = g.add(rest, g.mul(rest, series)), g.mul(half_turns, number(0.5))
    return g.select(g.apply("eq", turns, g.apply("floor", turns)), value, g.neg(value))
