"""One tick of a live simulation."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from soromox.native.interface import filtered_jit
from soromox.systems import SoftRobot, SystemState

__all__ = ["LONGEST_TICK", "Ramp", "simulate"]

Inputs = Float[np.ndarray, " m"]

LONGEST_TICK = 0.1  # [s]; a simulation that falls further behind the clock slows down instead
_MOST_STEPS = 5000  # in one tick, after which it has failed

# [s]. An input covers 96 % of its way in five of these. A jump of 6 cm then accelerates a servo by
# 6 m/s² at most, which is less than gravity, so what a hand holds stays in it.
_LAG = 0.1


class Ramp(NamedTuple):
    """Inputs on their way to the sliders' values. A jump would jerk a servo, or fling a payload.

    They follow as a critically damped spring does, τ² ü + 2 τ u̇ + u = goal. So their rates are
    continuous, and they never leave the range of their goals.
    """

    u: Inputs
    rate: Inputs
    goal: Inputs

    @staticmethod
    def at_rest(u: Any) -> "Ramp":
        u = np.asarray(u, float)
        return Ramp(u, np.zeros_like(u), u)

    def after(self, elapsed: Any) -> "Ramp":
        gap, decay = self.u - self.goal, np.e ** (-elapsed / _LAG)
        drift = self.rate + gap / _LAG
        u = self.goal + (gap + drift * elapsed) * decay
        return Ramp(u, (self.rate - drift * elapsed / _LAG) * decay, self.goal)


@filtered_jit
def simulate(
    robot: SoftRobot, t: Any, y: Float[ArrayLike, " state"], ramp: Ramp, duration: Any, loads: tuple
) -> Float[Array, " state"]:
    """The state after the duration, or NaN if the solver fails."""
    u = lambda now: ramp.after(now - t).u
    end = jnp.reshape(t + duration, 1)
    options: Any = dict(save_ts=end, max_steps=_MOST_STEPS, loads=loads, throw=False)
    return robot.rollout_to(SystemState(t, y), u, **options).y[0]
