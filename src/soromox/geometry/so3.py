"""The group of rotations in space."""

import numpy as np
from jaxtyping import Array, Float

from soromox._base.checks import as_shaped
from soromox.geometry import _screw, rotations
from soromox.geometry._boundary import checked_jit

__all__ = ["exp", "log", "skew", "vee"]

Matrix = Float[Array, "3 3"]
Vector = Float[Array, "3"]


@checked_jit
def skew(vector: Vector) -> Matrix:
    """The matrix of x ↦ vector × x."""
    return _screw.skew(as_shaped("vector", vector, (3,)))


@checked_jit
def vee(matrix: Matrix) -> Vector:
    """The vector of a skew-symmetric matrix."""
    return as_shaped("matrix", matrix, (3, 3))[np.array([2, 0, 1]), np.array([1, 2, 0])]


def exp(rotation_vector: Vector) -> Matrix:
    """The rotation about this vector by its norm."""
    return rotations.rotation_vector_to_matrix(rotation_vector)


def log(matrix: Matrix) -> Vector:
    """The rotation vector, of norm at most π."""
    return rotations.matrix_to_rotation_vector(matrix)
