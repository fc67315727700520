"""Independent repetitions: a loop over SIMD lanes in a kernel, array operations under XLA."""

from collections.abc import Callable

import jax
from jaxtyping import PyTree

from soromox.native._fuse import call_fused

__all__ = ["map_over", "sum_over"]


def map_over(f: Callable, xs: PyTree) -> PyTree:
    """`f` on each row of `xs`."""
    return jax.vmap(lambda x: call_fused(f, (x,), {}))(xs)


def sum_over(f: Callable, xs: PyTree) -> PyTree:
    """The sum of `f` over the rows of `xs`."""
    return jax.tree.map(lambda terms: terms.sum(axis=0), map_over(f, xs))
