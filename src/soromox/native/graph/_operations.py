"""The scalar operations of a kernel: how NumPy folds each, and how LLVM computes it."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

__all__ = ["OPERATIONS", "Operation", "Unsupported"]


class Unsupported(Exception):
    """A program that no kernel can be built for. It runs through XLA instead."""


class Operation(NamedTuple):
    """LLVM's form is an instruction, an intrinsic (`llvm.…`) or a function of libm (`@…`)."""

    fold: Callable
    floating: str | None
    signed: str | None = None
    unsigned: str | None = None  # and boolean
    compares: bool = False


def _libm(name: str, fold: Callable) -> Operation:
    return Operation(fold, f"@{name}")


def _comparison(fold: Callable, floating: str, integer: str) -> Operation:
    signed, unsigned = ("", "") if integer in ("eq", "ne") else ("s", "u")
    forms = f"fcmp {floating}", f"icmp {signed}{integer}", f"icmp {unsigned}{integer}"
    return Operation(fold, *forms, compares=True)


def _divide(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _shift_in_zeros(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    unsigned = f"u{a.dtype.itemsize}"
    return (a.view(unsigned) >> b.view(unsigned)).view(a.dtype)


def _shift_in_sign(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    signed = f"i{a.dtype.itemsize}"
    return (a.view(signed) >> b.view(signed)).view(a.dtype)


def _log_gamma(x: float) -> float:
    return math.inf if x <= 0 and x % 1 == 0 else math.lgamma(x)


# `contract` allows fused multiply-adds, and `nsz` a zero of either sign.
OPERATIONS = {
    "add": Operation(np.add, "fadd contract nsz", "add", "add"),
    "sub": Operation(np.subtract, "fsub contract nsz", "sub", "sub"),
    "mul": Operation(np.multiply, "fmul contract nsz", "mul", "mul"),
    "div": Operation(_divide, "fdiv", "sdiv", "udiv"),
    "rem": Operation(np.fmod, "@fmod", "srem", "urem"),
    "neg": Operation(np.negative, "fneg contract nsz"),
    "abs": Operation(np.abs, "llvm.fabs"),
    "max": Operation(np.maximum, "llvm.maximum", "llvm.smax", "llvm.umax"),
    "min": Operation(np.minimum, "llvm.minimum", "llvm.smin", "llvm.umin"),
    "sqrt": Operation(np.sqrt, "llvm.sqrt"),
    "floor": Operation(np.floor, "llvm.floor"),
    "ceil": Operation(np.ceil, "llvm.ceil"),
    "rint": Operation(np.rint, "llvm.rint"),
    "and": Operation(np.bitwise_and, None, "and", "and"),
    "or": Operation(np.bitwise_or, None, "or", "or"),
    "xor": Operation(np.bitwise_xor, None, "xor", "xor"),
    "shl": Operation(np.left_shift, None, "shl", "shl"),
    "lshr": Operation(_shift_in_zeros, None, "lshr", "lshr"),
    "ashr": Operation(_shift_in_sign, None, "ashr", "ashr"),
    "eq": _comparison(np.equal, "oeq", "eq"),
    "ne": _comparison(np.not_equal, "une", "ne"),
    "lt": _comparison(np.less, "olt", "lt"),
    "le": _comparison(np.less_equal, "ole", "le"),
    "gt": _comparison(np.greater, "ogt", "gt"),
    "ge": _comparison(np.greater_equal, "oge", "ge"),
    "pow": _libm("pow", np.power),
    "lgamma": _libm("lgamma", _log_gamma),
    "atan2": _libm("atan2", np.arctan2),
    **{
        name: _libm(name, np.vectorize(getattr(math, name), otypes=[float]))
        for name in ("erf", "erfc")
    },
    **{
        name: _libm(name, getattr(np, name))
        for name in [
            *("sin", "cos", "tan", "asin", "acos", "atan"),
            *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
            *("exp", "exp2", "expm1", "log", "log2", "log1p", "cbrt", "nextafter"),
        ]
    },
}
