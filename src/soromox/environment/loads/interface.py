"""What the other packages of the library may use of this one. It is not for users."""

from soromox.environment.loads._loads import (
    FunctionForce,
    PlacedLoad,
    as_force,
    as_loads,
    as_number,
    as_place,
    check_on_backbone,
    is_contact,
)
from soromox.environment.loads._samples import Samples, sample_times

__all__ = [
    "FunctionForce",
    "PlacedLoad",
    "Samples",
    "as_force",
    "as_loads",
    "as_number",
    "as_place",
    "check_on_backbone",
    "is_contact",
    "sample_times",
]
