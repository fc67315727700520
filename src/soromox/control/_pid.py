"""The PID law, and the controllers that are built on one."""

import abc
from collections.abc import Callable, Mapping
from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PyTree

from soromox._base.checks import (
    as_count,
    as_finite,
    as_float,
    as_numbers,
    as_shaped,
    check_finite,
    check_positive,
    check_symmetric,
    check_type,
    is_traced,
)
from soromox._base.params import copy_with
from soromox.control._base import ClosedFormModelBasedController, Output, apply_gain, control_law
from soromox.coordinate_transformations.interface import (
    HashableModule,
    solve_spd,
    unwrap_static,
    wrap_static,
)
from soromox.mechanics.interface import Coordinates, Scalar
from soromox.simulation import SystemState

__all__ = ["PIDControl", "PIDControllerState"]

Error = Float[Array, " size"]
Gain = Float[Array, " #size"] | Float[Array, "size size"]

_GAINS = ("Kp", "Ki", "Kd")


class PIDControllerState(eqx.Module):
    """The integral of the saturated error."""

    integral_error: Error

    def __init__(self, integral_error: ArrayLike) -> None:
        self.integral_error = as_float("integral_error", integral_error)
        check_finite("integral_error", self.integral_error)

    @classmethod
    def zero(cls, num_dofs: int) -> Self:
        return cls(np.zeros(as_count("num_dofs", num_dofs)))


class PIDControl(HashableModule):
    """`pid(e, ed, integral_error)` gives `(Kp e + Ki integral_error + Kd ed, sat(e))`.

    Gains and `gamma` are scalars, vectors or matrices. `saturation_fn` limits what is integrated:
    None or "identity", "tanh" for Γ⁻¹ tanh(Γ e) with Γ = `gamma`, or any function of the error.
    """

    Kp: Gain
    Ki: Gain
    Kd: Gain
    gamma: Gain
    _saturation: PyTree

    def __init__(
        self,
        Kp: ArrayLike,
        Ki: ArrayLike,
        Kd: ArrayLike,
        saturation_fn: str | Callable | None = None,
        gamma: ArrayLike = 1.0,
    ) -> None:
        self.Kp, self.Ki, self.Kd = map(as_gain, _GAINS, (Kp, Ki, Kd))
        self.gamma, self._saturation = as_gain("gamma", gamma), wrap_static(saturation_fn)
        is_named = isinstance(saturation_fn, str) and saturation_fn in ("identity", "tanh")
        if not (saturation_fn is None or is_named or callable(saturation_fn)):
            raise ValueError(
                "`saturation_fn` must be None, 'identity', 'tanh' or a function of the error; "
                f"got {saturation_fn!r}."
            )
        if saturation_fn == "tanh":
            _check_positive_definite("gamma", self.gamma)

    @property
    def saturation_fn(self) -> str | Callable | None:
        return unwrap_static(self._saturation)

    def __call__(
        self, e: ArrayLike, ed: ArrayLike, integral_error: ArrayLike
    ) -> tuple[Error, Error]:
        e = as_finite("e", e, ("size",))
        ed = as_finite("ed", ed, e.shape, "like `e`")
        integral = as_finite("integral_error", integral_error, e.shape, "like `e`")
        self._check_size(len(e))
        terms = map(apply_gain, _GAINS, (self.Kp, self.Ki, self.Kd), (e, integral, ed))
        return sum(terms, jnp.zeros_like(e)), self._saturated(e)

    def update_gains(self, gains: Mapping[str, ArrayLike]) -> Self:
        """A copy with some of "Kp", "Ki" and "Kd" replaced."""
        check_type("gains", gains, Mapping)
        if unknown := [name for name in gains if name not in _GAINS]:
            raise KeyError(f"`gains` may have the keys {_GAINS}; got {unknown}.")
        return copy_with(self, **{name: as_gain(name, gain) for name, gain in gains.items()})

    def _check_size(self, size: int) -> None:
        for name in (*_GAINS, "gamma") if self.saturation_fn == "tanh" else _GAINS:
            check_gain(name, getattr(self, name), size)

    def _saturated(self, e: Error) -> Error:
        saturation, gamma = self.saturation_fn, self.gamma
        if callable(saturation):
            return as_shaped("saturation_fn(e)", saturation(e), e.shape, "like `e`")
        if saturation != "tanh":
            return e
        bounded = jnp.tanh(apply_gain("gamma", gamma, e))
        return bounded / gamma if gamma.ndim == 1 else solve_spd(gamma, bounded)


class PIDBasedController(ClosedFormModelBasedController):
    """A controller that feeds back `pid_control` of the errors which its space supplies."""

    pid_control: PIDControl

    def __check_init__(self) -> None:
        check_type("pid_control", self.pid_control, PIDControl)
        self.pid_control._check_size(self._num_errors)

    __call__ = control_law(ClosedFormModelBasedController.__call__)

    @control_law
    def error_based_feedback_term(self, system_state: SystemState) -> Output:
        output, rate = self._pid(system_state)
        return self._feedback(self._measured(system_state)[1], output), rate

    def update_gains(self, gains: Mapping[str, ArrayLike]) -> Self:
        """A copy with some of "Kp", "Ki" and "Kd" replaced."""
        pid_control = self.pid_control.update_gains(gains)
        pid_control._check_size(self._num_errors)
        return copy_with(self, pid_control=pid_control)

    @property
    @abc.abstractmethod
    def _num_errors(self) -> int: ...

    @abc.abstractmethod
    def _errors(self, t: Scalar, q: Coordinates, qd: Coordinates) -> tuple[Error, Error]:
        """(e, ė)."""

    def _feedback(self, q: Coordinates, output: Error) -> Array:
        """What the feedback term makes of the PID's output."""
        return output

    def _pid(self, system_state: SystemState) -> tuple[Error, PIDControllerState | None]:
        e, ed = self._errors(*self._measured(system_state))
        state = system_state.control_state
        if state is None:
            return self.pid_control(e, ed, jnp.zeros_like(e))[0], None
        check_type("control_state", state, PIDControllerState)
        cure = f"as from `PIDControllerState.zero({len(e)})`"
        integral = as_shaped("control_state.integral_error", state.integral_error, e.shape, cure)
        output, rate = self.pid_control(e, ed, integral)
        return output, PIDControllerState(rate)


def as_gain(name: str, value: Any) -> Gain:
    """A finite vector or square matrix. A scalar becomes a vector of one entry."""
    gain = as_numbers(name, value)
    if gain.shape[1:] not in ((), gain.shape[:1]):
        raise ValueError(
            f"`{name}` must be a scalar, a vector or a square matrix; got shape {gain.shape}."
        )
    check_finite(name, gain)
    return as_float(name, gain if gain.ndim else gain[None])


def check_gain(name: str, gain: Gain, size: int) -> None:
    if gain.shape not in ((1,), (size,), (size, size)):
        raise ValueError(
            f"`{name}` must be a scalar or have shape ({size},) or ({size}, {size}), as the error "
            f"has {size} entries; got {gain.shape}."
        )


def _check_positive_definite(name: str, gain: Gain) -> None:
    if gain.ndim == 1:
        return check_positive(name, gain)
    check_symmetric(name, gain)
    if not is_traced(gain) and (least := np.linalg.eigvalsh(gain).min()) <= 0:
        raise ValueError(f"`{name}` must be positive definite; got an eigenvalue of {least:.6g}.")
