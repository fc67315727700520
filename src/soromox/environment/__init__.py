"""What the surroundings do to a robot."""

from typing import TYPE_CHECKING

from soromox._lazy import on_first_use
from soromox.environment._loads import Load, PointLoad

if TYPE_CHECKING:
    from soromox.environment._distributed import DistributedLoad
    from soromox.environment._fluid import Fluid
    from soromox.environment._magnetic import Magnetic, dipole_field
    from soromox.environment.contact._contact import Contact
    from soromox.environment.contact._contact_forces import ContactForces
    from soromox.environment.solids._mesh import Mesh
    from soromox.environment.solids._obstacles import (
        Box,
        Capsule,
        Cylinder,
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
    "Cylinder",
    "DistributedLoad",
    "Fluid",
    "Load",
    "Magnetic",
    "Mesh",
    "Obstacle",
    "Plane",
    "PointLoad",
    "SignedDistance",
    "Sphere",
    "Tube",
    "dipole_field",
]

__getattr__, __dir__ = on_first_use(
    globals(),
    "solids._obstacles",
    "solids._mesh",
    "contact._contact_forces",
    "contact._contact",
    "_distributed",
    "_magnetic",
    "_fluid",
)
