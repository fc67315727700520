"""The scalar operations of a graph as C99 expressions, with the meaning that they have in XLA."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from soromox.native.graph._graph import BOOL
from soromox.native.graph._operations import OPERATIONS

__all__ = ["c_type", "expression", "literal"]

_OPERATORS = {
    **{"add": "+", "sub": "-", "mul": "*", "div": "/", "rem": "%"},
    **{"and": "&", "or": "|", "xor": "^"},
    **{"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="},
}
_LIBM_NAMES = {"abs": "fabs", "rem": "fmod"}  # Every other function has its name in libm.


def c_type(dtype: np.dtype) -> str:
    if dtype.kind == "f":
        return "double" if dtype.itemsize == 8 else "float"
    return "uint8_t" if dtype == BOOL else f"{dtype.name}_t"


def literal(value: Any, dtype: np.dtype) -> str:
    """A float has the fewest digits that give back exactly its value."""
    if dtype.kind == "f":
        if math.isfinite(value):
            return repr(float(value)) + "f" * (dtype.itemsize == 4)
        return "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "-INFINITY"
    if dtype.kind == "i" and value == np.iinfo(dtype).min:
        return f"{dtype.name.upper()}_MIN"
    return str(int(value)) + "u" * (dtype.kind == "u")


def expression(op: str, values: Sequence[str], source: np.dtype, dtype: np.dtype) -> str:
    """`source` is the type of the first value, and `dtype` that of the result."""
    if op == "select":
        return "{} ? {} : {}".format(*values)
    if op == "convert":
        return _converted(values[0], source, dtype)
    if op == "bitcast":
        return f"((union {{ {c_type(source)} from; {c_type(dtype)} to; }}){{{values[0]}}}).to"
    if op in ("max", "min"):
        a, b = values
        keeps_nan = f" || isnan({a})" * (source.kind == "f")
        return f"{a} {'>' if op == 'max' else '<'} {b}{keeps_nan} ? {a} : {b}"
    if OPERATIONS[op].compares:
        return _compared(op, values, source)
    return (_of_floats if source.kind == "f" else _of_integers)(op, values, dtype)


def _compared(op: str, values: Sequence[str], dtype: np.dtype) -> str:
    a, b = values
    if a == b and dtype.kind != "f":  # Compilers warn of a comparison whose result is known.
        return f"((void){a}, {int(OPERATIONS[op].fold(0, 0))})"
    if (op, a) in (("le", "0u"), ("gt", "0u")) or (op, b) in (("lt", "0u"), ("ge", "0u")):
        return f"((void){a}, (void){b}, {int(op in ('le', 'ge'))})"
    return f"{a} {_OPERATORS[op]} {b}"


def _of_floats(op: str, values: Sequence[str], dtype: np.dtype) -> str:
    if op == "neg":
        return f"-{values[0]}"
    if op in ("add", "sub", "mul", "div"):
        return f" {_OPERATORS[op]} ".join(values)
    return f"{_LIBM_NAMES.get(op, op)}{'f' * (dtype.itemsize == 4)}({', '.join(values)})"


def _of_integers(op: str, values: Sequence[str], dtype: np.dtype) -> str:
    """C leaves signed overflow and overlong shifts undefined, so neither may happen."""
    (a, b), bits = values, 8 * dtype.itemsize
    unsigned = f"(uint{max(bits, 32)}_t)"
    if op in ("add", "sub", "mul"):
        result = f"{unsigned}{a} {_OPERATORS[op]} {unsigned}{b}"
    elif op in ("shl", "lshr", "ashr"):
        shifted = {"shl": unsigned, "lshr": f"(uint{bits}_t)", "ashr": f"(int{bits}_t)"}[op]
        result = f"{shifted}{a} {'<<' if op == 'shl' else '>>'} ({b} & {bits - 1})"
    else:
        result = f"{a} {_OPERATORS[op]} {b}"
    return f"({c_type(dtype)})({result})"


def _converted(value: str, source: np.dtype, target: np.dtype) -> str:
    """A float that an integer type cannot hold becomes the nearest that it can, and NaN zero."""
    cast = f"({c_type(target)}){value}"
    if source.kind != "f" or target.kind == "f":
        return cast
    ends = np.iinfo(target).min, np.iinfo(target).max
    (least, most), (low, high) = (literal(end, target) for end in ends), map(float, ends)
    return f"isnan({value}) ? 0 : {value} <= {low} ? {least} : {value} >= {high} ? {most} : {cast}"
