"""Conversions among rotation matrices, quaternions, rotation vectors and the 6D form.

Quaternions are Hamilton's, `[w, x, y, z]`. Those passed in are normalised, and those returned have
w ≥ 0.
"""

import enum

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from soromox._base.checks import as_finite, as_float, as_shaped, check_entries, is_traced
from soromox.geometry._boundary import checked_jit
from soromox.geometry._screw import Screw, cross, skew, stumpff

__all__ = [
    "RotationRepresentation",
    "geodesic_error",
    "matrix_to_quaternion",
    "matrix_to_rotation_6d",
    "matrix_to_rotation_vector",
    "quaternion_to_matrix",
    "quaternion_to_rotation_vector",
    "rotation_6d_to_matrix",
    "rotation_vector_to_matrix",
    "rotation_vector_to_quaternion",
    "wrap_angle",
]

Matrix = Float[Array, "3 3"]
Quaternion = Float[Array, "4"]
Vector = Float[Array, "3"]


class RotationRepresentation(enum.Enum):
    """How an orientation is written as a vector: with 3, 4 or 6 entries."""

    ROTATION_VECTOR = "rotation_vector"
    QUATERNION = "quaternion"
    ROTATION_MATRIX_6D = "rotation_matrix_6d"


@checked_jit
def quaternion_to_matrix(quaternion: Quaternion) -> Matrix:
    """The rotation of a quaternion of any norm. A zero quaternion gives the identity."""
    q = as_shaped("quaternion", quaternion, (4,), "[w, x, y, z]")
    K, norm_sq = skew(q[1:]), q @ q
    return jnp.eye(3) + 2 / jnp.where(norm_sq > 0, norm_sq, 1.0) * (q[0] * K + K @ K)


@checked_jit
def matrix_to_quaternion(matrix: Matrix) -> Quaternion:
    """From the largest row of 4 q qᵀ, which is linear in the matrix (Shepperd's method)."""
    R = as_shaped("matrix", matrix, (3, 3))
    trace, swirl = R[0, 0] + R[1, 1] + R[2, 2], (R - R.T)[np.array([2, 0, 1]), np.array([1, 2, 0])]
    rest = R + R.T + (1 - trace) * np.eye(3)
    row, size = jnp.append(1 + trace, swirl), 1 + trace
    for i in range(3):
        row = jnp.where(rest[i, i] > size, jnp.append(swirl[i], rest[i]), row)
        size = jnp.maximum(rest[i, i], size)
    return _with_positive_scalar(row / jnp.sqrt(row @ row))


@checked_jit
def quaternion_to_rotation_vector(quaternion: Quaternion) -> Vector:
    """The rotation vector, of norm at most π."""
    q = _with_positive_scalar(as_shaped("quaternion", quaternion, (4,), "[w, x, y, z]"))
    w, v = q[0], q[1:]
    small = v @ v <= 0.04 * w**2
    # atan(t)/t by its series in t² = |v|²/w²; the first dropped term is under 1e-21.
    w_small = jnp.where(small & (w > 0), w, 1.0)
    t_sq, series = jnp.where(small, v @ v, 0.0) / w_small**2, jnp.zeros_like(w)
    for n in reversed(range(14)):
        series = 1 / (2 * n + 1) - t_sq * series
    norm = jnp.sqrt(jnp.where(small, 1.0, v @ v))
    return 2 * jnp.where(small, series / w_small, jnp.arctan2(norm, w) / norm) * v


@checked_jit
def rotation_vector_to_quaternion(rotation_vector: Vector) -> Quaternion:
    """[cos θ/2, axis · sin θ/2], or its negative."""
    half = as_shaped("rotation_vector", rotation_vector, (3,)) / 2
    cos, sinc, *_ = stumpff(half @ half)
    return _with_positive_scalar(jnp.append(cos, sinc * half))


@checked_jit
def rotation_vector_to_matrix(rotation_vector: Vector) -> Matrix:
    """Rodrigues' formula."""
    omega = as_shaped("rotation_vector", rotation_vector, (3,))
    return Screw.along(jnp.append(omega, np.zeros(3))).rotation()


@checked_jit
def matrix_to_rotation_vector(matrix: Matrix) -> Vector:
    """The rotation vector, of norm at most π, and accurate up to a half turn."""
    return quaternion_to_rotation_vector(matrix_to_quaternion(matrix))


@checked_jit
def matrix_to_rotation_6d(matrix: Matrix) -> Float[Array, "6"]:
    """Column 0, then column 1."""
    return as_shaped("matrix", matrix, (3, 3)).T[:2].ravel()


def rotation_6d_to_matrix(rotation_6d: Float[Array, "6"]) -> Matrix:
    """Gram–Schmidt on two independent columns; the first keeps its direction."""
    columns = as_finite("rotation_6d", rotation_6d, (6,), "two columns")
    check_independent("rotation_6d", columns)
    return _orthonormalized(columns)


def check_independent(name: str, rotation_6d: Float[ArrayLike, "*stack 6"]) -> None:
    if not is_traced(rotation_6d):
        columns = np.asarray(rotation_6d)
        x, y = columns[..., :3], columns[..., 3:]
        area, *sides = (np.linalg.norm(v, axis=-1) for v in (np.cross(x, y), x, y))
        valid = area > 4 * np.finfo(columns.dtype).eps * sides[0] * sides[1]
        check_entries(name, columns, valid, "a 6D rotation of two independent columns")


@jax.jit
def _orthonormalized(columns: Float[Array, "6"]) -> Matrix:
    x, y = columns.reshape(2, 3)
    x = x / jnp.sqrt(x @ x)
    y = y - (x @ y) * x
    y = y / jnp.sqrt(y @ y)
    return jnp.stack([x, y, cross(x, y)], axis=1)


@checked_jit
def geodesic_error(desired: Matrix, current: Matrix) -> Vector:
    """log(R_desired R_currentᵀ): the shortest turn from `current` to `desired`, in world axes."""
    R_desired = as_shaped("desired", desired, (3, 3))
    return matrix_to_rotation_vector(R_desired @ as_shaped("current", current, (3, 3)).T)


@checked_jit
def wrap_angle(angle: Float[ArrayLike, "..."]) -> Float[Array, "..."]:
    """The same angle in [−π, π). One that is already there keeps every digit."""
    angle = as_float("angle", angle)
    wrapped = angle - 2 * np.pi * jnp.round(angle / (2 * np.pi))
    wrapped = jnp.where(wrapped < -np.pi, wrapped + 2 * np.pi, wrapped)
    return jnp.where(wrapped >= np.pi, wrapped - 2 * np.pi, wrapped)


def _with_positive_scalar(q: Quaternion) -> Quaternion:
    return jnp.where(q[0] < 0, -q, q)
