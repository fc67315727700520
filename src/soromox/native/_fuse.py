"""`fuse`, and its variants for the rest of the package."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from soromox._checks import check_callable
from soromox.native import _sharding
from soromox.native._arguments import Call, join, split
from soromox.native._notice import compiling
from soromox.native._primitive import run
from soromox.native._program import Check, Program, trace

__all__ = [
    "Closure",
    "Function",
    "call_fused",
    "call_when",
    "filtered_jit",
    "fuse",
    "jit_split",
]

Function = TypeVar("Function", bound=Callable)


def fuse(f: Function) -> Function:
    """Like `jax.jit`, but `f` becomes one native kernel.

    `jit`, `vmap` and both modes of differentiation work through it, and give kernels again. Arrays
    and floats among the arguments are traced; all other leaves are static. JAX arrays that `f`
    closes over are read at run time, while NumPy constants are folded in. A product with a constant
    zero is zero, and so is x − x, even for infinite x. If that is all that `f` does with an entry
    of an argument, NaN in that entry makes all results NaN.

    Where no kernel can be built, `f` runs through XLA, and the fused functions that it calls still
    get their own. `explain` tells which path runs, and why.
    """
    check_callable("f", f)
    fused = lambda *args, **kwargs: call_fused(f, args, kwargs, shows_nan=True)
    return filtered_jit(functools.wraps(f)(fused))  # type: ignore[return-value]


def filtered_jit(f: Function) -> Function:
    """`jax.jit` with arrays and floats traced and all other leaves static.

    A call costs a fraction of what one through `equinox.filter_jit` does.
    """
    jitted = jit_split(f)
    return functools.wraps(f)(lambda *args, **kwargs: jitted(*split((args, kwargs))))  # type: ignore[return-value]


def jit_split(f: Callable) -> Any:
    """`f` under `jax.jit`, as a function of what `split` makes of its arguments."""

    def traced(static: tuple, arrays: list) -> Any:
        args, kwargs = join(static, arrays)
        with compiling():
            if _sharding.has_strict_types(arrays):
                return _call_on_mesh(f, args, kwargs)
            return f(*args, **kwargs)

    traced.__name__ = _name(f)
    return jax.jit(traced, static_argnums=0)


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
    program = Program(_name(f), jaxpr, twin)
    program.check_derivatives, program.shows_nan, program.is_rollout = check, shows_nan, is_rollout
    return tree.unflatten(run(program, operands))


def _call_on_mesh(f: Callable, args: tuple, kwargs: dict) -> Any:
    """As a single operation, traced on plain types. See `_sharding`."""
    call, arrays = Call.split(args, kwargs)
    types = [_sharding.plain(jax.typeof(x)) for x in arrays]
    with _sharding.without_mesh():
        jaxpr, closed_over, tree = trace(call.of(f), *types)
    program = Program(_name(f), jaxpr)
    program.wants_kernel = False
    return tree.unflatten(run(program, _sharding.varying_alike([*closed_over, *arrays])))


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


def _name(f: Callable) -> str:
    return getattr(f, "__name__", type(f).__name__)
