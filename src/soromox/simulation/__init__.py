"""States, the stiff solver, rollouts and batches of them."""

from soromox import _compat
from soromox.environment._samples import Samples
from soromox.simulation._batches import run_batch
from soromox.simulation._state import EnvironmentState, SystemState

__all__ = ["EnvironmentState", "Samples", "SystemState", "run_batch"]

_compat.extend(__name__)
