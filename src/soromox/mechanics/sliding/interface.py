"""What the other packages of the library may use of this one. It is not for users."""

from soromox.mechanics.sliding._bundle import Bundle, ByRod, Modes
from soromox.mechanics.sliding._elasticity import damping_matrix, stiffness_matrix
from soromox.mechanics.sliding._geometric_stiffness import GeometricStiffness
from soromox.mechanics.sliding._pieces import covered_lengths, strain_of
from soromox.mechanics.sliding._servos import Drives
from soromox.mechanics.sliding._shape import Sliding, Station
from soromox.mechanics.sliding._tube import CrossSection, Tube
from soromox.mechanics.sliding._twisting import Twisting, Twists

__all__ = [
    "Bundle",
    "ByRod",
    "CrossSection",
    "Drives",
    "GeometricStiffness",
    "Modes",
    "Sliding",
    "Station",
    "Tube",
    "Twisting",
    "Twists",
    "covered_lengths",
    "damping_matrix",
    "stiffness_matrix",
    "strain_of",
]
