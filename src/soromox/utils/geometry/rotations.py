"""Conversions of `soromox.geometry.rotations`, under the names that SoRoMoX gives them."""

from typing import TYPE_CHECKING, NoReturn

from soromox.geometry import rotations
from soromox.geometry.rotations import RotationRepresentation

__all__ = [
    "RotationRepresentation",
    "rotation_6d_to_rotation_matrix",
    "rotation_matrix_to_6d",
    "rotation_matrix_to_rotation_vector",
    "rotation_vector_to_rotation_matrix",
]

rotation_6d_to_rotation_matrix = rotations.rotation_6d_to_matrix
rotation_matrix_to_6d = rotations.matrix_to_rotation_6d
rotation_matrix_to_rotation_vector = rotations.matrix_to_rotation_vector
rotation_vector_to_rotation_matrix = rotations.rotation_vector_to_matrix

# SoRoMoX's releases disagree on the order of a quaternion, and a call of one of these functions
# does not tell which is meant. So they are refused, with the name of ours that does the job.
_REFUSED = {
    "quaternion_to_rotation_matrix": "quaternion_to_matrix",
    "quaternion_to_rotation_vector": "quaternion_to_rotation_vector",
    "rotation_matrix_to_quaternion": "matrix_to_quaternion",
    "rotation_vector_to_quaternion": "rotation_vector_to_quaternion",
}

if not TYPE_CHECKING:  # A type checker would take this to mean that every name exists.

    def __getattr__(name: str) -> NoReturn:
        if name not in _REFUSED:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        # `from ... import` would replace the message of an `AttributeError` with its own.
        raise ImportError(
            f"`{name}` is not offered, since SoRoMoX 0.2 puts the scalar of a quaternion first "
            f"and 0.5 puts it last. Use `soromox.geometry.rotations.{_REFUSED[name]}`, whose "
            "quaternions are [qw, qx, qy, qz]."
        )
