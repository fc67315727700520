"""How JAX nests one jaxpr in another."""

from typing import Any

__all__ = ["CALLS", "callee"]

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
