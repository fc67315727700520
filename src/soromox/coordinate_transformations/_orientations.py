"""The ways to write an orientation inside a pose vector."""

from collections.abc import Callable
from typing import Any, NamedTuple

from soromox.geometry import rotations
from soromox.geometry.rotations import RotationRepresentation

__all__: list[str] = []


class Orientation(NamedTuple):
    size: int
    to_matrix: Callable
    from_matrix: Callable


ORIENTATIONS: dict[Any, Orientation] = {
    RotationRepresentation.ROTATION_VECTOR: Orientation(
        3, rotations.rotation_vector_to_matrix, rotations.matrix_to_rotation_vector
    ),
    RotationRepresentation.QUATERNION: Orientation(
        4, rotations.quaternion_to_matrix, rotations.matrix_to_quaternion
    ),
    RotationRepresentation.ROTATION_MATRIX_6D: Orientation(
        6, rotations.rotation_6d_to_matrix, rotations.matrix_to_rotation_6d
    ),
}


def as_representation(value: Any) -> RotationRepresentation:
    """A member of the enum, from itself or from its value."""
    try:
        return RotationRepresentation(value)
    except ValueError:
        raise ValueError(
            "`rotation_representation` must be a RotationRepresentation or one of "
            f"{[member.value for member in RotationRepresentation]}; got {value!r}."
        ) from None
