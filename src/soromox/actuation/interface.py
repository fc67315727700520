"""What the other packages of the library may use of this one. It is not for users."""

from soromox.actuation._actuation import Actuation, count_states, without_outside_forces
from soromox.actuation._builtin import bound_law, check_law, chosen_law, input_units
from soromox.actuation._forces import CHEAP_RANK, ActuatorForce
from soromox.actuation._host import Channels, MomentMatrix
from soromox.actuation._magnets import MagneticForce, Magnets, as_dipoles, as_magnetization
from soromox.actuation._metadata import as_strings
from soromox.actuation._remeshing import Remeshing, on_new_mesh
from soromox.actuation._transmission import is_lossless
from soromox.actuation.threadlike._routing import is_linear, offsets_at
from soromox.actuation.threadlike._winch import before_spring

__all__ = [
    "CHEAP_RANK",
    "Actuation",
    "ActuatorForce",
    "Channels",
    "MagneticForce",
    "Magnets",
    "MomentMatrix",
    "Remeshing",
    "as_dipoles",
    "as_magnetization",
    "as_strings",
    "before_spring",
    "bound_law",
    "check_law",
    "chosen_law",
    "count_states",
    "input_units",
    "is_linear",
    "is_lossless",
    "offsets_at",
    "on_new_mesh",
    "without_outside_forces",
]
