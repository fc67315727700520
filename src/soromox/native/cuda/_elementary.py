"""The C library's functions in terms of arithmetic, since a GPU's kernel links against nothing.

Each is written in JAX for one double, and becomes a part of the graph. It reduces its argument to a
short interval and sums a series there, whose first dropped term is below the rounding error. The
formulas are in the NIST Digital Library of Mathematical Functions, chapters 4 and 7.
"""

import functools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr
from jaxtyping import Array, Float

from soromox.native._sharding import without_mesh
from soromox.native.graph._graph import Graph
from soromox.native.graph._interpreter import evaluate
from soromox.native.rules._trigonometry import polynomial_sine

__all__ = ["SUBSTITUTES"]

Number = Float[Array, ""]

_DOUBLE = np.dtype(np.float64)
# ln 2 and 2π as sums of two doubles. The first part of ln 2 has exact products with exponents.
_LN2, _LN2_REST = 0.6931471803691238, 1.9082149292705877e-10
_TURN, _TURN_REST = 2 * math.pi, 2.4492935982947064e-16
_FRACTION_BITS, _EXPONENT_BIAS = 52, 1023
_HUGE = 1e10  # Beyond it, 1 + x² rounds to x².


def _series(x: Number, coefficients: Sequence[float]) -> Number:
    """By Horner's rule. The constant term comes first."""
    total = jnp.asarray(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def _bits(x: Number) -> Array:
    return jax.lax.bitcast_convert_type(x, np.int64)


def _from_bits(bits: Array) -> Number:
    return jax.lax.bitcast_convert_type(bits, np.float64)


def _with_sign_of(x: Number, value: Number) -> Number:
    return jnp.where(_bits(x) < 0, -value, value)


def _split(x: Number) -> tuple[Number, Number]:
    """m in [1, 2) and a whole e, such that a positive and finite x is m · 2ᵉ."""
    is_subnormal = x < np.finfo(np.float64).tiny
    bits = _bits(jnp.where(is_subnormal, x * 2.0**64, x))
    exponent = (bits >> _FRACTION_BITS) - _EXPONENT_BIAS
    mantissa = _from_bits(bits - (exponent << _FRACTION_BITS))
    return mantissa, (exponent - jnp.where(is_subnormal, 64, 0)).astype(np.float64)


def _scaled(x: Number, exponent: Number) -> Number:
    """x · 2ᵉ for a whole e. It takes two factors, since 2ᵉ itself may be out of range."""
    whole = jnp.clip(exponent, -2000, 2000).astype(np.int64)
    power = lambda e: _from_bits((e + _EXPONENT_BIAS) << _FRACTION_BITS)
    return x * power(whole >> 1) * power(whole - (whole >> 1))


# Exponentials and logarithms.


def _small_expm1(x: Number) -> Number:
    """For |x| up to ln 2 / 2."""
    return x + x * x * _series(x, [1 / math.factorial(k) for k in range(2, 15)])


def _exp_parts(x: Number) -> tuple[Number, Number]:
    """p and a whole k, such that eˣ = (1 + p) · 2ᵏ."""
    x = jnp.clip(x, -800, 800)
    k = jnp.rint(x / math.log(2))
    return _small_expm1(x - k * _LN2 - k * _LN2_REST), k


def _exp(x: Number) -> Number:
    p, k = _exp_parts(x)
    return _scaled(1 + p, k)


def _exp2(x: Number) -> Number:
    x = jnp.clip(x, -1100, 1100)
    k = jnp.rint(x)
    return _scaled(1 + _small_expm1((x - k) * math.log(2)), k)


def _expm1(x: Number) -> Number:
    p, k = _exp_parts(jnp.maximum(x, -50))
    return _scaled(p + (1 - _scaled(jnp.ones(()), -k)), k)


def _log_parts(x: Number) -> tuple[Number, Number]:
    """ln m and a whole e, such that x = m · 2ᵉ with m near 1. It sums 2 atanh((m − 1)/(m + 1))."""
    m, e = _split(x)
    is_high = m > math.sqrt(2)
    m, e = jnp.where(is_high, m / 2, m), jnp.where(is_high, e + 1, e)
    s = (m - 1) / (m + 1)
    return 2 * s + s**3 * _series(s * s, [2 / k for k in range(3, 23, 2)]), e


def _as_logarithm(x: Number, value: Number) -> Number:
    """`value` for a positive and finite x, and otherwise what any logarithm gives."""
    at_the_ends = jnp.where(x == 0, -np.inf, jnp.where(x > 0, np.inf, np.nan))
    return jnp.where((x > 0) & (x < np.inf), value, at_the_ends)


def _log(x: Number) -> Number:
    log_m, e = _log_parts(x)
    return _as_logarithm(x, e * _LN2 + (e * _LN2_REST + log_m))


def _log2(x: Number) -> Number:
    log_m, e = _log_parts(x)
    return _as_logarithm(x, e + log_m / math.log(2))


def _log1p(x: Number) -> Number:
    """The second term restores what is lost in rounding 1 + x."""
    rounded = 1 + x
    return _as_logarithm(rounded, _log(rounded) + (x - (rounded - 1)) / rounded)


def _pow(x: Number, y: Number) -> Number:
    """2 to the power y·e + y·log₂ m, for |x| = m · 2ᵉ. Its error grows in proportion to |y|."""
    size, bounded = jnp.abs(x), jnp.clip(y, -1e30, 1e30)
    log_m, e = _log_parts(size)
    leading = _from_bits(_bits(bounded) & -(1 << 26))  # Its product with e is exact.
    exact, rest = leading * e, (bounded - leading) * e + bounded * log_m / math.log(2)
    k = jnp.rint(exact + rest)
    fraction = jnp.clip(exact - k + rest, -1, 1)
    value = _scaled(1 + _small_expm1(fraction * math.log(2)), k)
    at_the_ends = jnp.where((size == 0) == (y < 0), np.inf, 0.0)
    value = jnp.where((size == 0) | (size == np.inf), at_the_ends, value)
    is_whole = jnp.floor(y) == y
    is_odd = is_whole & (jnp.floor(y / 2) != y / 2)
    value = jnp.where(is_odd, _with_sign_of(x, value), value)
    is_undefined = jnp.isnan(x) | jnp.isnan(y) | ((x < 0) & (x > -np.inf) & ~is_whole)
    return jnp.where((y == 0) | (x == 1), 1.0, jnp.where(is_undefined, np.nan, value))


def _cbrt(x: Number) -> Number:
    """A step of Newton's method restores the digits that the logarithm has lost."""
    root = _with_sign_of(x, _exp(_log(jnp.abs(x)) / 3))
    return jnp.where((x == 0) | jnp.isinf(x), x, root + (x / root**2 - root) / 3)


# Hyperbolic functions. They take e^|x| as a square, which overflows no sooner than they do.


def _sinh(x: Number) -> Number:
    p = _expm1(jnp.abs(x) / 2)
    value = jnp.where(
        p > _HUGE, (p + 1) / 2 * (p + 1), (p + p / (p + 1)) * (p + 1 + 1 / (p + 1)) / 2
    )
    return _with_sign_of(x, value)


def _cosh(x: Number) -> Number:
    root = _exp(jnp.abs(x) / 2)
    return root / 2 * root + 0.5 / root**2


def _tanh(x: Number) -> Number:
    p = _expm1(-2 * jnp.abs(x))
    return _with_sign_of(x, -p / (p + 2))


def _asinh(x: Number) -> Number:
    size = jnp.abs(x)
    moderate = _log1p(size + size**2 / (1 + jnp.sqrt(1 + size**2)))
    return _with_sign_of(x, jnp.where(size > _HUGE, _log(size) + math.log(2), moderate))


def _acosh(x: Number) -> Number:
    moderate = _log1p(x - 1 + jnp.sqrt(x - 1) * jnp.sqrt(x + 1))
    return jnp.where(x > _HUGE, _log(x) + math.log(2), moderate)


def _atanh(x: Number) -> Number:
    size = jnp.abs(x)
    return _with_sign_of(x, _log1p(2 * size / (1 - size)) / 2)


# Angles.


def _atan2(y: Number, x: Number) -> Number:
    """The angle is reflected into [0, π/4], and from its upper half turned back by π/4."""
    low, high = jnp.minimum(jnp.abs(x), jnp.abs(y)), jnp.maximum(jnp.abs(x), jnp.abs(y))
    slope = jnp.where(high == 0, 0.0, jnp.where(low == high, 1.0, low / high))
    is_turned = slope > math.tan(math.pi / 8)
    t = jnp.where(is_turned, (slope - 1) / (slope + 1), slope)
    angle = t + t**3 * _series(t * t, [(-1) ** k / (2 * k + 1) for k in range(1, 21)])
    angle = jnp.where(is_turned, math.pi / 4 + angle, angle)
    angle = jnp.where(jnp.abs(y) > jnp.abs(x), math.pi / 2 - angle, angle)
    return _with_sign_of(y, jnp.where(_bits(x) < 0, math.pi - angle, angle))


def _remainder(x: Number, y: Number) -> Number:
    """Long division in base 2, in which every subtraction is exact."""
    divisor = jnp.abs(y)
    mantissa, _ = _split(divisor)
    is_defined = jnp.isfinite(x) & (divisor > 0)

    def subtract(rest: Number) -> Number:
        own_mantissa, exponent = _split(rest)
        return rest - _scaled(mantissa, jnp.where(mantissa > own_mantissa, exponent - 1, exponent))

    first = jnp.where(is_defined, jnp.abs(x), np.nan)
    return _with_sign_of(x, jax.lax.while_loop(lambda rest: rest >= divisor, subtract, first))


def _without_whole_turns(x: Number) -> Number:
    """Beyond 10¹⁶, where neighbouring doubles are a radian apart, it takes 2π as rounded."""
    rest = _remainder(x, jnp.asarray(_TURN))
    return jnp.where(jnp.abs(x) < 1e16, rest - (x - rest) / _TURN * _TURN_REST, rest)


# The error function.


def _small_erf(x: Number) -> Number:
    """For |x| up to 1."""
    terms = [(-1) ** k / (math.factorial(k) * (2 * k + 1)) for k in range(19)]
    return 2 / math.sqrt(math.pi) * x * _series(x * x, terms)


def _large_erfc(x: Number) -> Number:
    """For x from 1 on, by the even part of Laplace's continued fraction."""
    x = jnp.minimum(x, 30)

    def one_level_up(tail: Number, k: Number) -> tuple[Number, None]:
        return (2 * k - 1) * 2 * k / (2 * x**2 + 4 * k + 1 - tail), None

    tail, _ = jax.lax.scan(one_level_up, jnp.zeros(()), jnp.arange(100.0, 0, -1))
    leading = jnp.floor(x * 2**16) / 2**16  # Its square is exact.
    bell = _exp(-(leading**2)) * _exp((leading - x) * (leading + x))
    return 2 / math.sqrt(math.pi) * x * bell / (2 * x**2 + 1 - tail)


def _erf(x: Number) -> Number:
    return jnp.where(jnp.abs(x) < 1, _small_erf(x), _with_sign_of(x, 1 - _large_erfc(jnp.abs(x))))


def _erfc(x: Number) -> Number:
    tail = _large_erfc(jnp.abs(x))
    return jnp.where(jnp.abs(x) < 1, 1 - _small_erf(x), jnp.where(x < 0, 2 - tail, tail))


_FUNCTIONS: dict[str, Callable] = {
    "exp": _exp,
    "exp2": _exp2,
    "expm1": _expm1,
    "log": _log,
    "log2": _log2,
    "log1p": _log1p,
    "pow": _pow,
    "cbrt": _cbrt,
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": _tanh,
    "asinh": _asinh,
    "acosh": _acosh,
    "atanh": _atanh,
    "tan": lambda x: jnp.sin(x) / jnp.cos(x),
    "asin": lambda x: _atan2(x, jnp.sqrt((1 - x) * (1 + x))),
    "acos": lambda x: _atan2(jnp.sqrt((1 - x) * (1 + x)), x),
    "atan": lambda x: _atan2(x, jnp.ones(())),
    "atan2": _atan2,
    "rem": _remainder,
    "erf": _erf,
    "erfc": _erfc,
}


@functools.cache
def _traced(function: Callable, num_operands: int) -> ClosedJaxpr:
    with jax.enable_x64(True), jax.numpy_dtype_promotion("standard"), without_mesh():
        return jax.make_jaxpr(function)(*[jax.ShapeDtypeStruct((), _DOUBLE)] * num_operands)


def _in_graph(function: Callable, g: Graph, *operands: int) -> int:
    """Single precision is computed in double precision too, and then rounded."""
    doubles = [np.array(g.convert(x, _DOUBLE)) for x in operands]
    (result,) = evaluate(g, _traced(function, len(operands)), doubles)
    return g.convert(int(result), g.dtype(operands[0]))


def _sine_of_huge(name: str, g: Graph, angle: int) -> int:
    """Every target has a polynomial for ordinary angles, so only huge ones come here."""
    return polynomial_sine(g, _in_graph(_without_whole_turns, g, angle), name)


# For `Graph`: operation → (graph, *operands) → the result's node.
SUBSTITUTES: dict[str, Callable] = {
    **{name: functools.partial(_in_graph, function) for name, function in _FUNCTIONS.items()},
    **{name: functools.partial(_sine_of_huge, name) for name in ("sin", "cos")},
}
