"""The choice between native kernels and XLA."""

from contextlib import AbstractContextManager

import jax

__all__ = ["use_xla", "xla_is_forced"]

# Part of JAX's cache keys, so that jitted functions are traced anew when it changes.
_forced = jax.make_user_context(False)


def use_xla() -> AbstractContextManager:
    """Within this context every fused function runs through XLA, as it does on a GPU."""
    return _forced(True)


def xla_is_forced() -> bool:
    return _forced.value
