"""Eager calls: those outside all of JAX's transformations."""

import functools
from typing import Any

import jax
from jax.extend.core import get_opaque_trace_state

from soromox.native import _backend
from soromox.native._fuse import Function
from soromox.native._masks import merge, pick

__all__ = ["is_plain", "on_the_cpu"]

with jax.core.eval_context():
    _UNTRANSFORMED = get_opaque_trace_state()


def is_plain(leaves: list) -> bool:
    """Whether a call on these is eager, is tied to no device, and runs the CPU's kernels."""
    return (
        get_opaque_trace_state() == _UNTRANSFORMED
        and not jax.config.jax_disable_jit  # type: ignore[attr-defined]
        and jax.sharding.get_abstract_mesh().empty
        and not any(getattr(leaf, "committed", False) for leaf in leaves)
        and _backend.runs_cpu_kernels()
    )


def on_the_cpu(f: Function) -> Function:
    """For a long function of one robot. A plain call leaves the GPU alone until it is done.

    Its kernel would run on the CPU anyway. This way, so does all that comes before the kernel, and
    the call has the stored executables, the progress bar and the Ctrl+C of a machine without a GPU.
    """

    @functools.wraps(f)
    def placed(*args: Any, **kwargs: Any) -> Any:
        if _backend.default_platform() == "cpu" or not is_plain(jax.tree.leaves((args, kwargs))):
            return f(*args, **kwargs)
        with jax.default_device("cpu"):
            args, kwargs = _on_default_device((args, kwargs))
            results = f(*args, **kwargs)
        return _on_default_device(results)

    return placed  # type: ignore[return-value]


def _on_default_device(tree: Any) -> Any:
    """Its arrays pass through NumPy, so that they are not committed to that device."""
    leaves, structure = jax.tree.flatten(tree)
    is_array = [isinstance(leaf, jax.Array) for leaf in leaves]
    moved = jax.device_put(jax.device_get(pick(leaves, is_array)))
    return jax.tree.unflatten(structure, merge(moved, leaves, is_array))
