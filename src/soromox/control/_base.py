"""The protocol of controllers."""

import abc
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PyTree

from soromox._base.checks import as_float, check_type
from soromox.coordinate_transformations.interface import (
    HashableModule,
    ReferenceTrajectory,
    as_time,
)
from soromox.mechanics.interface import Coordinates, Scalar
from soromox.native import fuse
from soromox.simulation import SystemState
from soromox.systems import SoftRobot
from soromox.systems.interface import checked

__all__ = ["BaseController", "ClosedFormModelBasedController"]

Method = TypeVar("Method", bound=Callable)
Channels = Float[Array, " channels"]
Output = tuple[Channels, PyTree]  # u, and the rate of the controller's state or None


class BaseController(HashableModule):
    """`controller(system_state)` gives `(u, control_state_dot)`.

    The second result is the time derivative of `system_state.control_state`, or None.
    """

    robot: SoftRobot
    reference_trajectory: ReferenceTrajectory

    @abc.abstractmethod
    def __call__(self, system_state: SystemState) -> Output: ...

    @staticmethod
    def _apply_gain(gain: ArrayLike, x: ArrayLike) -> Array:
        """A 1-D gain multiplies elementwise, a 2-D gain as a matrix."""
        return apply_gain("gain", as_float("gain", gain), as_float("x", x))

    def _measured(self, system_state: SystemState) -> tuple[Scalar, Coordinates, Coordinates]:
        """(t, q, q̇)."""
        return system_state.t, *self.robot.split_state(system_state.y)[:2]


class ClosedFormModelBasedController(BaseController):
    """The sum of a model-based term and a feedback term. Each is zero unless overridden."""

    def model_based_term(self, system_state: SystemState) -> Output:
        """The part of the input that the model predicts."""
        return jnp.zeros(self.robot.num_actuators), None

    def error_based_feedback_term(self, system_state: SystemState) -> Output:
        """The part of the input that answers the error, and the rate of the controller's state."""
        return jnp.zeros(self.robot.num_actuators), None

    def __call__(self, system_state: SystemState) -> Output:
        u, rate = self.model_based_term(system_state)
        feedback, other = self.error_based_feedback_term(system_state)
        return jnp.add(u, feedback), _add(rate, other)


def control_law(method: Method) -> Method:
    """Run a method of a `SystemState` as a kernel, with `t` and `y` converted and checked."""
    compiled = fuse(method)

    @functools.wraps(method)
    def call(self: BaseController, system_state: SystemState) -> Any:
        check_type("system_state", system_state, SystemState)
        t, y = as_time(system_state.t), checked(self.robot, "y", system_state.y)
        return compiled(self, dataclasses.replace(system_state, t=t, y=y))

    return call  # type: ignore[return-value]


def apply_gain(name: str, gain: Array, x: Float[Array, " size"]) -> Array:
    if gain.ndim == 1 and gain.shape in ((1,), x.shape):
        return gain * x
    if gain.ndim == 2 and gain.shape[1:] == x.shape:
        return gain @ x
    raise ValueError(
        f"`{name}` must be a 1-D array, of one entry or one per error, or a 2-D array with a "
        f"column per error; got shape {gain.shape} for errors of shape {x.shape}."
    )


def _add(a: PyTree, b: PyTree) -> PyTree:
    """Leaf by leaf, where None adds nothing."""
    add = lambda a, b: b if a is None else a if b is None else a + b
    return a if b is None else jax.tree.map(add, a, b, is_leaf=lambda x: x is None)
