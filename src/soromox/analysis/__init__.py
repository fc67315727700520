"""Questions that need no rollout: equilibria, modes, reach, and a real robot's parameters."""

from soromox.analysis._modes import VibrationModes, damping_for_ratio, vibration_modes
from soromox.analysis._stability import linearize
from soromox.analysis._statics import Equilibrium, compliance, static_equilibrium

__all__ = [
    "Equilibrium",
    "VibrationModes",
    "compliance",
    "damping_for_ratio",
    "linearize",
    "static_equilibrium",
    "vibration_modes",
]
