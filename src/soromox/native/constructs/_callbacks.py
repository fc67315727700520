"""Checks in Python from inside compiled code. `jax.export` cannot hold one, so it drops them."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array, ArrayLike

from soromox.native._primitive import is_export
from soromox.native._sharding import gathered

__all__ = ["check_in_python", "guarded"]

_check_p, _guard_p = Primitive("check_in_python"), Primitive("guarded")


def check_in_python(check: Callable, *arrays: ArrayLike) -> Array:
    """Run `check(*arrays)`, which may raise. Under `vmap` it sees the whole batch at once.

    The result is a zero of the first array's type. The check runs only if that is used.
    """
    return _check_p.bind(*arrays, check=check)


def guarded(value: Array, check: Callable, status: ArrayLike, *arrays: ArrayLike) -> Array:
    """`value`, after `check(status, *arrays)` if any entry of `status` is not zero.

    Under `vmap` the check sees the whole batch. Outside of `jit`, nothing is compiled for it.
    """
    return _guard_p.bind(value, status, *arrays, check=check)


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


def _guard_now(value: Array, status: Array, *arrays: Array, check: Callable) -> Array:
    if not getattr(status, "is_fully_addressable", True):  # Other processes hold parts of it.
        return _guard_when_run(value, status, *arrays, check=check)
    if np.asarray(status).any():
        check(status, *arrays)
    return value


def _guard_when_run(value: Array, status: Array, *arrays: Array, check: Callable) -> Array:
    nothing = np.zeros((), value.dtype)
    given = lambda: map(gathered, (status, *arrays))
    fail = lambda: check_in_python(lambda _, *arrays: check(*arrays), nothing, *given())
    return value + jax.lax.cond(jnp.any(status != 0), fail, lambda: nothing)


def _batch_guard(operands: list, axes: list, *, check: Callable) -> tuple[Array, int | None]:
    (value, *arrays), (axis, *others) = operands, axes
    if any(other is not None for other in others):
        arrays = jax.vmap(lambda *members: members, tuple(others))(*arrays)
    return _guard_p.bind(value, *arrays, check=check), axis


_guard_p.def_impl(_guard_now)
_guard_p.def_abstract_eval(lambda value, *_, check: value)
mlir.register_lowering(_guard_p, mlir.lower_fun(_guard_when_run, multiple_results=False))
batching.primitive_batchers[_guard_p] = _batch_guard
ad.primitive_jvps[_guard_p] = lambda primals, tangents, check: (
    _guard_p.bind(*primals, check=check),
    tangents[0],
)
