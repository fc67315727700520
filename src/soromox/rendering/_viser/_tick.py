"""One tick of a live simulation."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from soromox.native._fuse import filtered_jit
from soromox.systems import SoftRobot, SystemState

__all__ = ["LONGEST_TICK", "simulate"]

LONGEST_TICK = 0.1  # [s]; a simulation that falls further behind the clock slows down instead
_MOST_STEPS = 5000  # in one tick, after which it has failed


@filtered_jit
def simulate(robot: SoftRobot, state: SystemState, u: Any, duration: Any, loads: tuple) -> Array:
    """The input moves steadily from the state's to u. A jump in each tick would shake a servo."""
    ramp = lambda t: state.u + (u - state.u) * (t - state.t) / duration
    end = jnp.reshape(state.t + duration, 1)
    options = dict(save_ts=end, max_steps=_MOST_STEPS, loads=loads, throw=False)
    return robot.rollout_to(state, ramp, **options).y[0]  # type: ignore[arg-type]
