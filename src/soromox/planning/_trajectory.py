"""The best inputs for one whole motion."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from soromox._base import checks
from soromox._base.numerics import precision
from soromox._base.printing import fields_text
from soromox.mechanics.interface import Scalar, StateVector
from soromox.native import fuse
from soromox.native.interface import listen_for_interrupts
from soromox.planning._ilqr import improve
from soromox.planning._problem import Inputs, Policy, Problem, without_derivative
from soromox.simulation import SystemState
from soromox.systems import DiscreteModel
from soromox.systems.interface import time_and_state

__all__ = ["Plan", "optimize_trajectory"]


class Plan(eqx.Module):
    """A motion, and the feedback that holds a robot to it.

    Attributes:
        us: The input of each step.
        states: As `model.rollout` gives them for `us`: one more than the steps.
        gains: In step k, apply `us[k] - gains[k] @ (y - states.y[k])`. An input that lies on a
            bound has no gain.
        cost: Of the whole motion. It is infinite if even the first guess cannot be simulated.
        converged: Whether this is a local minimum. If not, it is the best motion that was found.
    """

    us: Inputs
    states: SystemState
    gains: Float[Array, "steps channels state"]
    cost: Scalar
    converged: Bool[Array, ""]
    iterations: Int[Array, ""]

    def __repr__(self) -> str:
        return fields_text(self, converged="", iterations="", cost="", us="", gains="")


def optimize_trajectory(
    model: DiscreteModel,
    state: SystemState,
    cost: Callable,
    *,
    steps: int,
    final_cost: Callable | None = None,
    us: ArrayLike | None = None,
    bounds: Any = None,
    max_iterations: int = 500,
    tolerance: float | None = None,
) -> Plan:
    """The inputs that minimise Σₖ `cost(stateₖ, uₖ)` + `final_cost(last state)`, by iLQR.

    The search is local. It works under `jit` and `vmap`, and has no derivative.

    Args:
        us: The first guess, with a row for each step. By default the input nearest to zero.
        bounds: `(lower, upper)`, each a number, one per channel, or None for the actuators' own.
        tolerance: The share of the cost that may be left to gain: by default 1e-8, or 3e-4 in
            single precision.
    """
    problem = Problem.of(model, cost, final_cost, bounds)
    t, y = time_and_state(model, state)
    shape = checks.as_positive_count("steps", steps), model.robot.num_actuators
    us = checks.as_finite("us", np.zeros(shape) if us is None else us, shape, "one input per step")
    max_iterations = checks.as_positive_count("max_iterations", max_iterations)
    share = checks.as_shaped("tolerance", precision(0.51) if tolerance is None else tolerance, ())
    checks.check_positive("tolerance", share)
    listen_for_interrupts()
    return _optimize(problem, t, y, us, checks.as_int("max_iterations", max_iterations), share)


@fuse
def _optimize(
    problem: Problem, t: Scalar, y: StateVector, us: Inputs, iterations: Array, tolerance: Scalar
) -> Plan:
    search = improve(problem, t, y, Policy(us), us, jnp.zeros_like(t), iterations, tolerance)
    us, ys, end, cost = search.path
    us = without_derivative(us)
    states = SystemState(problem.times(t, len(us)), jnp.vstack([ys, end]), jnp.vstack([us[0], us]))
    return Plan(us, states, search.proposal.gains, cost, search.converged, search.iterations)
