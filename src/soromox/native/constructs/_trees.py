"""Operations on every leaf of a pytree."""

import functools
from collections.abc import Sequence
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

__all__ = ["add", "alike", "choose", "frozen", "joined", "row", "summed", "take"]

Tree = TypeVar("Tree")


def frozen(tree: Tree) -> Tree:
    """Without derivatives. Leaves that are not JAX's arrays stay as they are."""
    leaves, structure = jax.tree.flatten(tree)
    stop = lambda x: jax.lax.stop_gradient(x) if isinstance(x, jax.Array) else x
    return jax.tree.unflatten(structure, map(stop, leaves))


def choose(condition: ArrayLike, yes: Tree, no: Tree) -> Tree:
    return jax.tree.map(lambda a, b: a if a is b else jnp.where(condition, a, b), yes, no)


def row(table: Tree, index: ArrayLike) -> Tree:
    """Of each leaf. Looked up in a loop, a table costs no code; constant indices unroll it."""
    options = dict(keepdims=False, allow_negative_indices=False)
    return jax.tree.map(lambda x: jax.lax.dynamic_index_in_dim(x, index, 0, **options), table)


def take(table: Tree, indices: Any) -> Tree:
    """The rows of each leaf at constant indices, of which −1 gives a row of zeros."""
    indices = np.asarray(indices, np.int32)

    def of_leaf(x: Array) -> Array:
        if np.array_equal(indices, np.arange(len(x))):
            return x
        if (indices < 0).any():
            x = jnp.concatenate([x, jnp.zeros((1, *x.shape[1:]), x.dtype)])
        return jnp.asarray(x).at[indices % len(x)].get(wrap_negative_indices=False)

    return jax.tree.map(of_leaf, table)


def joined(stacks: Sequence[Tree]) -> Tree:
    """The rows of all, one stack after another."""
    return jax.tree.map(lambda *leaves: jnp.concatenate(leaves), *stacks)


def summed(trees: Sequence[Tree]) -> Tree:
    return functools.reduce(add, trees)


def add(a: Tree, b: Tree) -> Tree:
    return jax.tree.map(jnp.add, a, b)


def alike(trees: Sequence) -> list[list[int]]:
    """The indices of the trees, in groups that differ only in the values of their arrays."""
    kinds: list[tuple] = []
    groups: list[list[int]] = []
    for index, tree in enumerate(trees):
        leaves, structure = jax.tree.flatten(tree)
        kind = structure, [(x.shape, x.dtype) if eqx.is_array(x) else x for x in leaves]
        if kind not in kinds:
            kinds.append(kind)
            groups.append([])
        groups[kinds.index(kind)].append(index)
    return groups
