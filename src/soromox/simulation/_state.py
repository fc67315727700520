"""What a rollout starts from, and what it returns."""

import dataclasses
from typing import Any, TypeAlias

import jax
from jaxtyping import PyTree

from soromox.simulation._state_text import state_text

__all__ = ["EnvironmentState", "SystemState"]

EnvironmentState: TypeAlias = Any


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class SystemState:
    """The time `t`, state `y` and input `u`, with the states of a controller and an environment.

    A trajectory is a `SystemState` with a leading time axis on every leaf.
    """

    t: Any
    y: Any
    u: Any = None
    control_state: PyTree = None
    environment_state: EnvironmentState = None

    def __repr__(self) -> str:
        return state_text(self)
