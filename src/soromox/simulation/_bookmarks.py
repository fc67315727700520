"""The solver's state between two calls of one executable, as a vector of a fixed length.

The state's own shapes are known only after tracing, which a second run skips. So the vector has
room to spare. Its first number is zero until a state has been written to it.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PyTree, UInt32

from soromox.native.interface import choose

__all__ = ["Bits", "Bookmark", "NoRoom", "blank", "marked", "resumed", "with_bookmark"]

Bookmark = Float[Array, " room"]
# The same outside of compiled code. JAX would round doubles there while `jax_enable_x64` is off, so
# each is then a pair of integers.
Bits = Bookmark | UInt32[Array, "room 2"]

# The solver keeps about ten numbers for each entry of y, and with contact 36 for each element.
_ROOM, _ROOM_PER_ENTRY = 1024, 32


class NoRoom(Exception):
    """The solver's state does not fit into a bookmark."""


def blank(state_size: int) -> np.ndarray:
    """The bits of a bookmark without a state."""
    room = _ROOM + _ROOM_PER_ENTRY * state_size
    return np.zeros(room) if jax.enable_x64.value else np.zeros((room, 2), np.uint32)


def with_bookmark(f: Callable[[Bookmark], tuple[Bookmark, Any]], bits: Bits) -> tuple[Bits, Any]:
    """`f` takes a bookmark, and gives the next one with its result."""
    if bits.dtype == np.float64:
        return f(bits)
    bookmark, result = f(jax.lax.bitcast_convert_type(bits, np.float64))
    return jax.lax.bitcast_convert_type(bookmark, np.uint32), result


def resumed(bookmark: Bookmark, first: PyTree) -> PyTree:
    """The state in the bookmark, or `first` if it is blank. Raises `NoRoom`."""
    flat, unflatten = ravel_pytree(first)
    if len(flat) >= len(bookmark):
        raise NoRoom
    return choose(bookmark[0] == 0, first, unflatten(bookmark[1 : 1 + len(flat)]))


def marked(like: Bookmark, state: PyTree) -> Bookmark:
    flat, _ = ravel_pytree((1.0, state))
    return jnp.pad(flat, (0, len(like) - len(flat)))
