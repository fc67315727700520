"""How inputs, controllers, loads and an environment are connected to a system."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PyTree

from soromox._checks import as_shaped
from soromox.mechanics._spatial import Scalar
from soromox.native._fuse import Closure
from soromox.simulation._equations import Equations, Linearized, StateVector
from soromox.simulation._state import SystemState

__all__ = ["Wiring", "rate_of"]

Input = Float[Array, " channels"]


class Wiring(eqx.Module):
    """The solver's state is the system's, then the controller's, then the environment's.

    The input is `initial.u`, or a held value in its place, plus what `schedule` and a continuous
    `controller` add.
    """

    system: Any
    initial: SystemState
    tau_ext: Array | None
    loads: tuple
    environment: Callable | None
    schedule: Callable | None = None
    controller: Callable | None = None

    def pack(self) -> StateVector:
        return ravel_pytree(self._parts())[0]

    def unpack(self, t: Scalar, y: StateVector, u: Input) -> SystemState:
        own, control_state, environment_state = ravel_pytree(self._parts())[1](y)
        return SystemState(t, own, u, control_state, environment_state)

    def drive(self, t: Scalar, y: StateVector, u: Input) -> tuple[SystemState, PyTree]:
        """The state with the total input, and the rate of the controller's state."""
        state, rate = self.unpack(t, y, u), None
        if self.schedule is not None:
            u += self.checked_input("u(t)", self.schedule(t))
        if self.controller is not None:
            u, rate = self.feedback(self.controller, state)
        return dataclasses.replace(state, u=u), rate

    def feedback(self, controller: Callable, state: SystemState) -> tuple[Input, PyTree]:
        u, rate = _pair("controller", controller(state))
        return state.u + self.checked_input("controller(state)[0]", u), rate_of(
            "control_state", state.control_state, rate
        )

    def checked_input(self, name: str, u: Any) -> Input:
        return as_shaped(name, u, (self.system.num_actuators,), "one entry per actuator channel")

    def equations(self) -> Equations:
        robot = self.system if self.system._has_chain else None
        knows_slope = lambda load: robot is not None and hasattr(load, "_linearize")
        others = tuple(load for load in self.loads if not knows_slope(load))
        stiff_load = any(getattr(load, "_is_stiff", True) for load in others)
        reacts = self.controller is not None or self.environment is not None
        y = self.pack()
        is_stiff = (
            robot is None or robot._is_stiff or stiff_load or reacts or len(y) > 2 * robot.num_dofs
        )
        return Equations(
            robot,
            Closure(functools.partial(self._applied, others), self.initial.t, y, self.initial.u),
            self.initial.u,
            is_stiff,
            tuple(self._linearized(load) for load in self.loads if knows_slope(load)),
        )

    def _linearized(self, load: Any) -> Linearized:
        t, q = self.initial.t, self.initial.y[: self.system.num_dofs]
        force, slope = (functools.partial(f, self.system) for f in (load, load._linearize))
        return Linearized(Closure(force, t, q, q), Closure(slope, t, q, q, t))

    def _parts(self) -> tuple:
        return self.initial.y, self.initial.control_state, self.initial.environment_state

    def _applied(self, loads: tuple, t: Scalar, y: StateVector, u: Input) -> tuple[Array, Array]:
        system, n = self.system, self.system.num_dofs
        state, control_rate = self.drive(t, y, u)
        forces, environment_rate = [] if self.tau_ext is None else [self.tau_ext], None
        if self.environment is not None:
            tau, environment_rate = _pair("environment_model", self.environment(state))
            forces += [] if tau is None else [as_shaped("environment_model(state)[0]", tau, (n,))]
        q, qd, z = state.y[:n], state.y[n : 2 * n], state.y[2 * n :]
        forces += [
            as_shaped("load(robot, t, q, qd)", load(system, t, q, qd), (n,)) for load in loads
        ]
        external = sum(forces, jnp.zeros(n))
        if system._has_chain:
            force, rate = system._applied(q, qd, z, state.u)
            force += external
        else:
            rate = system.forward_dynamics(t, state.y, (state.u, external))
            force, rate = (
                jnp.zeros(0),
                as_shaped("forward_dynamics(t, y, ...)", rate, state.y.shape),
            )
        control_rate = rate_of("control_state", state.control_state, control_rate)
        environment_rate = rate_of("environment_state", state.environment_state, environment_rate)
        return force, ravel_pytree((rate, control_rate, environment_rate))[0]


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
        return as_shaped(f"the derivative of {name}", rate, jnp.shape(state))

    try:
        return jax.tree.map(complete, rate, state, is_leaf=lambda x: x is None)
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
