"""Primitives that XLA hands to LAPACK or to a sorting routine, in terms of simpler ones."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from soromox.native._operations import Unsupported

__all__ = ["RECIPES"]

Matrix = Float[Array, "n n"]
_UNROLLED = 16  # up to this size the columns are unrolled, so that zeros fold


def _by_columns(
    step: Callable, carry: PyTree, n: int, limit: int = _UNROLLED, reverse: bool = False
) -> tuple:
    return jax.lax.scan(
        step, carry, jnp.arange(n, dtype="int32"), reverse=reverse, unroll=n <= limit
    )


def _row(x: Array, j: Array) -> Array:
    return jax.lax.dynamic_index_in_dim(x, j, keepdims=False, allow_negative_indices=False)


def _subtract_outer(A: Matrix, column: Array, row: Array) -> Matrix:
    """In one pass over the rows."""
    return jax.lax.scan(
        lambda _, x: (None, x[0] - x[1] * row), None, (A, column), unroll=len(A) <= _UNROLLED
    )[1]


def _cholesky(A: Matrix) -> Matrix:
    def step(A: Matrix, j: Array) -> tuple[Matrix, Array]:
        column = _row(A.T, j)
        root = jnp.sqrt(_row(column, j))
        column = jnp.where(index > j, column * (1 / root), jnp.where(index == j, root, 0))
        return _subtract_outer(A, column, column), column

    index = jnp.arange(len(A), dtype="int32")
    return _by_columns(step, A, len(A))[1].T


def _lu(A: Matrix) -> tuple[Matrix, Array, Array]:
    """With partial pivoting. Rows stay where they are until the end; `order` tracks them."""
    if A.shape[0] != A.shape[1]:
        raise Unsupported("it factorises a matrix that is not square")

    def step(carry: tuple, j: Array) -> tuple:
        A, order, waiting = carry
        column = _row(A.T, j)
        chosen = jax.lax.argmax(jnp.where(waiting, jnp.abs(column), -1), 0, "int32")
        place = jax.lax.argmax(order == chosen, 0, "int32")
        order = jnp.where(index == j, chosen, jnp.where(index == place, _row(order, j), order))
        waiting, row, pivot = waiting & (index != chosen), _row(A, chosen), _row(column, chosen)
        factors = jnp.where(waiting, column * (1 / jnp.where(pivot == 0, 1, pivot)), 0)
        return (_subtract_outer(A, factors, row), order, waiting), (factors, row, place)

    index = jnp.arange(len(A), dtype="int32")
    (_, order, _), (L, U, pivots) = _by_columns(step, (A, index, index >= 0), len(A), limit=4)
    lower = lambda j, i, upper: jnp.where(index < j, _row(L.T, i), upper)
    return jax.lax.map(lambda x: lower(*x), (index, order, U)), pivots, order


def _triangular_solve(
    A: Matrix,
    B: Array,
    *,
    left_side: bool,
    lower: bool,
    transpose_a: bool,
    unit_diagonal: bool,
    **_: Any,
) -> Array:
    if transpose_a == left_side:
        A, lower = A.T, not lower

    def step(B: Array, j: Array) -> tuple[Array, Array]:
        column = _row(A.T, j)
        x = _row(B, j) if unit_diagonal else _row(B, j) * (1 / _row(column, j))
        # Rows that are done may take anything: they are not read again.
        return _subtract_outer(B, column, x), x

    X = _by_columns(step, B if left_side else B.T, len(A), reverse=not lower)[1]
    return X if left_side else X.T


def _sort(*operands: Array, dimension: int, num_keys: int, **_: Any) -> list[Array]:
    """Stable, by counting for each key those that come before it."""
    if num_keys > 1 or operands[0].shape[dimension] > 256:
        raise Unsupported("it sorts by several keys, or more than 256 values")
    rows = [jnp.moveaxis(x, dimension, -1)[..., None] for x in operands]
    index, key = jnp.arange(rows[0].shape[-2]), rows[0]
    less = (key.mT < key) | ((key != key) & (key.mT == key.mT))
    rank = jnp.sum(less | (~less.mT & (index < index[:, None])), axis=-1, keepdims=True)
    pick = lambda x: jnp.sum(jnp.where(rank == index, x, 0), axis=-2).astype(x.dtype)
    return [jnp.moveaxis(pick(x), -1, dimension) for x in rows]


def _stacked(f: Callable) -> Callable:
    """`f` on each of a stack of matrices."""

    def recipe(*matrices: Array, **params: Any) -> PyTree:
        if matrices[0].ndim == 2:
            return f(*matrices, **params)
        return jax.lax.map(lambda xs: recipe(*xs, **params), matrices)

    return recipe


RECIPES: dict[str, Callable] = {
    "cholesky": _stacked(_cholesky),
    "lu": _stacked(_lu),
    "triangular_solve": _stacked(_triangular_solve),
    "sort": _sort,
}
