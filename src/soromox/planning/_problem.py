"""What every planner minimises: J = Σₖ cost(stateₖ, uₖ) + final_cost(state_N), within bounds."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from soromox._base import checks
from soromox.mechanics.interface import Scalar, StateVector
from soromox.simulation import SystemState
from soromox.systems import DiscreteModel
from soromox.systems.interface import Bounds, as_bounds, check_model

__all__ = ["Inputs", "Path", "Policy", "Problem", "as_cost", "without_derivative"]

Inputs = Float[Array, "steps channels"]


class Policy(NamedTuple):
    """The input of step k is us[k] − gains[k] (y − ys[k]), within the bounds."""

    us: Inputs
    ys: Float[Array, "steps state"] | None = None
    gains: Float[Array, "steps channels state"] | None = None


class Path(NamedTuple):
    us: Inputs
    ys: Float[Array, "steps state"]  # at the start of each step
    end: StateVector
    cost: Scalar  # infinite if a step fails, or if the cost is not a finite number


class Problem(eqx.Module):
    model: DiscreteModel
    cost: Callable
    final_cost: Callable | None
    bounds: Bounds

    @staticmethod
    def of(model: Any, cost: Any, final_cost: Any, bounds: Any) -> "Problem":
        """From a user's arguments, checked."""
        check_model(model)
        if not model.robot.num_actuators:
            raise ValueError("`model` must have an input to plan; its robot has no actuator.")
        final_cost = None if final_cost is None else as_cost("final_cost", final_cost)
        limits = as_bounds("bounds", bounds, model.robot)
        problem = Problem(model, as_cost("cost", cost), final_cost, limits)
        if hasattr(model.robot, "state_size"):  # Otherwise only the first state tells the size.
            blank = lambda *shape: jax.ShapeDtypeStruct(shape, limits.lower.dtype)
            t, y = blank(), blank(model.robot.state_size)
            jax.eval_shape(lambda t, y, u: problem.running(t, y, u), t, y, limits.lower)
            jax.eval_shape(lambda t, y: problem.final(t, y), t, y)
        return problem

    def running(self, t: Scalar, y: StateVector, u: Array) -> Scalar:
        return _as_scalar("cost(state, u)", self.cost(SystemState(t, y, u), u))

    def final(self, t: Scalar, y: StateVector) -> Scalar:
        if self.final_cost is None:
            return jnp.zeros(())
        return _as_scalar("final_cost(state)", self.final_cost(SystemState(t, y)))

    def times(self, t: Scalar, steps: int) -> Float[Array, " steps+1"]:
        return t + self.model.dt * np.arange(steps + 1)

    def follow(self, t: Scalar, y: StateVector, policy: Policy, feedback: ArrayLike = 1.0) -> Path:
        """What the policy does from this state, with its gains times `feedback`."""

        def step(carry: tuple, row: tuple[Scalar, Policy]) -> tuple:
            (y, total), (t, (u, planned, gain)) = carry, row
            u = self.bounds.clip(u if gain is None else u - feedback * (gain @ (y - planned)))
            following = self.model.step(SystemState(t, y), u).y
            return (following, total + self.running(t, y, u)), (u, y)

        ts = self.times(t, len(policy.us))
        rows: tuple[Inputs, Array]
        (end, total), rows = jax.lax.scan(step, (y, jnp.zeros_like(t)), (ts[:-1], policy))
        total += self.final(ts[-1], end)
        is_valid = jnp.isfinite(total) & jnp.isfinite(end).all()
        return Path(*rows, end, jnp.where(is_valid, total, np.inf))


def as_cost(name: str, cost: Any) -> Callable:
    checks.check_callable(name, cost)
    return checks.as_pytree(cost)


def _as_scalar(name: str, value: Any) -> Scalar:
    return checks.as_shaped(name, value, (), "a scalar (sum its terms)")


@jax.custom_jvp
def without_derivative(us: Array) -> Array:
    """The derivative of a planner's iterations is not that of the optimum, so it is refused."""
    return us


@without_derivative.defjvp
def _refuse_derivative(primals: tuple, tangents: tuple) -> tuple:
    raise TypeError(
        "A plan has no derivative. Give the planner its arguments through `jax.lax.stop_gradient`, "
        "and differentiate `model.rollout` under the inputs that it finds."
    )
