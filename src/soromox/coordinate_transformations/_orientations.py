"""The ways to write an orientation inside a pose vector."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from soromox.geometry import rotations
from soromox.geometry.rotations import RotationRepresentation

__all__: list[str] = []


class Orientation(NamedTuple):
    size: int
    to_matrix: Callable
    from_matrix: Callable
    # Given two orientations, it writes the second without the jump that may lie between them.
    continued: Callable


def _continued_vector(before: Float[Array, "3"], vector: Float[Array, "3"]) -> Float[Array, "3"]:
    """At half a turn, the shortest rotation vector jumps to the opposite one.

    Two such vectors count as lying on either side of that jump if they are within a quarter turn
    across it. Longer vectors were written to be continuous, and stay as they are.
    """
    square = vector @ vector
    other_way_round = vector * (1 - 2 * np.pi / jnp.sqrt(jnp.where(square > 0, square, 1.0)))
    are_shortest = jnp.maximum(square, before @ before) < (1.001 * np.pi) ** 2
    is_near = jnp.sum((other_way_round - before) ** 2) < (np.pi / 2) ** 2
    return jnp.where(are_shortest & is_near, other_way_round, vector)


def _continued_quaternion(
    before: Float[Array, "4"], quaternion: Float[Array, "4"]
) -> Float[Array, "4"]:
    """A quaternion and its negative are the same rotation."""
    return jnp.where(before @ quaternion < 0, -quaternion, quaternion)


ORIENTATIONS: dict[Any, Orientation] = {
    RotationRepresentation.ROTATION_VECTOR: Orientation(
        3,
        rotations.rotation_vector_to_matrix,
        rotations.matrix_to_rotation_vector,
        _continued_vector,
    ),
    RotationRepresentation.QUATERNION: Orientation(
        4, rotations.quaternion_to_matrix, rotations.matrix_to_quaternion, _continued_quaternion
    ),
    RotationRepresentation.ROTATION_MATRIX_6D: Orientation(
        6,
        rotations.rotation_6d_to_matrix,
        rotations.matrix_to_rotation_6d,
        lambda _, columns: columns,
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
