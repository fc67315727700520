"""`fuse`, and its variants for the rest of the package."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from soromox._base.checks import check_callable
from soromox.native._arguments import Call
from soromox.native._dispatch import Dispatcher
from soromox.native._entry import name_of
from soromox.native._primitive import run
from soromox.native._program import Check, Program, trace
from soromox.native.functions._origin import is_ours, is_users_function
from soromox.native.functions._stand_ins import Folded

__all__ = [
    "Closure",
    "Function",
    "call_fused",
    "call_when",
    "filtered_jit",
    "fuse",
    "fuse_ours",
]

Function = TypeVar("Function", bound=Callable)


def fuse(f: Function) -> Function:
    """Like `jax.jit`, but `f` becomes one native kernel.

    `jit`, `vmap` and both modes of differentiation work through it, and give kernels again. Arrays
    and floats among the arguments are traced; all other leaves are static. JAX arrays that `f`
    closes over are read at run time, while NumPy constants are folded in. A product with a constant
    zero is zero, and so is x − x, even for infinite x. If that is all that `f` does with an entry
    of an argument, NaN in that entry makes all results NaN.

    Unlike under `jax.jit`, each call sees the variables that `f` reads as they are now. After one
    has changed, `f` is compiled again, so pass as an argument what changes often.

    Where no kernel can be built, `f` runs through XLA, and the fused functions that it calls still
    get their own. `explain` tells which path runs, and why.
    """
    check_callable("f", f)
    if not is_users_function(f):
        return fuse_ours(f, widens=is_ours(f))

    def fused_given(given: Callable, args: tuple, kwargs: dict) -> Any:
        named = lambda *args, **kwargs: given(*args, **kwargs)
        named.__name__ = name_of(f)
        return call_fused(named, args, kwargs, shows_nan=True)

    fused_given.__name__ = name_of(f)
    call, folded = Dispatcher(fused_given, widens=None).call, Folded(f)
    return functools.wraps(f)(lambda *args, **kwargs: call((folded, args, kwargs), {}))  # type: ignore[return-value]


def fuse_ours(f: Function, widens: bool) -> Function:
    """`fuse` for a function of a library. Unless it `widens`, it stays in single precision."""
    fused = lambda *args, **kwargs: call_fused(f, args, kwargs, shows_nan=True)
    return filtered_jit(functools.wraps(f)(fused), widens)  # type: ignore[return-value]


def filtered_jit(f: Function, widens: bool | None = True) -> Function:
    """`jax.jit` with arrays and floats traced and all other leaves static.

    A call costs a fraction of what one through `equinox.filter_jit` does. Users' functions among
    the arguments are seen as they are now, as `_functions` describes. If it `widens`, it computes
    in double precision, as `_precision` describes.
    """
    call = Dispatcher(f, widens).call
    return functools.wraps(f)(lambda *args, **kwargs: call(args, kwargs))  # type: ignore[return-value]


def call_fused(
    f: Callable,
    args: tuple,
    kwargs: dict,
    reverse: Callable | None = None,
    check: Check | None = None,
    shows_nan: bool = False,
    is_rollout: bool = False,
) -> Any:
    """Trace `f` now, and call it as a kernel. `check` looks at its derivatives.

    For an `f` with while loops, reverse mode differentiates its twin `reverse` instead. The twin
    may not close over a tracer. `Program` explains the last two options.
    """
    call, arrays = Call.split(args, kwargs)
    jaxpr, closed_over, tree = trace(call.of(f), *arrays)
    operands, num_closed_over = [*closed_over, *arrays], len(closed_over)
    if not jaxpr.out_avals:
        return tree.unflatten(jaxpr_as_fun(jaxpr)(*operands))
    twin = reverse and (lambda *xs: jax.tree.leaves(call.of(reverse)(*xs[num_closed_over:])))
    program = Program(name_of(f), jaxpr, twin)
    program.check_derivatives, program.shows_nan, program.is_rollout = check, shows_nan, is_rollout
    return tree.unflatten(run(program, operands))


def call_when(condition: Any, f: Callable, *args: Any) -> Any:
    """`f(*args)` if the condition holds, and zeros of the same shapes if not."""
    closure = Closure(f, *args)  # so that it is traced once
    zeros = lambda *_: jax.tree.map(jnp.zeros_like, closure.shapes())
    return jax.lax.cond(condition, lambda *args: closure(*args), zeros, *args)


class Closure(eqx.Module):
    """A function traced once, as a pytree of the arrays that it closes over."""

    arrays: list
    jaxpr: ClosedJaxpr = eqx.field(static=True)
    tree: Any = eqx.field(static=True)

    def __init__(self, f: Callable, *example: Any) -> None:
        self.jaxpr, self.arrays, self.tree = trace(f, *example)

    def shapes(self) -> Any:
        """Those of its result."""
        avals = self.jaxpr.out_avals
        return self.tree.unflatten(jax.ShapeDtypeStruct(a.shape, a.dtype) for a in avals)

    def __call__(self, *args: Any) -> Any:
        return self.tree.unflatten(jaxpr_as_fun(self.jaxpr)(*self.arrays, *jax.tree.leaves(args)))
