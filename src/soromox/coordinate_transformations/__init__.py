"""A robot's dynamics in the coordinates of its actuators, or in those of a task."""

from soromox.coordinate_transformations.actuation_space import ActuationSpaceDynamics
from soromox.coordinate_transformations.operational_space_dynamics import OperationalSpaceDynamics

__all__ = ["ActuationSpaceDynamics", "OperationalSpaceDynamics"]
