"""Tendons, push rods, muscles, pressure chambers and springs that follow routed paths."""

from collections.abc import Iterable
from typing import Any, ClassVar, Literal, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from soromox._base.checks import (
    broadcast,
    check_finite,
    check_nonnegative,
    check_positive,
    check_type,
)
from soromox._base.params import assemble
from soromox.actuation._builtin import (
    ActuatorParams,
    BuiltinActuator,
    ComponentParams,
    check_channels,
    check_impedance,
)
from soromox.actuation._host import (
    Channels,
    Coordinates,
    Host,
)
from soromox.actuation._metadata import check_kind
from soromox.actuation.core import EffortModel, PassiveElement
from soromox.actuation.threadlike import _at_section, _winch
from soromox.actuation.threadlike._routing import (
    BaseThreadlikeRoutingParams,
    as_routing,
    check_routing,
)
from soromox.actuation.threadlike._transmission import (
    Routed,
    ThreadlikeTransmission,
    ThreadlikeTransmissionParams,
    check_same_option,
    transmission_params,
)
from soromox.mechanics.interface import Scalar, Wrench, body_of

__all__: list[str] = []

ThreadlikeKind = Literal["tendon", "push_rod", "muscle", "pneumatic", "generic"]

# The default name, label prefix and unit of each kind.
_PRESETS = {
    "tendon": ("tendons", "tendon_tension", "N"),
    "push_rod": ("push_rods", "rod_compression", "N"),
    "muscle": ("muscles", "muscle_tension", "N"),
    "pneumatic": ("pressure_chambers", "chamber_pressure", "Pa"),
}


class ThreadlikeActuatorParams(ActuatorParams):
    """A threadlike transmission's params, and the bounds of each control.

    Position tendons, and only they, have a `stiffness` [N/m], and may have a `pretension` [N].
    Pressure chambers may have a `wall_compliance` [1/Pa].
    """

    _transmission_class: ClassVar[type] = ThreadlikeTransmissionParams

    stiffness: Channels | None = None
    pretension: Channels | None = eqx.field(default=None, kw_only=True)
    wall_compliance: Channels | None = eqx.field(default=None, kw_only=True)

    def validate_structure(self) -> None:
        super().validate_structure()
        check_channels(self, self.transmission.num_channels, *self._optional())
        if self.pretension is not None and self.stiffness is None:
            raise ValueError(
                "Only position tendons, which have a `stiffness`, take a `pretension`."
            )

    def validate_values(self) -> None:
        super().validate_values()
        for name in self._optional():
            check_nonnegative(name, getattr(self, name))

    def _optional(self) -> list[str]:
        """Those of its optional fields that are set."""
        names = "stiffness", "pretension", "wall_compliance"
        return [name for name in names if getattr(self, name) is not None]

    def _replaced_by(self, other: Any) -> Any:
        check_same_option("stiffness", self, other)
        return super()._replaced_by(other)


class ThreadlikeImpedanceParams(ComponentParams):
    """A routing's params; each path's `stiffness` [N/m], `damping` [N·s/m], `rest_length` [m]."""

    routing: BaseThreadlikeRoutingParams
    guides: Float[Array, " guide"] | None = eqx.field(default=None, kw_only=True)
    stiffness: Channels
    damping: Channels
    rest_length: Channels

    def validate_structure(self) -> None:
        check_routing(self.routing, self.guides)
        check_channels(self, self.routing.num_paths, "stiffness", "damping", "rest_length")

    def validate_values(self) -> None:
        self.routing.validate()
        check_impedance(self)
        check_finite("rest_length", self.rest_length)  # A negative one adds a preload.

    def _replaced_by(self, other: Any) -> Any:
        self.routing.assert_same_topology(other.routing)
        return other


class ThreadlikeActuator(Routed, BuiltinActuator):
    """Forces along routed paths. The classmethods build the usual kinds from a routing."""

    _params_class: ClassVar[type] = ThreadlikeActuatorParams

    def __init__(
        self,
        *,
        params: ThreadlikeActuatorParams,
        routing: Any = None,
        labels: Iterable[str] | None,
        units: str | Iterable[str],
        name: str,
        kind: ThreadlikeKind,
    ) -> None:
        check_kind(kind, ThreadlikeKind)
        if getattr(params, "wall_compliance", None) is not None and kind != "pneumatic":
            raise ValueError(f"Only pressure chambers take a `wall_compliance`; got a {kind}.")
        prefix = _PRESETS[kind][1] if kind in _PRESETS else name
        if getattr(params, "stiffness", None) is not None:
            prefix = "tendon_winding"
        BuiltinActuator.__init__(
            self, params, labels=labels, prefix=prefix, units=units, name=name, kind=kind
        )
        self._use_functions_of(routing)

    @classmethod
    def tendons(
        cls,
        routings: Any,
        *,
        friction: Any = 0.0,
        hysteresis_length: Any = None,
        labels: Iterable[str] | None = None,
    ) -> Self:
        """Tendons; the control is the tension [N] at their start.

        Where a path turns through the angle θ, its tension changes by a factor of up to
        exp(`friction`·θ), so as to oppose the sliding there. Statics takes it to be pulled in.
        With a `hysteresis_length` [m], each tendon instead has one Dahl state z in [−1, 1] that
        multiplies the exponent, and follows the direction of sliding over that distance.
        """
        return cls._preset("tendon", routings, -1.0, labels, friction, hysteresis_length)

    @classmethod
    def position_tendons(
        cls,
        routing: Any,
        *,
        stiffness: Any,
        pretension: Any = None,
        friction: Any = 0.0,
        hysteresis_length: Any = None,
        labels: Iterable[str] | None = None,
    ) -> Self:
        """Tendons on winches; the control u is the length taken in [m], or let out if negative.

        The tension is max(`stiffness` [N/m] · (ℓ(q) − ℓ(0) + u) + `pretension` [N], 0). Friction
        is as in `tendons`.
        """
        routing = as_routing("routing", routing)
        params = ThreadlikeActuatorParams._with_bounds(
            transmission_params(routing, -1.0, friction, hysteresis_length), lower=None
        ).replace(stiffness=broadcast("stiffness", stiffness, routing.num_paths))
        if pretension is not None:
            params = params.replace(
                pretension=broadcast("pretension", pretension, routing.num_paths)
            )
        return cls(
            params=params,
            routing=routing,
            labels=labels,
            units="m",
            name="position_tendons",
            kind="tendon",
        )

    @classmethod
    def muscles(cls, routings: Any, *, labels: Iterable[str] | None = None) -> Self:
        """Muscles; the control is the force [N] with which they contract."""
        return cls._preset("muscle", routings, -1.0, labels)

    @classmethod
    def push_rods(cls, routings: Any, *, labels: Iterable[str] | None = None) -> Self:
        """Rods; the control is the force [N] with which they push."""
        return cls._preset("push_rod", routings, 1.0, labels)

    @classmethod
    def pressure_chambers(
        cls,
        routings: Any,
        *,
        effective_areas: Any,
        wall_compliance: Any = None,
        labels: Iterable[str] | None = None,
    ) -> Self:
        """Chambers of these areas [m²]; the control is their pressure p [Pa], and y their volume.

        With a `wall_compliance` c [1/Pa] they balloon. At the stretch λ of its path, a chamber's
        area is then 1 / (1 − c p λ) times as large, and so is its effort. It bursts at c p λ = 1.
        """
        count = as_routing("routings", routings).num_paths
        areas = broadcast("effective_areas", effective_areas, count)
        check_positive("effective_areas", areas)
        chambers = cls._preset("pneumatic", routings, areas, labels)
        if wall_compliance is None:
            return chambers
        compliance = broadcast("wall_compliance", wall_compliance, count)
        return chambers.update_params(wall_compliance=compliance)

    @classmethod
    def _preset(
        cls, kind: ThreadlikeKind, routings: Any, scale: Any, labels: Any, *friction: Any
    ) -> Self:
        routing = as_routing("routings", routings)
        params = ThreadlikeActuatorParams._with_bounds(
            transmission_params(routing, scale, *friction)
        )
        name, _, units = _PRESETS[kind]
        return cls(params=params, routing=routing, labels=labels, units=units, name=name, kind=kind)

    @property
    def kind(self) -> str:
        return self._actuator_kind

    @property
    def transmission(self) -> ThreadlikeTransmission:
        return assemble(
            ThreadlikeTransmission,
            params=self.params.transmission,
            _offset_fn=self._offset_fn,
            _derivative_fn=self._derivative_fn,
        )

    @property
    def effort_model(self) -> EffortModel:
        law, stiffness = super().effort_model, self.params.stiffness
        return (
            law
            if stiffness is None
            else _winch.through_spring(self._law, stiffness, self.params.pretension)
        )

    def with_effort_model(self, model: EffortModel) -> Self:
        """The same actuator with another law. That of position tendons sets the length taken in."""
        winds = self.params.stiffness is not None
        return super().with_effort_model(_winch.before_spring(model) if winds else model)

    def _lengths(self, robot: Host, q: Coordinates) -> Channels:
        return self.path_lengths(robot, q)

    def _law_coordinates(self, robot: Host, q: Coordinates) -> Channels:
        if self.params.stiffness is None:
            return self.coordinates(robot, q)
        elongation = self._geometry.elongations(self.routing, robot, self._configuration(robot, q))
        return self.params.transmission.coordinate_scale * elongation

    def _delivered_effort(self, robot: Host, q: Coordinates, effort: Channels) -> Channels:
        """A chamber's wall stores (A/c)(a − 1 − ln a) per length, when its area is a times A.

        The gas does the work p A a λ, and the two balance at a = 1 / (1 − c p λ).
        """
        if self.params.wall_compliance is None:
            return effort
        alone = body_of(robot).alone()
        stretch = self.path_lengths(robot, q) / self.path_lengths(alone, jnp.zeros(alone.num_dofs))
        margin = 1 - self.params.wall_compliance * effort * stretch
        return effort / margin * jnp.where(margin > 0, 1.0, np.nan)

    def _routed_params(self) -> ThreadlikeTransmissionParams:
        return self.params.transmission


class ThreadlikeImpedance(Routed, PassiveElement):
    """Springs and dampers along routed paths, with energy ½ Σ k (ℓ − ℓ₀)². They never go slack."""

    _params_class: ClassVar[type] = ThreadlikeImpedanceParams

    name: str = eqx.field(static=True)

    def __init__(
        self,
        *,
        routing: Any,
        stiffness: Any,
        damping: Any,
        rest_length: Any,
        name: str = "passive_threadlike",
    ) -> None:
        check_type("name", name, str)
        routing = as_routing("routing", routing)
        self.params = ThreadlikeImpedanceParams(
            routing.params,
            broadcast("stiffness", stiffness, routing.num_paths),
            broadcast("damping", damping, routing.num_paths),
            broadcast("rest_length", rest_length, routing.num_paths),
            guides=routing.guides,
        )
        self._use_functions_of(routing)
        self.name = name

    def elastic_energy(self, robot: Host, q: Coordinates) -> Float[Array, ""]:
        stretch = self.path_lengths(robot, q) - self.params.rest_length
        return 0.5 * jnp.sum(self.params.stiffness * stretch**2)

    def elastic_force(self, robot: Host, q: Coordinates) -> Coordinates:
        length, gradient = self._lengths_and_gradient(robot, q)
        return gradient @ self._spring_tension(length)

    def damping_matrix(self, robot: Host, q: Coordinates) -> Float[Array, "dof dof"]:
        _, gradient = self._lengths_and_gradient(robot, q)
        return (gradient * self.params.damping) @ gradient.T

    def _force(self, robot: Host, q: Coordinates, qd: Coordinates) -> Coordinates:
        length, gradient = self._lengths_and_gradient(robot, q)
        return gradient @ self._tension(length, qd @ gradient)

    def _carried(self, robot: Host, q: Coordinates, s: Scalar, qd: Coordinates) -> Wrench:
        length, gradient = self._lengths_and_gradient(robot, q)
        return _at_section.carried(self.routing, robot, q, s, self._tension(length, qd @ gradient))

    def _impedance(self, robot: Host, q: Coordinates) -> tuple[Array, Channels, Channels]:
        return self._lengths_and_gradient(robot, q)[1].T, self.params.stiffness, self.params.damping

    def _tension(self, length: Channels, rate: Channels) -> Channels:
        return self._spring_tension(length) + self.params.damping * rate

    def _spring_tension(self, length: Channels) -> Channels:
        return self.params.stiffness * (length - self.params.rest_length)
