"""A system in discrete time."""

import dataclasses
from typing import TYPE_CHECKING, Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from soromox._base import checks
from soromox._base.params import copy_with
from soromox.environment.loads.interface import as_loads, is_contact
from soromox.mechanics.interface import Scalar
from soromox.native import fuse
from soromox.native.interface import filtered_jit
from soromox.simulation import SystemState
from soromox.simulation.interface import (
    DEFAULT_TOLERANCE,
    FEW_SPARE_STEPS,
    Status,
    StiffStepper,
    System,
    constant_steps,
    held,
    linearize_steps,
    raise_on_breakdown,
)
from soromox.systems.base._methods import bind_methods
from soromox.systems.base._models import model_of

if TYPE_CHECKING:
    from soromox.systems.base._dynamical_system import DynamicalSystem

__all__ = [
    "DiscreteModel",
    "as_input",
    "check_model",
    "impatient",
    "linearized",
    "linearized_step",
    "loosened",
    "time_and_state",
]


@final
class DiscreteModel(eqx.Module):
    """A robot and its loads, advanced by `dt` at a time, with the input held over each step.

    It takes the steps of a rollout at `solver_dt = dt / substeps`. If it has a `Contact` and has
    chosen `substeps` itself, it splits those that are inaccurate. A step that fails gives NaN.
    Get one from `robot.discretize`.
    """

    robot: "DynamicalSystem"
    dt: Scalar
    # An array if it was chosen for a traced robot. None for a system without a body, whose state
    # cannot be guessed.
    substeps: int | Int[Array, ""] | None
    loads: tuple
    # Whether its steps are split where they prove inaccurate, since no trial vouches for them.
    _is_watched: bool = eqx.field(static=True, repr=False)
    # Only `impatient` and `loosened` set these.
    _tolerance: float | None = eqx.field(static=True, repr=False)
    _spare_steps: int | None = eqx.field(static=True, repr=False)

    def __init__(
        self,
        robot: "DynamicalSystem",
        dt: ArrayLike,
        *,
        substeps: int | None = None,
        loads: Any = (),
    ) -> None:
        self.robot, self.dt = robot, checks.as_shaped("dt", dt, (), "a single time")
        checks.check_positive("dt", self.dt)
        self.loads, self._tolerance, self._spare_steps = as_loads(loads, robot), None, None
        if substeps is None:
            self.substeps = robot._needed_substeps(self.dt, self.loads)
        else:
            self.substeps = checks.as_positive_count("substeps", substeps)
        has_contact = any(map(is_contact, self.loads))
        self._is_watched = substeps is None and (self.substeps is None or has_contact)

    def __hash__(self) -> int:
        # Arrays have no hash, and `jax.jit(model.step)` needs one.
        return id(self)

    if not TYPE_CHECKING:
        __getattribute__ = bind_methods

    def step(self, state: SystemState, u: ArrayLike | None = None) -> SystemState:
        """The state one `dt` later. Without `u`, the input is `state.u`, or zero."""
        (t, y, u), failure = _step(self, *self._arguments(state, u))
        raise_on_breakdown(*failure)
        return dataclasses.replace(state, t=t, y=y, u=u)

    def rollout(self, state: SystemState, us: ArrayLike) -> SystemState:
        """The `len(us) + 1` states under one row of `us` for each step, the first included.

        A row's `u` is the input of the step that led to it; the first row repeats `us[0]`.
        """
        t, y, u = self._arguments(state, None)
        us = _finite("us", us, ("steps", len(u)), "one input per step")
        self.robot._check_input("us", us)
        trajectory, failure = _rollout(self, t, y, us, u)
        raise_on_breakdown(*failure)
        kept = state.control_state, state.environment_state
        repeat = lambda leaf: jnp.broadcast_to(leaf, (len(us) + 1, *jnp.shape(leaf)))
        return SystemState(*trajectory, *jax.tree.map(repeat, kept))

    def linearize(
        self, state: SystemState, u: ArrayLike | None = None
    ) -> tuple[Float[Array, "state state"], Float[Array, "state channels"]]:
        """(A, B): the exact derivatives of `step(state, u).y` by `state.y` and by `u`."""
        return linearized(self, *self._arguments(state, u))[1:]

    def _arguments(self, state: SystemState, u: Any) -> tuple[Array, Array, Array]:
        t, y = time_and_state(self, state)
        return t, y, as_input(self, state.u if u is None else u)

    def _system(self) -> System:
        return lambda t, u: (model_of(self.robot, self.loads), u)

    def _stepper(self, steps: int) -> StiffStepper:
        count = 1 if self.substeps is None else self.substeps
        stepper = constant_steps(self.dt / count, steps * count, self._tolerance, self._spare_steps)
        return StiffStepper(dataclasses.replace(stepper.control, is_watched=self._is_watched))


def impatient(model: DiscreteModel) -> DiscreteModel:
    """A step that the solver must cut into thousands fails, and does not hold up a whole loop."""
    return copy_with(model, _spare_steps=FEW_SPARE_STEPS)


def loosened(model: DiscreteModel) -> DiscreteModel:
    """With the same steps, whose equations are solved only as well as in an ordinary rollout."""
    return copy_with(model, _tolerance=DEFAULT_TOLERANCE)


def check_model(model: Any) -> None:
    if not isinstance(model, DiscreteModel):
        raise TypeError(
            f"`model` must be what `robot.discretize(dt)` gives; got {type(model).__name__}."
        )


def time_and_state(
    model: DiscreteModel, state: Any, name: str = "state", must_be_finite: bool = True
) -> tuple[Scalar, Array]:
    """The t and y of a user's state, checked."""
    checks.check_type(name, state, SystemState)
    convert = _finite if must_be_finite else _shaped
    size = getattr(model.robot, "state_size", "size")
    return convert(f"{name}.t", state.t, ()), convert(f"{name}.y", state.y, (size,))


def as_input(model: DiscreteModel, u: Any) -> Array:
    """A user's input, checked. None is zero."""
    channels = model.robot.num_actuators
    u = _finite("u", np.zeros(channels) if u is None else u, (channels,), "one per channel")
    model.robot._check_input("u", u)
    return u


def _shaped(name: str, value: Any, shape: tuple, meaning: str = "") -> Array:
    """It stays in NumPy if it comes from there, which keeps an eager call quick."""
    array = checks.as_argument(name, value)
    checks.check_shape(name, array, shape, meaning)
    return array


def _finite(name: str, value: Any, shape: tuple, meaning: str = "") -> Array:
    checks.check_finite(name, array := _shaped(name, value, shape, meaning))
    return array


@filtered_jit
def _step(model: DiscreteModel, t: Scalar, y: Array, u: Array) -> tuple[tuple, Any]:
    """The next t, y and u; and the solver's status with the time that it has reached."""
    ys, *failure = held(model._stepper(1), model._system(), t, y, u[None], model.dt)
    return (t + model.dt, ys[0], u), failure


@filtered_jit
def _rollout(model: DiscreteModel, t: Scalar, y: Array, us: Array, u: Array) -> tuple[tuple, Any]:
    if not len(us):
        return (t[None], y[None], u[None]), (np.int32(Status.RUNNING), t)
    ys, *failure = held(model._stepper(len(us)), model._system(), t, y, us, model.dt)
    ts = t + model.dt * jnp.arange(len(us) + 1)
    return (ts, jnp.vstack([y, ys]), jnp.vstack([us[0], us])), failure


@fuse
def linearized(
    model: DiscreteModel, t: Scalar, y: Array, u: Array, is_rough: Array | None = None
) -> tuple[Array, Array, Array]:
    """The next y, A and B. Rough derivatives cost a fraction of the exact ones."""
    return linearize_steps(model._stepper(1).control, model._system(), t, y, u, model.dt, is_rough)


def linearized_step(
    model: DiscreteModel, system: System, t: Scalar, y: Array, u: Array
) -> tuple[Array, Array, Array]:
    """The next y, A and B, in the model's steps. The system may take more in u than the inputs."""
    return linearize_steps(model._stepper(1).control, system, t, y, u, model.dt)
