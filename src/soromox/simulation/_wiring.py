"""How inputs, controllers, loads and an environment are connected to a system."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import PyTree

from soromox._base.checks import as_shaped
from soromox.mechanics.interface import (
    Instant,
    Loading,
    Model,
    Scalar,
    State,
    StateForce,
    States,
    StateVector,
    placed,
)
from soromox.simulation._feedback import Environment, with_feedback
from soromox.simulation._sampled_controller import SAMPLED_ONLY, is_replacement
from soromox.simulation._state import SystemState
from soromox.simulation.solver._equations import Input

__all__ = ["Wiring", "rate_of"]


class Wiring(eqx.Module):
    """The solver's state is the system's, then the controller's, then the environment's.

    The input is `initial.u`, or a held value in its place, plus what `schedule` and a continuous
    `controller` add.
    """

    # It builds the model of the system and its loads, as `System` explains.
    plant: Callable[[], Model]
    num_dofs: int = eqx.field(static=True)
    initial: SystemState
    outside: tuple[StateForce, ...]
    environment: Callable | None
    schedule: Callable | None = None
    controller: Callable | None = None

    @property
    def size(self) -> int:
        """The numbers in one row of a trajectory."""
        return sum(leaf.size for leaf in jax.tree.leaves(self.initial))

    @property
    def input_varies(self) -> bool:
        return self.schedule is not None or self.controller is not None

    def pack(self) -> StateVector:
        return ravel_pytree(self._parts())[0]

    def unpack(self, t: Scalar, y: StateVector, u: Input) -> SystemState:
        own, control_state, environment_state = ravel_pytree(self._parts())[1](y)
        return SystemState(t, own, u, control_state, environment_state)

    def total_input(self, t: Scalar, y: StateVector) -> Input:
        state = self.unpack(t, y, self._scheduled(t, self.initial.u))
        return state.u if self.controller is None else self.feedback(self.controller, state)[0]

    def feedback(self, controller: Callable, state: SystemState) -> tuple[Input, PyTree]:
        u, rate = _pair("controller", controller(state))
        return state.u + self.checked_input("controller(state)[0]", u), rate_of(
            "control_state", state.control_state, rate
        )

    def checked_input(self, name: str, u: Any) -> Input:
        return as_shaped(name, u, self.initial.u.shape, "one entry per actuator channel")

    def system(self, t: Scalar, held: Input) -> tuple[Model, Input]:
        """The model, and its input before feedback."""
        outside, num_own = self.outside, len(self.initial.y)
        if self.environment is not None:
            outside += (Environment(lambda state, now: self._surroundings(state, now)),)
        model = self.plant().with_forces(outside, len(self.pack()) - num_own)
        if self.controller is not None:
            first_state = num_own - 2 * model.chain.num_dofs
            model = with_feedback(model, lambda state, now: self._control(state, now), first_state)
        return model, self._scheduled(t, held)

    def _scheduled(self, t: Scalar, u: Input) -> Input:
        return u if self.schedule is None else u + self.checked_input("u(t)", self.schedule(t))

    def _parts(self) -> tuple:
        return self.initial.y, self.initial.control_state, self.initial.environment_state

    def _seen(self, state: State, now: Instant) -> SystemState:
        """The state as the user's functions take it."""
        return self.unpack(now.t, jnp.concatenate([state.q, state.qd, now.z]), now.u)

    def _control(self, state: State, now: Instant) -> tuple[Input, States]:
        assert self.controller is not None
        u, rate = self.feedback(self.controller, self._seen(state, now))
        if any(map(is_replacement, jax.tree.leaves(rate, is_leaf=is_replacement))):
            raise TypeError(SAMPLED_ONLY)
        return u, ravel_pytree((u[:0], rate))[0]

    def _surroundings(self, state: State, now: Instant) -> Loading:
        assert self.environment is not None
        seen = self._seen(state, now)
        force, rate = _pair("environment_model", self.environment(seen))
        if force is not None:
            force = as_shaped("environment_model(state)[0]", force, (self.num_dofs,))
        rate = rate_of("environment_state", seen.environment_state, rate)
        rate = ravel_pytree((now.z[:0], rate))[0]
        return Loading(force, rate=placed(rate, len(now.z) - len(rate), len(now.z)))


def rate_of(name: str, state: PyTree, rate: PyTree) -> PyTree:
    """A derivative in the form of its state, with zeros for `None`."""
    if state is None and jax.tree.leaves(rate):
        raise ValueError(
            f"A derivative of `{name}` was returned, but `initial_state.{name}` is None. "
            "Give it a value to start from."
        )

    def complete(rate: Any, state: PyTree) -> PyTree:
        if rate is None:
            return jax.tree.map(lambda leaf: jnp.zeros(jnp.shape(leaf)), state)
        if is_replacement(rate):
            return rate
        return as_shaped(f"the derivative of {name}", rate, jnp.shape(state))

    try:
        return jax.tree.map(complete, rate, state, is_leaf=lambda x: x is None or is_replacement(x))
    except (ValueError, TypeError) as error:
        raise ValueError(
            f"The derivative of `{name}` does not match `initial_state.{name}`: {error}"
        ) from error


def _pair(name: str, result: Any) -> tuple:
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise TypeError(
            f"`{name}` must return a pair, its output and the derivative of its state or None; "
            f"got {type(result).__name__}."
        )
    return tuple(result)
