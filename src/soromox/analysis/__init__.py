"""Questions that need no rollout: equilibria, modes, reach, and a real robot's parameters."""

from soromox.analysis._shape_through import shape_through
from soromox.analysis._table import tabulate
from soromox.analysis.fitting._alignment import align
from soromox.analysis.fitting._fit import fit
from soromox.analysis.fitting._fit_result import Fit
from soromox.analysis.fitting._measurements import Markers, MeasuredMotion, MeasuredPoses
from soromox.analysis.fitting._unknowns import Parameter
from soromox.analysis.recordings._recording import Recording, read_recording
from soromox.analysis.statics._inverse import Reach, inverse_statics
from soromox.analysis.statics._mesh_error import discretization_error
from soromox.analysis.statics._modes import VibrationModes, damping_for_ratio, vibration_modes
from soromox.analysis.statics._refine import refine
from soromox.analysis.statics._sequences import quasi_static
from soromox.analysis.statics._stability import linearize
from soromox.analysis.statics._statics import Equilibrium, compliance, static_equilibrium

__all__ = [
    "Equilibrium",
    "Fit",
    "Markers",
    "MeasuredMotion",
    "MeasuredPoses",
    "Parameter",
    "Reach",
    "Recording",
    "VibrationModes",
    "align",
    "compliance",
    "damping_for_ratio",
    "discretization_error",
    "fit",
    "inverse_statics",
    "linearize",
    "quasi_static",
    "read_recording",
    "refine",
    "shape_through",
    "static_equilibrium",
    "tabulate",
    "vibration_modes",
]
