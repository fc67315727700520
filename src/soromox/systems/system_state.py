"""The path by which programs for SoRoMoX import the states of `soromox.simulation`."""

from soromox.simulation import EnvironmentState, SystemState

__all__ = ["EnvironmentState", "SystemState"]
