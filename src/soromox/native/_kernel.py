"""`jit` and `fuse` in one, for functions of robots."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np

from soromox.native._fuse import fuse

__all__ = ["filtered_jit", "kernel"]

Function = TypeVar("Function", bound=Callable)
_ARRAYS = (jax.Array, np.ndarray, np.generic, float)


def filtered_jit(f: Function) -> Function:
    """`jax.jit` with arrays and floats traced and all other leaves static.

    A call costs a fraction of what one through `equinox.filter_jit` does.
    """

    def traced(static: tuple, arrays: list) -> Any:
        tree, others = static
        leaves = [
            other if array is None else array for array, other in zip(arrays, others, strict=True)
        ]
        args, kwargs = tree.unflatten(leaves)
        return f(*args, **kwargs)

    traced.__name__ = getattr(f, "__name__", "function")
    jitted = jax.jit(traced, static_argnums=0)

    @functools.wraps(f)
    def call(*args: Any, **kwargs: Any) -> Any:
        leaves, tree = jax.tree.flatten((args, kwargs))
        arrays = [leaf if isinstance(leaf, _ARRAYS) else None for leaf in leaves]
        others = tuple(
            leaf if array is None else None for leaf, array in zip(leaves, arrays, strict=True)
        )
        return jitted((tree, others), arrays)

    return call  # type: ignore[return-value]


def kernel(f: Function) -> Function:
    """One native kernel for `f`, compiled once for each shape of its arguments."""
    return filtered_jit(fuse(f))
