"""Cholesky's and Gauss's elimination, and triangular solves, in elementary operations.

The algorithms are those of Golub and Van Loan, Matrix Computations, sections 3.1 to 3.6 and 4.2.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jaxtyping import Array, Bool, Float, Int, PyTree

from soromox.native.constructs._trees import row as _row
from soromox.native.graph._operations import Unsupported

__all__ = ["cholesky", "lu", "permutation", "triangular_solve"]

Matrix = Float[Array, "n n"]
_UNROLLED = 16  # up to this size the columns are unrolled, so that zeros fold
_UNROLLED_TRIANGLE = 24  # the same where only a triangle is then computed
_PANEL = 8  # the columns that `lu` eliminates in one pass over a larger matrix

# A − Fᵀ U, as one pass that can use the SIMD lanes. Only a kernel's graph ever sees this primitive.
_subtract_product_p = Primitive("subtract_product")
_subtract_product_p.def_abstract_eval(lambda A, F, U: A)


def _by_columns(
    step: Callable, carry: PyTree, n: int, unrolled_up_to: int, reverse: bool = False
) -> tuple:
    return jax.lax.scan(
        step, carry, jnp.arange(n, dtype="int32"), reverse=reverse, unroll=n <= unrolled_up_to
    )


def _subtract_outer(A: Matrix, column: Array, row: Array) -> Matrix:
    """In one pass over the rows."""
    return jax.lax.scan(
        lambda _, x: (None, x[0] - x[1] * row),
        None,
        (A, column),
        unroll=len(A) <= _UNROLLED_TRIANGLE,
    )[1]


def cholesky(A: Matrix) -> Matrix:
    def step(A: Matrix, j: Array) -> tuple[Matrix, Array]:
        column = _row(A.T, j)
        root = jnp.sqrt(_row(column, j))
        column = jnp.where(index > j, column * (1 / root), jnp.where(index == j, root, 0))
        return _subtract_outer(A, column, column), column

    index = jnp.arange(len(A), dtype="int32")
    return _by_columns(step, A, len(A), _UNROLLED_TRIANGLE)[1].T


def lu(A: Matrix) -> tuple[Matrix, Array, Array]:
    """With partial pivoting. Gives both factors in one matrix, the swaps, and the rows' order.

    The rows stay where they are until the elimination has ended.
    """
    if A.shape[0] != A.shape[1]:
        raise Unsupported("it factorises a matrix that is not square")
    index = jnp.arange(len(A), dtype="int32")
    eliminate = _eliminate if len(A) <= _UNROLLED else _eliminate_by_panels
    _, (L, U, order) = eliminate(A, index >= 0)
    lower = lambda j, i, upper: jnp.where(index < j, _row(L.T, i), upper)
    return jax.lax.map(lambda x: lower(*x), (index, order, U)), _swaps(order), order


class _Step(NamedTuple):
    """The elimination of one column."""

    factors: Float[Array, " n"]  # the multiple of the pivot's row that is taken from each row
    pivot_row: Float[Array, " width"]
    chosen: Int[Array, ""]  # the index of that row


def _eliminate(panel: Array, is_unused: Bool[Array, " n"]) -> tuple[Array, _Step]:
    """Eliminate all columns of a panel. A row is unused until it has held a pivot."""
    n, width = panel.shape
    index = jnp.arange(n, dtype="int32")

    def step(carry: tuple[Array, Array], j: Array) -> tuple:
        panel, is_unused = carry
        column = _row(panel.T, j)
        chosen = jax.lax.argmax(jnp.where(is_unused, jnp.abs(column), -1), 0, "int32")
        is_unused, row, pivot = (
            is_unused & (index != chosen),
            _row(panel, chosen),
            _row(column, chosen),
        )
        factors = jnp.where(is_unused, column * (1 / jnp.where(pivot == 0, 1, pivot)), 0)
        if n <= _UNROLLED:
            panel = _subtract_outer(panel, factors, row)
        else:
            panel = _subtract_product_p.bind(panel, factors[None], row[None])
        return (panel, is_unused), _Step(factors, row, chosen)

    (_, is_unused), steps = _by_columns(step, (panel, is_unused), width, unrolled_up_to=4)
    return is_unused, steps


def _eliminate_by_panels(A: Matrix, is_unused: Bool[Array, " n"]) -> tuple[Array, _Step]:
    """As `_eliminate`, but the whole matrix is rewritten just once for each panel of columns."""
    n = len(A)

    def step(carry: tuple[Array, Array], number: Array) -> tuple:
        A, is_unused = carry
        panel = _row(A.reshape(n, -1, _PANEL).swapaxes(0, 1), number)
        is_unused, (F, _, chosen) = _eliminate(panel, is_unused)
        # Outside the panel, the pivots' rows still lack its steps.
        whole_rows, among_pivots = jax.lax.map(lambda i: (_row(A, i), _row(F.T, i)), chosen)
        U = _forward_substitution(among_pivots, whole_rows)
        return (_subtract_product_p.bind(A, F, U), is_unused), _Step(F, U, chosen)

    padded = jnp.pad(A, ((0, 0), (0, -n % _PANEL)))
    numbers = jnp.arange(padded.shape[1] // _PANEL, dtype="int32")
    by_panel: _Step
    (_, is_unused), by_panel = jax.lax.scan(step, (padded, is_unused), numbers)
    L, U, order = (jax.lax.collapse(x, 0, 2)[:n] for x in by_panel)
    return is_unused, _Step(L, U[:, :n], order)


def _forward_substitution(L: Matrix, B: Array) -> Array:
    """L⁻¹ B for a small L with a unit diagonal. Only the entries below the diagonal are read."""

    def of_column(b: Array) -> Array:
        for j in range(len(L) - 1):
            b = b.at[j + 1 :].add(-L[j + 1 :, j] * b[j])
        return b

    return jax.lax.map(of_column, B.T).T


def triangular_solve(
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

    B = B if left_side else B.T
    most = _UNROLLED_TRIANGLE if B.shape[1] == 1 else _UNROLLED
    X = _by_columns(step, B, len(A), most, reverse=not lower)[1]
    return X if left_side else X.T


def _swaps(order: Int[Array, " n"]) -> Int[Array, " n"]:
    """LAPACK's pivots, from which `permutation` gives this order."""

    def swap(current: Array, j: Array) -> tuple[Array, Array]:
        other = jax.lax.argmax(current == _row(order, j), 0, "int32")
        return _swapped(current, j, other), other

    return _by_columns(swap, jnp.arange(len(order), dtype="int32"), len(order), unrolled_up_to=4)[1]


def _swapped(order: Array, j: Array, other: Array) -> Array:
    index = jnp.arange(len(order), dtype=order.dtype)
    moved = jnp.where(index == other, _row(order, j), order)
    return jnp.where(index == j, _row(order, other), moved)


def permutation(pivots: Array, *, permutation_size: int) -> Array:
    """The order of the rows after row j has changed places with row `pivots[j]`, for each j."""
    swap = lambda order, j: (_swapped(order, j, _row(pivots, j)), None)
    index = jnp.arange(permutation_size, dtype=pivots.dtype)
    return _by_columns(swap, index, len(pivots), unrolled_up_to=4)[0]
