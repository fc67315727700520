"""QR, eigenvalue and singular value decompositions of small matrices, in elementary operations.

The algorithms are those of Golub and Van Loan, Matrix Computations, sections 5.2, 8.5 and 8.6.
Eigenvectors and singular vectors may differ from LAPACK's in their signs.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from soromox.native.graph._operations import Unsupported

__all__ = ["eigh", "qr", "svd"]

Matrix = Float[Array, "rows columns"]
Pairs = Float[Array, " pairs"]

_SHORTER_SIDE, _LONGER_SIDE = 12, 128  # LAPACK is better for larger matrices.
_SWEEPS = 30  # Jacobi's method converges quadratically, and takes fewer than ten.


def qr(A: Matrix, *, full_matrices: bool, pivoting: bool = False, **_: Any) -> list[Matrix]:
    """A = QR by Householder reflections I − τvvᵀ, with the signs that LAPACK chooses."""
    _check_size(A)
    if pivoting:
        raise Unsupported("it computes a QR decomposition with pivoting")
    rows, reflections = np.arange(len(A)), []
    R, scale = _normalized(A)
    for j in range(min(A.shape)):
        head, tail = R[j, j], jnp.where(rows > j, R[:, j], 0)
        is_done = tail @ tail == 0
        length = jnp.sqrt(head**2 + tail @ tail)
        diagonal = jnp.where(is_done, 1, jnp.where(head < 0, length, -length))
        v = jnp.where(rows == j, 1, tail / jnp.where(is_done, 1, head - diagonal))
        tau = jnp.where(is_done, 0, (diagonal - head) / diagonal)
        R = R - jnp.outer(v, tau * (v @ R))
        reflections.append((v, tau))
    size = len(A) if full_matrices else min(A.shape)
    Q = jnp.eye(len(A), size, dtype=A.dtype)
    for v, tau in reversed(reflections):
        Q = Q - jnp.outer(v, tau * (v @ Q))
    return [Q, scale * jnp.triu(R[:size])]


def eigh(A: Matrix, *, lower: bool, subset_by_index: Any = None, **_: Any) -> list[Array]:
    """Eigenvectors and ascending eigenvalues, by rotations that clear the off-diagonal entries."""
    _check_size(A, subset_by_index)
    n = len(A)
    A, scale = _normalized(jnp.where(np.tri(n, dtype=bool) == lower, A, A.T))
    rounding = jnp.finfo(A.dtype).eps ** 2

    def step(A: Matrix) -> tuple[Matrix, Callable, Array]:
        first, second = np.arange(0, len(A), 2), np.arange(1, len(A), 2)
        a, b, coupling = A[first, first], A[second, second], A[first, second]
        rotate, matters = _rotation(a, b, coupling, rounding)
        return rotate(rotate(A).T), rotate, matters

    A, V = _sweep(step, jnp.pad(A, (0, n % 2)))
    values = jnp.diagonal(A)[:n]
    order = jnp.argsort(values)
    return [V[:n, :n][:, order], scale * values[order]]


def svd(
    A: Matrix, *, compute_uv: bool, full_matrices: bool, subset_by_index: Any = None, **_: Any
) -> list[Array]:
    """s, U and Vᵀ. Rotations V make the columns of AV orthogonal, and s holds their lengths."""
    _check_size(A, subset_by_index)
    if A.shape[0] < A.shape[1]:
        s, *vectors = svd(A.T, compute_uv=compute_uv, full_matrices=full_matrices)
        return [s, *(matrix.T for matrix in reversed(vectors))]
    n, (A, scale) = A.shape[1], _normalized(A)
    rounding = jnp.finfo(A.dtype).eps ** 4

    def step(A: Matrix) -> tuple[Matrix, Callable, Array]:
        left, right = A[:, ::2], A[:, 1::2]
        a, b, coupling = (jnp.sum(x, axis=0) for x in (left**2, right**2, left * right))
        rotate, matters = _rotation(a, b, coupling, rounding)
        return rotate(A), rotate, matters

    A, V = _sweep(step, jnp.pad(A, ((0, 0), (0, n % 2))))
    lengths = jnp.linalg.norm(A[:, :n], axis=0)
    order = jnp.argsort(-lengths)
    s = scale * lengths[order]
    if not compute_uv:
        return [s]
    # Dividing the columns by their lengths would not give a basis where some lengths are zero.
    U, R = qr(A[:, :n][:, order], full_matrices=full_matrices)
    signs = jnp.where(jnp.diagonal(R) < 0, -1, 1)
    return [s, U, (V[:n, :n][:, order] * signs).T]


def _sweep(step: Callable, A: Matrix) -> tuple[Matrix, Matrix]:
    """Repeat `step` until no rotation of a whole sweep matters. Gives A and all rotations' product.

    A step rotates the columns 0 and 1, 2 and 3, and so on, and then moves them on like the players
    of a round-robin tournament (Brent and Luk 1985). After a sweep of n − 1 steps, each column has
    met all others and is back in its place. No index is computed at run time.
    """
    n = A.shape[1]

    def one_step(_: Array, state: tuple) -> tuple:
        A, V, unfinished = state
        A, rotate, matters = step(A)
        return A, rotate(V), unfinished | jnp.any(matters)

    def one_sweep(state: tuple) -> tuple:
        A, V, _, count = state
        return *jax.lax.fori_loop(0, n - 1, one_step, (A, V, False)), count + 1

    goes_on = lambda state: state[2] & (state[3] < _SWEEPS)
    return jax.lax.while_loop(goes_on, one_sweep, (A, jnp.eye(n, dtype=A.dtype), True, 0))[:2]


def _rotation(
    a: Pairs, b: Pairs, coupling: Pairs, negligible: Any
) -> tuple[Callable[[Matrix], Matrix], Bool[Array, " pairs"]]:
    """For the matrices [[a, coupling], [coupling, b]], the rotations that make them diagonal.

    Gives a function that applies them to pairs of columns and moves those on, and which of the
    rotations are more than rounding.
    """
    size = jnp.abs(coupling)
    matters = (size > 2 * jnp.finfo(a.dtype).eps * jnp.sqrt(jnp.abs(a * b))) & (size > negligible)
    cotangent = (b - a) / jnp.where(matters, 2 * coupling, 1)  # of twice the angle
    tangent = jnp.where(cotangent < 0, -1, 1) / (jnp.abs(cotangent) + jnp.sqrt(1 + cotangent**2))
    tangent = jnp.where(matters, tangent, 0)
    cos = 1 / jnp.sqrt(1 + tangent**2)
    sin = tangent * cos

    n = 2 * len(a)
    ring, sources = [*range(2, n, 2), *range(n - 1, 0, -2)], np.arange(n)
    sources[ring] = np.roll(ring, 1)

    def rotate(M: Matrix) -> Matrix:
        left, right = M[:, ::2], M[:, 1::2]
        rotated = jnp.stack([cos * left - sin * right, sin * left + cos * right], axis=-1)
        return rotated.reshape(M.shape)[:, sources]

    return rotate, matters


def _normalized(A: Matrix) -> tuple[Matrix, Array]:
    """A with entries of at most 1, whose squares stay finite, and the factor that undoes that."""
    largest = jnp.max(jnp.abs(A))
    scale = jnp.where(largest == 0, 1, largest)
    return A / scale, scale


def _check_size(A: Matrix, subset: tuple | None = None) -> None:
    if min(A.shape) > _SHORTER_SIDE or max(A.shape) > _LONGER_SIDE:
        raise Unsupported(f"it decomposes a matrix of shape {A.shape}, which suits LAPACK")
    if subset not in (None, (0, min(A.shape))):
        raise Unsupported("it computes a part of a decomposition")
