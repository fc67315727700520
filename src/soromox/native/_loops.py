"""Independent repetitions, in the form that suits the backend."""

from collections.abc import Callable

import jax
from jaxtyping import PyTree

from soromox.native._switch import compiles_natively

__all__ = ["map_over", "sum_over"]


def map_over(f: Callable, xs: PyTree) -> PyTree:
    """`f` on each row of `xs`: a real loop in a native kernel, array operations under XLA."""
    return jax.lax.map(f, xs) if compiles_natively() else jax.vmap(f)(xs)


def sum_over(f: Callable, xs: PyTree) -> PyTree:
    """The sum of `f` over the rows of `xs`."""
    return jax.tree.map(lambda terms: terms.sum(axis=0), map_over(f, xs))
