"""The inputs within the sliders' ranges that hold the tip nearest to the mouse.

A slider's range is no bound of the robot's, so `inverse_statics` knows nothing of it. For a target
out of reach, that would go on to inputs that crush the robot.
"""

import functools
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from soromox.analysis import static_equilibrium
from soromox.native.interface import filtered_jit
from soromox.systems import SoftRobot
from soromox.systems.interface import size_at, tip_position

__all__ = ["inputs_that_reach"]

Inputs = Float[np.ndarray, " m"]

# A slider's whole range costs as much as a miss by this fraction of the robot's size. That is too
# little to see, but of several inputs that reach the target it chooses the gentlest.
_EFFORT_WEIGHT = 0.003
_NEAR_ENOUGH = 0.005  # of the robot's size; a larger miss is worth a second search
_MOST_EVALUATIONS = 30  # in one search, since the simulation waits for it


def inputs_that_reach(
    robot: SoftRobot,
    loads: tuple,
    target: Float[np.ndarray, " world"],
    q: Float[ArrayLike, " dof"],
    u: Inputs,
    rest_u: Inputs,
    ranges: Float[np.ndarray, "m 2"],
) -> Inputs:
    """Minimise the miss by bounded least squares, from the present q and u.

    If the robot has no equilibrium, the result is u.
    """
    from scipy.optimize import least_squares

    size, span = size_at(robot, q), np.ptp(ranges, axis=1)
    # The unknowns x run from 1 to 2 along each slider, since SciPy's first step is at most ‖x‖.
    to_x = lambda u: np.clip(1 + (u - ranges[:, 0]) / span, 1, 2)
    to_u = lambda x: ranges[:, 0] + (np.asarray(x) - 1) * span

    @functools.lru_cache(maxsize=1)
    def linearized(*x: float) -> tuple[np.ndarray, np.ndarray]:
        """The residual, which is NaN without an equilibrium, and its Jacobian."""
        J, (tip, exists) = jax.device_get(_resting_tip(robot, to_u(x), q, loads))
        miss = (tip - target) / size if exists and np.isfinite(J).all() else np.nan * target
        residual = np.concatenate([miss, _EFFORT_WEIGHT * (x - to_x(rest_u))])
        return residual, np.vstack([J * span / size, _EFFORT_WEIGHT * np.eye(len(x))])

    residual, jacobian = (lambda x: linearized(*x)[0]), (lambda x: linearized(*x)[1])
    best, least_cost = u, np.inf
    # A slack tendon has no effect from which a search could learn, but halfway it is taut.
    for start in (to_x(u), np.full(len(u), 1.5)):
        if least_cost > _NEAR_ENOUGH**2 / 2 and np.isfinite(residual(start)).all():
            options: Any = dict(bounds=(1, 2), ftol=1e-5, xtol=1e-5, max_nfev=_MOST_EVALUATIONS)
            found = least_squares(residual, start, jacobian, method="dogbox", **options)
            if found.cost < least_cost:
                best, least_cost = to_u(found.x), found.cost
    return best


@filtered_jit
def _resting_tip(
    robot: SoftRobot, u: Float[ArrayLike, " m"], q0: Float[ArrayLike, " dof"], loads: tuple
) -> tuple[Float[Array, "world m"], tuple[Array, Array]]:
    """Its Jacobian by u; and where it is, and whether the robot has come to rest."""

    def tip_under(u: Array) -> tuple[Array, Any]:
        rest = static_equilibrium(robot, u, loads=loads, q0=q0, throw=False)
        tip = tip_position(robot, rest.q)
        return tip, (tip, rest.converged)

    return jax.jacfwd(tip_under, has_aux=True)(u)
