"""The edges of a distributed load: the places at which it jumps or kinks along a backbone.

Gauss quadrature is accurate only for a smooth integrand, and misses a patch that lies between two
of its nodes. So an element is cut into pieces at the edges, and each piece gets its own nodes.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from soromox.mechanics.chain._spatial import Scalar
from soromox.native.interface import (
    Closure,
    first_change,
    frozen,
    jump_shift,
    piece_of,
    switches_of,
)

__all__ = ["has_edges", "piece_ends"]

# In one element. A load with more edges gets this many equal pieces, each with its own nodes.
_MOST_PIECES = 64


def has_edges(law: Closure) -> bool:
    """Whether a law, whose first argument is the arc length, may jump or kink along it."""
    piece = jax.eval_shape(lambda s: piece_of(law.jaxpr, law.arrays, s), jnp.zeros(()))
    return piece.size > 0


def piece_ends(law: Closure, start: Scalar, length: Scalar) -> Float[Array, " piece"]:
    """The fractions X of an element at which the law's pieces end. Those left over end at 1."""
    # A few rounding errors of the arc length, as a fraction of the element.
    gap = frozen(8 * jnp.finfo(length.dtype).eps * (1 + start / jnp.where(length > 0, length, 1)))

    def frozen_piece_at(X: Scalar) -> Array:
        return piece_of(law.jaxpr, *frozen((law.arrays, start + X * length)))

    def switches_at(X: Scalar) -> Array:
        return switches_of(law.jaxpr, law.arrays, start + X * length)

    def end_after(begin: Scalar) -> Scalar:
        edge, exists = first_change(frozen_piece_at, begin + gap, 1 - gap, gap / 4)
        return jnp.where(exists, edge + jump_shift(switches_at, edge, gap)[0], 1.0)

    def step(begin: Scalar, _: None) -> tuple[Scalar, Scalar]:
        end = jax.lax.cond(begin < 1, end_after, jnp.ones_like, begin)
        return frozen(end), end

    last, ends = jax.lax.scan(step, jnp.zeros_like(length), length=_MOST_PIECES)
    return jnp.where(last < 1, np.arange(1, _MOST_PIECES + 1) / _MOST_PIECES, ends)
