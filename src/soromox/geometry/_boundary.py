"""The boundary between users' arguments and the compiled functions of geometry."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import jax

from soromox._base.checks import as_argument, check_finite

__all__: list[str] = []

Function = TypeVar("Function", bound=Callable)


def checked_jit(function: Function) -> Function:
    """`jax.jit` for a function of real arrays, which must be finite where they are concrete."""
    compiled, names = jax.jit(function), list(inspect.signature(function).parameters)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        positional = (*map(_finite, names, args), *args[len(names) :])
        return compiled(*positional, **{name: _finite(name, x) for name, x in kwargs.items()})

    return call  # type: ignore[return-value]


def _finite(name: str, value: Any) -> Any:
    check_finite(name, array := as_argument(name, value))
    return array
