"""What the other packages of the library may use of this one. It is not for users."""

from soromox.simulation._options import (
    FEW_SPARE_STEPS,
    choose_stepper,
    constant_steps,
    finite,
    sampled_tolerance,
    sampling,
    save_times,
)
from soromox.simulation._pages import continuous, sampled
from soromox.simulation._progress import shown_if_long
from soromox.simulation._reporting import Setting, raise_on_breakdown, raise_on_failure
from soromox.simulation._rollouts import Outcome, Switches, held
from soromox.simulation._sampled_controller import SAMPLED_ONLY, SampledController
from soromox.simulation._wiring import Wiring
from soromox.simulation.derivatives._linearization import linearize_steps
from soromox.simulation.solver._equations import System
from soromox.simulation.solver._scale import BodySizes, sizes_of
from soromox.simulation.solver._solver_state import Status
from soromox.simulation.solver._stepping import DEFAULT_TOLERANCE
from soromox.simulation.solver._stiff import StiffStepper

__all__ = [
    "DEFAULT_TOLERANCE",
    "FEW_SPARE_STEPS",
    "SAMPLED_ONLY",
    "BodySizes",
    "Outcome",
    "SampledController",
    "Setting",
    "Status",
    "StiffStepper",
    "Switches",
    "System",
    "Wiring",
    "choose_stepper",
    "constant_steps",
    "continuous",
    "finite",
    "held",
    "linearize_steps",
    "raise_on_breakdown",
    "raise_on_failure",
    "sampled",
    "sampled_tolerance",
    "sampling",
    "save_times",
    "shown_if_long",
    "sizes_of",
]
