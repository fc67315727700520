"""What a rollout starts from, and what it returns."""

import dataclasses
from typing import Any, TypeAlias

import jax
import numpy as np
from jaxtyping import PyTree

from soromox._base.printing import concrete, show, table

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
        return _state_text(self)


def _state_text(state: SystemState) -> str:
    t, y = concrete(state.t), concrete(state.y)
    # A batch of single states has a row of times too, but they do not rise.
    is_trajectory = t is not None and t.ndim == 1 and len(t) > 1 and np.all(t[1:] > t[:-1])
    if t is not None and is_trajectory:
        title = f"SystemState: a trajectory of {len(t)} samples"
        rows = [("t", f"{show(t[0])} to {show(t[-1], 's')}"), ("y", show(state.y))]
        if y is not None and y.shape[:1] == t.shape:
            rows.append(("y[-1]", show(y[-1])))
    else:
        title, rows = "SystemState", [("t", show(state.t, "s")), ("y", show(state.y))]
    if state.u is not None:
        rows.append(("u", show(state.u)))
    for field in ("control_state", "environment_state"):
        for keys, leaf in jax.tree.leaves_with_path(getattr(state, field)):
            rows.append((field + jax.tree_util.keystr(keys), show(leaf)))
    return table(title, rows)
