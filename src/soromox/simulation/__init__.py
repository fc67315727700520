"""States, the stiff solver, rollouts and batches of them."""

from typing import TYPE_CHECKING

from soromox._base.lazy import on_first_use
from soromox.environment.loads.interface import Samples
from soromox.simulation._batches import run_batch
from soromox.simulation._state import EnvironmentState, SystemState

if TYPE_CHECKING:
    from soromox.simulation._semi_implicit_euler import SemiImplicitEuler

__all__ = ["EnvironmentState", "Samples", "SemiImplicitEuler", "SystemState", "run_batch"]

# That solver imports Diffrax, which a default rollout does not need.
__getattr__, __dir__ = on_first_use(globals(), "_semi_implicit_euler")
