"""What the surroundings do to a robot."""

from soromox.environment._contact import Contact, ContactForces
from soromox.environment._loads import Load, PointLoad
from soromox.environment._obstacles import (
    Box,
    Capsule,
    Obstacle,
    Plane,
    SignedDistance,
    Sphere,
    Tube,
)

__all__ = [
    "Box",
    "Capsule",
    "Contact",
    "ContactForces",
    "Load",
    "Obstacle",
    "Plane",
    "PointLoad",
    "SignedDistance",
    "Sphere",
    "Tube",
]
