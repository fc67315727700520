"""What the controllers may ask of references and of spaces, beyond their public methods."""

import numpy as np
from jaxtyping import Array, Bool, Float

from soromox.coordinate_transformations._reference import ReferenceTrajectory, Value
from soromox.coordinate_transformations._transformed import Jacobian, TransformedDynamics, Vector
from soromox.coordinate_transformations.operational_space_dynamics import OperationalSpaceDynamics
from soromox.mechanics.interface import Coordinates, Scalar

__all__ = [
    "check_sizes",
    "desired",
    "jacobian_rate",
    "task_components",
    "task_drift",
    "task_error",
    "task_mobility",
    "transformed_force",
]


def desired(reference: ReferenceTrajectory, t: Scalar, order: int = 0) -> Value:
    """The position at the time t, or with `order` 1 or 2 the velocity or the acceleration."""
    return reference._at(order, t)


def check_sizes(reference: ReferenceTrajectory, position: int, velocity: int, meaning: str) -> None:
    """Require these numbers of entries. The error explains them by `meaning`."""
    reference._check_sizes(position, velocity, meaning)


def jacobian_rate(space: TransformedDynamics, q: Coordinates, qd: Coordinates) -> Jacobian:
    """J̇."""
    return space._jacobian_rate(q, qd)


def transformed_force(space: TransformedDynamics, q: Coordinates, force: Coordinates) -> Vector:
    """J̄ᵀ force."""
    return space._transformed(q, force)


def task_components(space: OperationalSpaceDynamics) -> Bool[np.ndarray, " velocities"]:
    """`task_selector` as a NumPy array, which can index under tracing."""
    return space._picked


def task_drift(space: OperationalSpaceDynamics, q: Coordinates, qd: Coordinates) -> Jacobian:
    """J̇, with what the reactions of constraints add to it."""
    return space._drift(q, qd)


def task_error(
    space: OperationalSpaceDynamics, q: Coordinates, poses: Float[Array, " poses"]
) -> Vector:
    """From the robot in q to the desired `poses`."""
    return space._task_error(q, poses)


def task_mobility(space: OperationalSpaceDynamics, q: Coordinates) -> Jacobian:
    """J M⁻¹: the task's acceleration per unit of generalized force."""
    return space._mobility(q)
