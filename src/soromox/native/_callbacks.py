"""Checks in Python from inside compiled code. `jax.export` cannot hold one, so it drops them."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir
from jaxtyping import Array, ArrayLike

from soromox.native._primitive import is_export
from soromox.native._sharding import gathered

__all__ = ["check_in_python"]

_check_p = Primitive("check_in_python")


def check_in_python(check: Callable, *arrays: ArrayLike) -> Array:
    """Run `check(*arrays)`, which may raise. Under `vmap` it sees the whole batch at once.

    The result is a zero of the first array's type. The check runs only if that is used.
    """
    return _check_p.bind(*arrays, check=check)


def _zero(first: Array, *_: Array, check: Callable) -> Array:
    return jnp.zeros((), first.dtype)


def _call_back(*arrays: Array, check: Callable) -> Array:
    def run(*values: Array) -> np.ndarray:
        check(*values)
        return zero

    zero = np.zeros((), np.int32)  # XLA's threads may refuse a result in double precision.
    # A callback's own result lies on one device, and that of the sum on all that take part.
    result = zero + jax.pure_callback(run, jax.ShapeDtypeStruct((), zero.dtype), *arrays)
    return result.astype(arrays[0].dtype)


def _lower(ctx: Any, *arrays: Any, check: Callable) -> Any:
    rule = mlir.lower_fun(_zero if is_export(ctx) else _call_back, multiple_results=False)
    return rule(ctx, *arrays, check=check)


def _batch(arrays: list, axes: list, *, check: Callable) -> tuple[Array, None]:
    with_batch_first = jax.vmap(lambda *members: members, tuple(axes))(*arrays)
    return _check_p.bind(*map(gathered, with_batch_first), check=check), None


_check_p.def_impl(_call_back)
_check_p.def_abstract_eval(lambda first, *_, check: jax.core.ShapedArray((), first.dtype))
mlir.register_lowering(_check_p, _lower)
batching.primitive_batchers[_check_p] = _batch
