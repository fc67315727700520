"""What the other packages of the library may use of this one. It is not for users."""

from soromox.systems.statics._balance import (
    Balance,
    Channels,
    Matrix,
    Memory,
    Scales,
    Tangent,
    as_vector,
    nudged,
    scales,
    steady_states,
    tangent,
)
from soromox.systems.statics._linear_model import Reactions, Stiffness
from soromox.systems.statics._resting import Resting
from soromox.systems.statics._search import Path, advanced_path, search
from soromox.systems.statics._settling import as_equilibrium, breakdown_in, settle
from soromox.systems.statics._tubes import untwist
from soromox.systems.statics._units import Units

__all__ = [
    "Balance",
    "Channels",
    "Matrix",
    "Memory",
    "Path",
    "Reactions",
    "Resting",
    "Scales",
    "Stiffness",
    "Tangent",
    "Units",
    "advanced_path",
    "as_equilibrium",
    "as_vector",
    "breakdown_in",
    "nudged",
    "scales",
    "search",
    "settle",
    "steady_states",
    "tangent",
    "untwist",
]
