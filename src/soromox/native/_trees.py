"""Operations on every leaf of a pytree."""

from typing import TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Int

__all__ = ["choose", "frozen", "row"]

Tree = TypeVar("Tree")


def frozen(tree: Tree) -> Tree:
    """Without derivatives. Leaves that are not JAX's arrays stay as they are."""
    leaves, structure = jax.tree.flatten(tree)
    stop = lambda x: jax.lax.stop_gradient(x) if isinstance(x, jax.Array) else x
    return jax.tree.unflatten(structure, map(stop, leaves))


def choose(condition: ArrayLike, yes: Tree, no: Tree) -> Tree:
    return jax.tree.map(lambda a, b: a if a is b else jnp.where(condition, a, b), yes, no)


def row(table: Tree, index: Int[Array, ""]) -> Tree:
    """Of each leaf. Looked up in a loop, a table costs no code; constant indices unroll it."""
    options = dict(keepdims=False, allow_negative_indices=False)
    return jax.tree.map(lambda x: jax.lax.dynamic_index_in_dim(x, index, 0, **options), table)
