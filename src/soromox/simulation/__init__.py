"""States, the stiff solver and rollouts."""

from soromox.simulation._state import EnvironmentState, SystemState

__all__ = ["EnvironmentState", "SystemState"]
