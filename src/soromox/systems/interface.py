"""What the other packages of the library may use of this one. It is not for users."""

from soromox.systems.base._appearance import appearance_of
from soromox.systems.base._discrete import (
    as_input,
    check_model,
    impatient,
    linearized,
    linearized_step,
    loosened,
    time_and_state,
)
from soromox.systems.base._input_ranges import Bounds, as_bounds, body_at, usual_range
from soromox.systems.base._methods import bind_methods, checked
from soromox.systems.base._models import actuation_of, actuator_lengths, check_input, model_of
from soromox.systems.base._names import Location, Setup, full_name, locate
from soromox.systems.base._readouts import (
    channel_names,
    has_arc_length,
    size_at,
    starting_input,
    starting_state,
    tip_path,
    tip_place,
    tip_position,
    total_mass,
)
from soromox.systems.base._robot_text import unit_of
from soromox.systems.base._section_wrench import section_wrench
from soromox.systems.base._updates import with_bodies_of

__all__ = [
    "Bounds",
    "Location",
    "Setup",
    "actuation_of",
    "actuator_lengths",
    "appearance_of",
    "as_bounds",
    "as_input",
    "bind_methods",
    "body_at",
    "channel_names",
    "check_input",
    "check_model",
    "checked",
    "full_name",
    "has_arc_length",
    "impatient",
    "linearized",
    "linearized_step",
    "locate",
    "loosened",
    "model_of",
    "section_wrench",
    "size_at",
    "starting_input",
    "starting_state",
    "time_and_state",
    "tip_path",
    "tip_place",
    "tip_position",
    "total_mass",
    "unit_of",
    "usual_range",
    "with_bodies_of",
]
