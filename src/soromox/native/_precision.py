"""Double precision behind arguments and results in single precision.

A slender rod's mass matrix and the constraints of a linkage have condition numbers beyond 10⁷, so
equations in them keep no digit in single precision. Their solutions depend smoothly on the robot's
numbers, however. So with `jax_enable_x64` off, a function of ours is *widened*: its arguments are
converted, it is traced with `jax_enable_x64` on, and its results are rounded.
"""

import contextlib
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from soromox.native._backend import default_platform

__all__ = ["SINGLE", "WIDENED", "Precision", "narrowed", "should_widen", "widened"]

_DECIMAL_SCALES = 10.0 ** np.arange(10)
_HALF_A_UNIT = 2.0**-24  # in the last place of a single, at most, as a fraction of the number

# Part of JAX's cache keys, like `jax_enable_x64` itself.
_choice = jax.make_user_context(None)


class Precision(NamedTuple):
    """That in which a function is traced. Its derivatives and its lowering need the same."""

    is_double: bool
    choice: Literal["widened", "single"] | None  # of one of our functions that is being traced

    @staticmethod
    def current() -> "Precision":
        return Precision(bool(jax.enable_x64.value), _choice.value)

    @contextlib.contextmanager
    def context(self) -> Iterator[None]:
        with jax.enable_x64(self.is_double), _choice(self.choice):
            yield


WIDENED = Precision(True, "widened")
SINGLE = Precision(False, "single")  # Functions that are called in it are not widened.


def should_widen() -> bool:
    """Other devices, such as TPUs and Apple's GPUs, have no double precision."""
    return Precision.current() == (False, None) and default_platform() in ("cpu", "cuda")


def widened(tree: PyTree, restores_decimals: bool = False) -> PyTree:
    """With doubles for its singles.

    A time step of 0.01 has become 0.0099999998, and fifty of them would fall short of a switch at
    0.5. With `restores_decimals`, scalars and vectors that lie directly in the tree, as times do,
    get back the short decimals from which they were rounded.
    """

    def of_leaf(leaf: Any, is_direct: bool = False) -> Any:
        if not eqx.is_array(leaf) or leaf.dtype != np.float32:
            return leaf
        double = jax.lax.convert_element_type(leaf, np.float64)
        return _as_decimal(double) if restores_decimals and leaf.ndim <= is_direct else double

    def of_item(item: Any) -> Any:
        return of_leaf(item, True) if isinstance(item, jax.Array) else jax.tree.map(of_leaf, item)

    return jax.tree.map(of_item, tree, is_leaf=lambda node: type(node) not in (tuple, list, dict))


def narrowed(tree: PyTree) -> PyTree:
    """With the types that JAX has while `jax_enable_x64` is off."""

    def of_leaf(leaf: Any) -> Any:
        if not eqx.is_array(leaf) and type(leaf) is not float:
            return leaf
        dtype = jax.typeof(leaf).dtype
        with jax.enable_x64(False):
            narrow = jax.dtypes.canonicalize_dtype(dtype, allow_extended_dtype=True)
        return leaf if narrow == dtype else jax.lax.convert_element_type(leaf, narrow)

    return jax.tree.map(of_leaf, tree)


@jax.jit
def _as_decimal(x: Array) -> Array:
    """The shortest decimal within the rounding of a single, with the derivative of x itself."""
    value = jax.lax.stop_gradient(x)
    digits, scale = value, jnp.ones_like(value)
    for candidate in _DECIMAL_SCALES[::-1]:
        scaled = value * candidate
        fits = jnp.abs(jnp.round(scaled) - scaled) <= _HALF_A_UNIT * jnp.abs(scaled)
        digits, scale = (
            jnp.where(fits, jnp.round(scaled), digits),
            jnp.where(fits, candidate, scale),
        )
    # The two differ so little that their difference is exact.
    return x + jnp.where(jnp.isfinite(value), digits / scale - value, 0.0)
