"""The interfaces of actuation, and the identity actuator.

A transmission has work coordinates y(q) and the moment matrix A = (∂y/∂q)ᵀ. An effort model turns
a control u into an effort e. An actuator joins the two: ẏ = Aᵀq̇ and τ = A e, so q̇ᵀτ = ẏᵀe.
"""

import abc
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, get_args

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from soromox._checks import (
    as_count,
    as_float,
    as_shaped,
    check_entries,
    check_shape,
    check_type,
    is_traced,
)
from soromox._params import BaseSystemParams
from soromox.actuation._host import Channels, Coordinates, Host, MomentMatrix, as_coordinates

__all__ = [
    "Actuator",
    "ActuatorKind",
    "ActuatorMetadata",
    "DirectEffort",
    "EffortModel",
    "IdentityActuator",
    "IdentityActuatorParams",
    "IdentityTransmission",
    "PassiveElement",
    "Transmission",
]

ActuatorKind = Literal["identity", "tendon", "push_rod", "muscle", "pneumatic", "generic"]

_PER_CHANNEL = "one entry per channel"


def _drop_shortcuts(cls: type, base: type, methods: set[str], *shortcuts: str) -> None:
    """Keep a subclass that overrides one of `methods` from inheriting shortcuts that bypass it."""
    if methods & vars(cls).keys():
        for name in set(shortcuts) - vars(cls).keys():
            setattr(cls, name, getattr(base, name))


class ActuatorMetadata(eqx.Module):
    """Names, units and bounds of an actuator's channels. The bounds describe; they never clip."""

    labels: tuple[str, ...] = eqx.field(static=True)
    units: tuple[str, ...] = eqx.field(static=True)
    kind: ActuatorKind = eqx.field(static=True)
    lower_bounds: Channels
    upper_bounds: Channels

    def __init__(
        self,
        *,
        labels: Iterable[str],
        units: str | Iterable[str],
        kind: ActuatorKind = "generic",
        lower_bounds: Any = None,
        upper_bounds: Any = None,
    ) -> None:
        self.labels = _as_strings("labels", labels)
        count = len(self.labels)
        self.units = _as_strings("units", (units,) * count if isinstance(units, str) else units)
        if len(self.units) != count:
            raise ValueError(
                f"`units` must be one string, or {count} of them, one per label; "
                f"got {len(self.units)}."
            )
        _check_kind(kind, ActuatorKind)
        self.kind = kind
        lower = np.full(count, -np.inf) if lower_bounds is None else lower_bounds
        upper = np.full(count, np.inf) if upper_bounds is None else upper_bounds
        self.lower_bounds = as_shaped("lower_bounds", lower, (count,), "one entry per label")
        self.upper_bounds = as_shaped("upper_bounds", upper, (count,), "one entry per label")
        _check_bounds(self.lower_bounds, self.upper_bounds)


class Transmission(eqx.Module):
    """The map from a robot's coordinates to the coordinates along which actuators do work."""

    if TYPE_CHECKING:  # to a type checker, an AbstractVar could not be supplied as a property

        @property
        def num_channels(self) -> int: ...

    else:
        num_channels: eqx.AbstractVar[int]

    # Whether the stiff solver needs ∂(A e)/∂q even under a constant effort.
    _is_stiff: ClassVar[bool] = True

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        _drop_shortcuts(cls, Transmission, {"moment_matrix"}, "_force", "_is_stiff")

    @abc.abstractmethod
    def coordinates(self, robot: Host, q: Coordinates) -> Channels:
        """The work coordinates y(q)."""

    @abc.abstractmethod
    def moment_matrix(self, robot: Host, q: Coordinates) -> MomentMatrix:
        """A = (∂y/∂q)ᵀ."""

    def velocities(self, robot: Host, q: Coordinates, qd: Coordinates) -> Channels:
        """ẏ = Aᵀq̇."""
        A = _moment_matrix(self, robot, as_float("q", q))
        return as_shaped("qd", qd, A.shape[:1], "like `q`") @ A

    def _force(self, robot: Host, q: Coordinates, effort: Channels) -> Coordinates:
        """A e. A built-in transmission finds it without forming A."""
        return _moment_matrix(self, robot, q) @ effort


class EffortModel(eqx.Module):
    """The law from control to effort. What a flag turns off is not computed, and passed as None."""

    requires_coordinate: ClassVar[bool] = True
    requires_velocity: ClassVar[bool] = True

    @abc.abstractmethod
    def effort(
        self, control: Channels, coordinate: Channels | None, velocity: Channels | None
    ) -> Channels:
        """e(u, y, ẏ)."""


class DirectEffort(EffortModel):
    """The effort is the control."""

    requires_coordinate: ClassVar[bool] = False
    requires_velocity: ClassVar[bool] = False

    def effort(
        self, control: Channels, coordinate: Channels | None, velocity: Channels | None
    ) -> Channels:
        return as_float("control", control)


class _Component(eqx.Module):
    """What actuators and passive elements share: updates, and checks against their robot."""

    if TYPE_CHECKING:

        @property
        def params(self) -> Any: ...

    else:
        params: eqx.AbstractVar[BaseSystemParams]

    @abc.abstractmethod
    def with_params(self, params: Any) -> Self:
        """The same component with other numbers."""

    def update_params(self, **updates: Any) -> Self:
        """The same component with some fields of its params replaced."""
        return self.with_params(self.params.replace(**updates))

    def validate_structure_for_robot(self, robot: Host) -> None:
        """Hook for checks of the host's kind and of shapes. It must be safe on tracers."""

    def validate_values_for_robot(self, robot: Host) -> None:
        """Hook for checks that need the component's concrete numbers."""

    def validate_for_robot(self, robot: Host) -> None:
        """Run the structure hook, and the value hook unless its data are traced."""
        self.validate_structure_for_robot(robot)
        if not is_traced(self._values_under_test()):
            with jax.ensure_compile_time_eval():
                self.validate_values_for_robot(robot)

    def _values_under_test(self) -> Any:
        return self.params


class Actuator(_Component):
    """A transmission driven by an effort model.

    A subclass supplies `transmission`, `effort_model`, `params` and `metadata`, each a property or
    a field, and `with_params`.
    """

    if TYPE_CHECKING:

        @property
        def transmission(self) -> Transmission: ...

        @property
        def effort_model(self) -> EffortModel: ...

        @property
        def metadata(self) -> ActuatorMetadata: ...

    else:
        transmission: eqx.AbstractVar[Transmission]
        effort_model: eqx.AbstractVar[EffortModel]
        metadata: eqx.AbstractVar[ActuatorMetadata]

    @property
    def num_channels(self) -> int:
        return self.transmission.num_channels

    def coordinates(self, robot: Host, q: Coordinates) -> Channels:
        """The work coordinates y(q)."""
        transmission = self.transmission
        y = transmission.coordinates(robot, as_float("q", q))
        return _as_result(transmission, "coordinates", y, (self.num_channels,))

    def velocities(self, robot: Host, q: Coordinates, qd: Coordinates) -> Channels:
        """ẏ = Aᵀq̇."""
        return self.transmission.velocities(robot, as_float("q", q), as_float("qd", qd))

    def moment_matrix(self, robot: Host, q: Coordinates) -> MomentMatrix:
        """A = (∂y/∂q)ᵀ."""
        return _moment_matrix(self.transmission, robot, as_float("q", q))

    def efforts(
        self,
        robot: Host,
        q: Coordinates,
        control: Channels,
        qd: Coordinates | None = None,
        *,
        transmission_matrix: MomentMatrix | None = None,
    ) -> Channels:
        """e(u, y, ẏ), at rest if `qd` is missing. A `transmission_matrix` stands in for A in ẏ."""
        model, count, A = self.effort_model, self.num_channels, transmission_matrix
        q = as_coordinates("q", q, robot)
        qd = None if qd is None else as_shaped("qd", qd, q.shape, "like `q`")
        control = as_shaped("control", control, (count,), _PER_CHANNEL)
        if A is not None:
            A = as_shaped("transmission_matrix", A, (len(q), count), "coordinates by channels")

        coordinate = self.coordinates(robot, q) if model.requires_coordinate else None
        if not model.requires_velocity:
            velocity = None
        elif qd is None:
            velocity = jnp.zeros_like(control)
        else:
            velocity = self.velocities(robot, q, qd) if A is None else qd @ A
        return _as_result(model, "effort", model.effort(control, coordinate, velocity), (count,))

    def _force(
        self, robot: Host, q: Coordinates, control: Channels, qd: Coordinates | None
    ) -> Coordinates:
        """τ = A e. The matrix is formed at most once, and only if something needs it."""
        if self.effort_model.requires_velocity or self._overrides("moment_matrix"):
            A = self.moment_matrix(robot, q)
            return A @ self.efforts(robot, q, control, qd, transmission_matrix=A)
        return self.transmission._force(robot, q, self.efforts(robot, q, control, qd))

    @property
    def _is_stiff(self) -> bool:
        """Whether the derivative of `_force` by q or q̇ has to reach the stiff solver's matrix."""
        model = self.effort_model
        feedback = model.requires_coordinate or model.requires_velocity
        custom = self._overrides("moment_matrix") or self._overrides("efforts")
        return feedback or custom or self.transmission._is_stiff

    def _overrides(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(Actuator, method)


class PassiveElement(_Component):
    """A spring or damper that takes no input. Its forces stand on the left of M q̈ + … = τ.

    A subclass supplies `params` and `with_params`, and overrides the terms that are not zero.
    """

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        _drop_shortcuts(cls, PassiveElement, {"elastic_force", "damping_matrix"}, "_force")

    def elastic_force(self, robot: Host, q: Coordinates) -> Coordinates:
        """The gradient of `elastic_energy`."""
        return jnp.zeros_like(as_coordinates("q", q, robot))

    def damping_matrix(self, robot: Host, q: Coordinates) -> Float[Array, "dof dof"]:
        """D, such that the damping force is D q̇."""
        return jnp.zeros(as_coordinates("q", q, robot).shape * 2)

    def elastic_energy(self, robot: Host, q: Coordinates) -> Float[Array, ""]:
        """The stored energy [J]."""
        return jnp.zeros(())

    def _force(self, robot: Host, q: Coordinates, qd: Coordinates) -> Coordinates:
        """The elastic force plus D q̇. A built-in element finds it without forming D."""
        elastic = _as_result(self, "elastic_force", self.elastic_force(robot, q), q.shape)
        D = _as_result(self, "damping_matrix", self.damping_matrix(robot, q), q.shape * 2)
        return elastic + D @ qd


class IdentityTransmission(Transmission):
    """y = q and A = I."""

    num_channels: int = eqx.field(static=True)

    _is_stiff: ClassVar[bool] = False

    def __init__(self, num_channels: int) -> None:
        self.num_channels = as_count("num_channels", num_channels)

    def coordinates(self, robot: Host, q: Coordinates) -> Channels:
        return as_shaped("q", q, (self.num_channels,), _PER_CHANNEL)

    def moment_matrix(self, robot: Host, q: Coordinates) -> MomentMatrix:
        return jnp.eye(len(self.coordinates(robot, q)))

    def _force(self, robot: Host, q: Coordinates, effort: Channels) -> Coordinates:
        return effort


class IdentityActuatorParams(BaseSystemParams):
    """The identity actuator has no numbers."""


class IdentityActuator(Actuator):
    """τ = u: every coordinate has an input of its own."""

    _num_channels: int = eqx.field(static=True)

    def __init__(self, num_channels: int) -> None:
        self._num_channels = as_count("num_channels", num_channels)

    @property
    def transmission(self) -> IdentityTransmission:
        return IdentityTransmission(self._num_channels)

    @property
    def effort_model(self) -> EffortModel:
        return DirectEffort()

    @property
    def params(self) -> IdentityActuatorParams:
        return IdentityActuatorParams()

    @property
    def metadata(self) -> ActuatorMetadata:
        labels = (f"generalized_effort_{index}" for index in range(self._num_channels))
        return ActuatorMetadata(labels=labels, units="generalized effort", kind="identity")

    def with_params(self, params: IdentityActuatorParams) -> Self:
        check_type("params", params, IdentityActuatorParams)
        return self

    def validate_structure_for_robot(self, robot: Host) -> None:
        if self._num_channels != robot.num_dofs:
            raise ValueError(
                f"`num_channels` of an IdentityActuator must equal the robot's `num_dofs`, "
                f"{robot.num_dofs}; got {self._num_channels}. To drive only some coordinates, "
                "use AffineGeneralizedCoordinateActuator."
            )


def _as_result(owner: object, method: str, value: Any, shape: tuple[int, ...]) -> Array:
    """What a user's method returned. A wrong shape would otherwise broadcast without a word."""
    return as_shaped(f"{type(owner).__name__}.{method}(...)", value, shape)


def _moment_matrix(transmission: Transmission, robot: Host, q: Coordinates) -> MomentMatrix:
    check_shape("q", q, ("n",))
    A = transmission.moment_matrix(robot, q)
    return _as_result(transmission, "moment_matrix", A, (len(q), transmission.num_channels))


def _as_strings(name: str, value: Any) -> tuple[str, ...]:
    lone = isinstance(value, str) or not isinstance(value, Iterable)
    strings = (value,) if lone else tuple(value)
    if not all(isinstance(string, str) for string in strings):
        raise TypeError(f"`{name}` must be strings, one per channel; got {value!r}.")
    return tuple(map(str, strings))


def _check_kind(kind: str, kinds: Any) -> None:
    if kind not in get_args(kinds):
        raise ValueError(f"`kind` must be one of {get_args(kinds)}; got {kind!r}.")


def _check_bounds(lower: Channels, upper: Channels) -> None:
    for name, bounds in (("lower_bounds", lower), ("upper_bounds", upper)):
        if not is_traced(bounds):
            check_entries(name, bounds, ~np.isnan(bounds), "a number or infinite, not NaN")
    if not is_traced(lower, upper):
        check_entries("lower_bounds", lower, np.less_equal(lower, upper), "at most `upper_bounds`")
