"""The interfaces of actuation, and the identity actuator.

A transmission has work coordinates y(q) and the moment matrix A = (∂y/∂q)ᵀ. An effort model turns
a control u into an effort e. An actuator joins the two: ẏ = Aᵀq̇ and τ = A e, so q̇ᵀτ = ẏᵀe.
"""

import abc
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from soromox._checks import as_count, as_float, as_shaped, check_shape, check_type, is_traced
from soromox._params import BaseSystemParams, copy_with
from soromox.actuation._host import (
    Channels,
    Coordinates,
    Host,
    MomentMatrix,
    States,
    as_coordinates,
)
from soromox.actuation._metadata import ActuatorKind, ActuatorMetadata
from soromox.mechanics._forces import Force, Instant
from soromox.mechanics._places import Places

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

_PER_CHANNEL = "one entry per channel"


def _drop_shortcuts(cls: type, base: type, methods: set[str], *shortcuts: str) -> None:
    """Keep a subclass that overrides one of `methods` from inheriting shortcuts that bypass it."""
    if methods & vars(cls).keys():
        for name in set(shortcuts) - vars(cls).keys():
            setattr(cls, name, getattr(base, name))


class Transmission(eqx.Module):
    """The map from a robot's coordinates to the coordinates along which actuators do work."""

    if TYPE_CHECKING:  # to a type checker, an AbstractVar could not be supplied as a property

        @property
        def num_channels(self) -> int: ...

    else:
        num_channels: eqx.AbstractVar[int]

    # Whether the stiff solver needs ∂(A e)/∂q even under a constant effort. The built-in ones bend
    # too gently for that.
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

    @property
    def _is_lossless(self) -> bool:
        """False if friction makes `moment_matrix`, which maps forces, differ from (∂y/∂q)ᵀ."""
        return True

    @property
    def _num_states(self) -> int:
        """Its friction's memories of the direction of sliding, each 1 in statics."""
        return 0

    def _coordinate_jacobian(self, robot: Host, q: Coordinates) -> Float[Array, "channel dof"]:
        return _moment_matrix(self, robot, q).T

    def _applied(
        self, robot: Host, q: Coordinates, qd: Coordinates, effort: Channels, state: States
    ) -> tuple[Coordinates, States]:
        """The force in this state, and the state's rate."""
        return self._force(robot, q, effort), state

    def _moment_matrix_in(self, robot: Host, q: Coordinates, state: States) -> MomentMatrix:
        """The force per unit effort in this state."""
        return _moment_matrix(self, robot, q)

    def _slip_rate(self, velocity: Channels, state: States) -> States:
        """The state's rate, from ẏ."""
        return state

    def _slip_after(
        self, robot: Host, before: Coordinates, q: Coordinates, state: States
    ) -> States:
        """The state after a move to q from `before`, in which no channel turns round."""
        return state

    def _on_sites(self, robot: Host, q: Coordinates, effort: Channels) -> tuple[Places, Array]:
        """If its actuator `_joins_sites`: those, and the wrench on each, in the world's frame."""
        raise NotImplementedError


class EffortModel(eqx.Module):
    """The law from control to effort. What a flag turns off is not computed, and passed as None."""

    requires_coordinate: ClassVar[bool] = True
    requires_velocity: ClassVar[bool] = True

    @abc.abstractmethod
    def effort(
        self, control: Channels, coordinate: Channels | None, velocity: Channels | None
    ) -> Channels:
        """e(u, y, ẏ)."""

    def _for(self, actuator: "Actuator") -> Self:
        """The law with what it takes from its actuator; `ValueError` if the two do not fit."""
        return self

    def _num_states(self, channels: int) -> int:
        return 0

    def _respond(self, u: Channels, y: Any, yd: Any, state: States) -> tuple[Channels, States]:
        """The effort in this state, and the state's rate."""
        return _as_result(self, "effort", self.effort(u, *self._wanted(y, yd)), u.shape), state

    def _settled(self, u: Channels, y: Any) -> States:
        return u[:0]

    def _wanted(self, y: Any, yd: Any) -> tuple[Channels | None, Channels | None]:
        return y if self.requires_coordinate else None, yd if self.requires_velocity else None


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

    # Whether it pulls across free space, as a cable does, and not along the inside of the body.
    _joins_sites: ClassVar[bool] = False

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
        """e(u, y, ẏ), at rest if `qd` is missing, and with the law's states at their steady values.

        A `transmission_matrix` stands in for A in ẏ, unless friction makes the two differ.
        """
        count, A = self.num_channels, transmission_matrix
        q = as_coordinates("q", q, robot)
        qd = None if qd is None else as_shaped("qd", qd, q.shape, "like `q`")
        control = as_shaped("control", control, (count,), _PER_CHANNEL)
        if A is not None:
            A = as_shaped("transmission_matrix", A, (len(q), count), "coordinates by channels")
        model = self.effort_model._for(self)
        effort = model.effort(control, *self._feedback(robot, q, qd, A))
        return self._delivered(robot, q, _as_result(model, "effort", effort, (count,)))

    def _delivered(self, robot: Host, q: Coordinates, effort: Channels) -> Channels:
        """What the actuator's own body makes of the law's effort."""
        return effort

    def _feedback(
        self, robot: Host, q: Coordinates, qd: Coordinates | None, A: MomentMatrix | None = None
    ) -> tuple[Channels | None, Channels | None]:
        """y and ẏ, as far as the law asks for them."""
        model = self.effort_model
        y = self._law_coordinates(robot, q) if model.requires_coordinate else None
        if not model.requires_velocity:
            return y, None
        if qd is None:
            return y, jnp.zeros(self.num_channels)
        if A is not None and self.transmission._is_lossless:
            return y, qd @ A
        return y, self.velocities(robot, q, qd)

    def _law_coordinates(self, robot: Host, q: Coordinates) -> Channels:
        return self.coordinates(robot, q)

    def _coordinate_jacobian(self, robot: Host, q: Coordinates) -> Float[Array, "channel dof"]:
        if self.transmission._is_lossless:
            return self.moment_matrix(robot, q).T
        return self.transmission._coordinate_jacobian(robot, q)

    def _force(
        self, robot: Host, q: Coordinates, control: Channels, qd: Coordinates | None
    ) -> Coordinates:
        """τ = A e. The matrix is formed at most once, and only if something needs it."""
        if self.effort_model.requires_velocity or self._overrides("moment_matrix"):
            A = self.moment_matrix(robot, q)
            return A @ self.efforts(robot, q, control, qd, transmission_matrix=A)
        return self.transmission._force(robot, q, self.efforts(robot, q, control, qd))

    @property
    def _num_states(self) -> int:
        """Those of the law, and then those of the transmission."""
        return self.effort_model._num_states(self.num_channels) + self.transmission._num_states

    def _steady_state(self, robot: Host, q: Coordinates, control: Channels) -> States:
        settled = self.effort_model._for(self)._settled(control, self._feedback(robot, q, None)[0])
        return jnp.concatenate([settled, jnp.ones(self.transmission._num_states)])

    def _respond(
        self, robot: Host, q: Coordinates, control: Channels, qd: Coordinates | None, state: States
    ) -> tuple[Channels, States]:
        """The effort in this state, and the rate of the law's part of the state."""
        own = state[: self.effort_model._num_states(self.num_channels)]
        if not len(own):
            return self.efforts(robot, q, control, qd), own
        if self._overrides("efforts"):
            raise TypeError(
                f"{type(self).__name__} overrides `efforts`, which cannot see the states of its "
                "`effort_model`. Move that code into a law, and join the two in an EffortChain."
            )
        law = self.effort_model._for(self)
        effort, rate = law._respond(control, *self._feedback(robot, q, qd), own)
        return self._delivered(robot, q, effort), rate

    def _applied(
        self, robot: Host, q: Coordinates, control: Channels, qd: Coordinates, state: States
    ) -> tuple[Coordinates, States]:
        """τ in this state, and the state's rate."""
        if not self._num_states:
            return self._force(robot, q, control, qd), state
        effort, rate = self._respond(robot, q, control, qd, state)
        force, slip = self.transmission._applied(robot, q, qd, effort, state[len(rate) :])
        if self._overrides("moment_matrix"):
            force = self.moment_matrix(robot, q) @ effort
        return force, jnp.concatenate([rate, slip])

    @property
    def _has_own_geometry(self) -> bool:
        """Whether the user's code, of whose slope nothing is known, makes a part of the force."""
        custom = self._overrides("moment_matrix") or self._overrides("efforts")
        return custom or self.transmission._is_stiff

    @property
    def _acts_from_outside(self) -> bool:
        """Whether the world takes its reaction, so that it has to know where the robot is."""
        return False

    def _idle(self) -> Self:
        """Without any force from outside."""
        return self

    def _on_part(self, name: str) -> Self:
        """One that acts from outside, as the assembly sees it in which its robot has that name."""
        raise NotImplementedError

    def _outside_force(self, robot: Host, efforts: Callable[[Instant], Channels]) -> Force:
        raise NotImplementedError

    def _overrides(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(Actuator, method)


class _AnyLawActuator(Actuator):
    """An actuator whose effort law is for the user to choose."""

    _law: EffortModel | None  # None stands for `DirectEffort`, and is quicker to flatten

    @property
    def effort_model(self) -> EffortModel:
        return DirectEffort() if self._law is None else self._law

    def with_effort_model(self, model: EffortModel) -> Self:
        """The same actuator with this law in place of its own. An `EffortChain` joins several."""
        check_type("model", model, EffortModel)
        model._for(self)
        return copy_with(self, _law=None if type(model) is DirectEffort else model)


class PassiveElement(_Component):
    """A spring or damper that takes no input. Its forces stand on the left of M q̈ + … = τ.

    A subclass supplies `params` and `with_params`, and overrides the terms that are not zero.
    """

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        _drop_shortcuts(
            cls, PassiveElement, {"elastic_force", "damping_matrix"}, "_force", "_impedance"
        )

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

    def _impedance(self, robot: Host, q: Coordinates) -> tuple[Array, Channels, Channels] | None:
        """The Jacobian, stiffness and damping of its springs, if it consists of such."""
        return None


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


class IdentityActuator(_AnyLawActuator):
    """τ = u: every coordinate has an input of its own."""

    _num_channels: int = eqx.field(static=True)

    def __init__(self, num_channels: int) -> None:
        self._num_channels, self._law = as_count("num_channels", num_channels), None

    @property
    def transmission(self) -> IdentityTransmission:
        return IdentityTransmission(self._num_channels)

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


def _as_result(
    owner: object, method: str, value: Any, shape: tuple[int, ...], meaning: str = ""
) -> Array:
    """What a user's method returned. A wrong shape would otherwise broadcast without a word."""
    return as_shaped(f"{type(owner).__name__}.{method}(...)", value, shape, meaning)


def _moment_matrix(transmission: Transmission, robot: Host, q: Coordinates) -> MomentMatrix:
    check_shape("q", q, ("n",))
    A = transmission.moment_matrix(robot, q)
    return _as_result(transmission, "moment_matrix", A, (len(q), transmission.num_channels))
