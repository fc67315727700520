"""How JAX nests one jaxpr in another, and how a function becomes one operation of a jaxpr."""

from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

__all__ = ["CALLS", "callee", "primitive_of"]

# The primitives that only call a jaxpr on their operands.
CALLS = {
    "jit",
    "closed_call",
    "core_call",
    "eval_jaxpr",
    "custom_jvp_call",
    "custom_vjp_call",
    "remat2",
    "checkpoint",
}


def callee(params: dict) -> Any:
    """The jaxpr that one of `CALLS` calls."""
    return params.get("jaxpr") or params["call_jaxpr"]


def primitive_of(name: str, function: Callable, result_types: Callable | None = None) -> Primitive:
    """A primitive for which the compiler has a rule. Everywhere else it is just this function."""

    def traced_types(*avals: Any, **params: Any) -> list:
        return jax.make_jaxpr(lambda *args: function(*args, **params))(*avals).out_avals

    def jvp(primals: list, tangents: list, **params: Any) -> tuple:
        seeds = tuple(map(ad.instantiate_zeros, tangents))
        return jax.jvp(lambda *args: function(*args, **params), tuple(primals), seeds)

    def batch(args: list, axes: list, **params: Any) -> tuple:
        results = jax.vmap(lambda *args: function(*args, **params), tuple(axes))(*args)
        return results, [0] * len(results)

    primitive = Primitive(name)
    primitive.multiple_results = True
    primitive.def_impl(function)
    primitive.def_abstract_eval(result_types or traced_types)
    mlir.register_lowering(primitive, mlir.lower_fun(function))
    ad.primitive_jvps[primitive] = jvp
    batching.primitive_batchers[primitive] = batch
    return primitive
