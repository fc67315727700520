"""From a system and its loads to the model that rollouts and analyses work on."""

from typing import TYPE_CHECKING, final

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from soromox._base.checks import as_shaped
from soromox.actuation.interface import Actuation, is_lossless
from soromox.environment.loads.interface import FunctionForce
from soromox.mechanics.interface import (
    Chain,
    Instant,
    Loading,
    Model,
    State,
    StateForce,
    placed,
    total,
)

if TYPE_CHECKING:
    from soromox.systems.base._dynamical_system import DynamicalSystem
    from soromox.systems.base._robot import SoftRobot

__all__ = [
    "ConstantForce",
    "OwnActuation",
    "actuation_of",
    "actuator_lengths",
    "bodiless_model",
    "check_input",
    "model_of",
]


def actuation_of(robot: "SoftRobot") -> Actuation:
    """Its actuators and passive elements, with those of any parts."""
    return robot._actuation()


def actuator_lengths(robot: "SoftRobot", q: Array) -> Array:
    """`Actuation.lengths`. An HSA has channels without actuators, which give their coordinates."""
    lengths = robot._actuation().lengths(q)
    return lengths if len(lengths) else robot.actuator_coordinates(q)


def check_input(system: "DynamicalSystem", name: str, u: ArrayLike) -> None:
    """Refuse an input that the system cannot follow. `u` may have leading axes, or be traced."""
    system._check_input(name, u)


def model_of(system: "DynamicalSystem", loads: tuple = ()) -> Model:
    """`loads` are those that `as_loads` has checked."""
    return system._model(loads)


@final
class ConstantForce(StateForce):
    force: Array

    @property
    def has_dense_slope(self) -> bool:
        return False

    def of_state(self, state: State, now: Instant) -> Loading:
        return Loading(self.force)


@final
class OwnActuation(StateForce):
    """The force of a robot whose class has an `actuation_force` of its own."""

    robot: "SoftRobot"
    is_pulled_in: bool = eqx.field(static=True, default=False)

    def in_statics(self) -> "OwnActuation":
        rubs = not all(is_lossless(actuator.transmission) for actuator in self.robot.actuators)
        return OwnActuation(self.robot, is_pulled_in=rubs)

    def of_state(self, state: State, now: Instant) -> Loading:
        qd = None if self.is_pulled_in else state.qd
        return Loading(self.robot.actuation_force(state.q, now.u, qd))


def bodiless_model(system: "DynamicalSystem", loads: tuple) -> Model:
    """For a system that gives only `forward_dynamics`. All its states count as first-order ones."""
    outside = tuple(FunctionForce(system, load) for load in loads)
    return _BodilessModel(Chain.empty(), (_VectorField(system, outside, 0),))


@final
class _BodilessModel(Model):
    """It has no coordinates of its own, so forces from outside act through its vector field."""

    forces: tuple["_VectorField"]

    def with_forces(self, forces: tuple[StateForce, ...], num_states: int = 0) -> Model:
        (field,) = self.forces
        outside, extra_states = (*field.outside, *forces), field.extra_states + num_states
        return _BodilessModel(self.chain, (_VectorField(field.system, outside, extra_states),))


@final
class _VectorField(StateForce):
    system: "DynamicalSystem"
    outside: tuple[StateForce, ...]  # their sum is the system's `tau_ext`
    extra_states: int = eqx.field(static=True)  # those after the system's own

    def of_state(self, state: State, now: Instant) -> Loading:
        y, n = now.z[: len(now.z) - self.extra_states], self.system.num_dofs
        q, qd = y[:n], y[n : 2 * n]
        own, rest = State(q, qd, jnp.zeros_like(q)), now._replace(z=now.z[len(q) + len(qd) :])
        outside = total(force.of_state(own, rest) for force in self.outside)
        tau_ext = jnp.zeros(n) if outside.force is None else outside.force
        rate = self.system.forward_dynamics(now.t, y, (now.u, tau_ext))
        rate = placed(as_shaped("forward_dynamics(t, y, ...)", rate, y.shape), 0, len(now.z))
        if outside.rate is not None:
            rate += placed(outside.rate, len(q) + len(qd), len(now.z))
        return Loading(rate=rate)
