"""What the surroundings do to a robot."""

from typing import TYPE_CHECKING

from soromox._base.lazy import on_first_use
from soromox.environment.loads._loads import Load, PointLoad

if TYPE_CHECKING:
    from soromox.environment.contact._contact import Contact
    from soromox.environment.contact._contact_forces import ContactForces
    from soromox.environment.loads._distributed import DistributedLoad
    from soromox.environment.loads._fluid import Fluid
    from soromox.environment.loads._magnetic import Magnetic, dipole_field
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
    "loads._distributed",
    "loads._magnetic",
    "loads._fluid",
)
