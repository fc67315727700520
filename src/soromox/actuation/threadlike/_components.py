"""Tendons, push rods, muscles, pressure chambers and springs that follow routed paths."""

from collections.abc import Iterable
from typing import Any, ClassVar, Literal, Self

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from soromox._checks import (
    as_shaped,
    broadcast,
    check_finite,
    check_nonnegative,
    check_positive,
    check_type,
)
from soromox._params import assemble
from soromox.actuation._builtin import (
    ActuatorParams,
    BuiltinActuator,
    ComponentParams,
    Parameterized,
    check_channels,
    check_impedance,
)
from soromox.actuation._host import (
    Channels,
    Coordinates,
    Host,
    MomentMatrix,
    as_coordinates,
    check_host,
)
from soromox.actuation.core import PassiveElement, Transmission, _check_kind
from soromox.actuation.threadlike import _paths
from soromox.actuation.threadlike._routing import (
    BaseThreadlikeRoutingParams,
    Law,
    ThreadlikeRouting,
    as_routing,
)

__all__: list[str] = []

ThreadlikeKind = Literal["tendon", "push_rod", "muscle", "pneumatic", "generic"]

# The default name, label prefix and unit of each kind.
_PRESETS = {
    "tendon": ("tendons", "tendon_tension", "N"),
    "push_rod": ("push_rods", "rod_compression", "N"),
    "muscle": ("muscles", "muscle_tension", "N"),
    "pneumatic": ("pressure_chambers", "chamber_pressure", "Pa"),
}


class _RoutedParams(ComponentParams):
    """Params that hold those of a routing."""

    routing: BaseThreadlikeRoutingParams

    def validate_structure(self) -> None:
        check_type("routing", self.routing, BaseThreadlikeRoutingParams)
        self.routing.validate_structure()
        self.routing._check_spans()

    def validate_values(self) -> None:
        self.routing.validate()

    def _succeeded_by(self, other: Any) -> Any:
        self.routing.assert_same_topology(other.routing)
        return other


class ThreadlikeTransmissionParams(_RoutedParams):
    """A routing's params, and the factor σ from each path's length to its work coordinate."""

    coordinate_scale: Channels

    @property
    def num_channels(self) -> int:
        return self.routing.num_paths

    def validate_structure(self) -> None:
        super().validate_structure()
        check_channels(self, self.num_channels, "coordinate_scale")

    def validate_values(self) -> None:
        super().validate_values()
        check_finite("coordinate_scale", self.coordinate_scale)


class ThreadlikeActuatorParams(ActuatorParams):
    """A threadlike transmission's params, and the bounds of each control."""

    _transmission_class: ClassVar[type] = ThreadlikeTransmissionParams


class ThreadlikeImpedanceParams(_RoutedParams):
    """A routing's params; each path's `stiffness` [N/m], `damping` [N·s/m], `rest_length` [m]."""

    stiffness: Channels
    damping: Channels
    rest_length: Channels

    def validate_structure(self) -> None:
        super().validate_structure()
        check_channels(self, self.routing.num_paths, "stiffness", "damping", "rest_length")

    def validate_values(self) -> None:
        super().validate_values()
        check_impedance(self)
        check_nonnegative("rest_length", self.rest_length)


class _Routed(Parameterized):
    """The path queries and robot checks of everything threadlike.

    Only the routing's two functions are stored; its numbers live in `params` alone.
    """

    _offset_fn: Law = eqx.field(static=True)
    _derivative_fn: Law = eqx.field(static=True)

    @property
    def routing(self) -> ThreadlikeRouting:
        return assemble(
            ThreadlikeRouting,
            params=self._routing_params(),
            offset_fn=self._offset_fn,
            derivative_fn=self._derivative_fn,
        )

    def path_lengths(self, robot: Host, q: Coordinates) -> Channels:
        """ℓ [m], without sign or scale."""
        return _paths.lengths(self.routing, robot, self._configuration(robot, q))

    def path_velocities(self, robot: Host, q: Coordinates, qd: Coordinates) -> Channels:
        """dℓ/dt [m/s], without sign or scale."""
        return as_coordinates("qd", qd, robot) @ self._lengths_and_gradient(robot, q)[1]

    def path_poses(self, robot: Host, q: Coordinates, s: Any) -> Float[Array, "path world"]:
        """The world position of each path at the arc length s, clamped to that path's span."""
        q, s = self._configuration(robot, q), as_shaped("s", s, (), "a scalar")
        return _paths.positions(self.routing, robot, q, s)

    def validate_structure_for_robot(self, robot: Host) -> None:
        self._check_rod(robot)
        _paths.check_fit(self.routing, robot)

    def validate_values_for_robot(self, robot: Host) -> None:
        if robot.is_planar:
            _paths.check_in_plane(self.routing, robot)

    def _values_under_test(self) -> Any:
        return self._routing_params()

    def _routing_params(self) -> BaseThreadlikeRoutingParams:
        return self.params.routing

    def _borrow_law(self, routing: Any) -> None:
        """Take the functions of `routing`, which linear params can do without."""
        params = self._routing_params()
        routing = as_routing("routing", params if routing is None else routing)
        routing.params.assert_same_topology(params)
        self._offset_fn, self._derivative_fn = routing.offset_fn, routing.derivative_fn

    def _lengths_and_gradient(self, robot: Host, q: Coordinates) -> tuple[Channels, MomentMatrix]:
        return _paths.lengths_and_gradient(self.routing, robot, self._configuration(robot, q))

    def _configuration(self, robot: Host, q: Any) -> Coordinates:
        self._check_rod(robot)  # a component can be queried without having been installed
        return as_coordinates("q", q, robot)

    def _check_rod(self, robot: Host) -> None:
        check_host(self, robot, "_supports_threadlike", "a continuum robot (PCS, PlanarPCS, GVS)")
        self._routing_params().validate_structure_for_robot(len(robot.segment_length))


class ThreadlikeTransmission(_Routed, Transmission):
    """y = σ ℓ. The numbers come from `params`; `routing` only lends its functions."""

    _params_class: ClassVar[type] = ThreadlikeTransmissionParams
    _is_stiff: ClassVar[bool] = False

    def __init__(self, params: ThreadlikeTransmissionParams, *, routing: Any = None) -> None:
        self.params = self._checked(params)
        self._borrow_law(routing)

    @property
    def num_channels(self) -> int:
        return self.params.num_channels

    def coordinates(self, robot: Host, q: Coordinates) -> Channels:
        return self.params.coordinate_scale * self.path_lengths(robot, q)

    def moment_matrix(self, robot: Host, q: Coordinates) -> MomentMatrix:
        return self.params.coordinate_scale * self._lengths_and_gradient(robot, q)[1]

    def _force(self, robot: Host, q: Coordinates, effort: Channels) -> Coordinates:
        return _paths.force(self.routing, robot, q, self.params.coordinate_scale * effort)


class ThreadlikeActuator(_Routed, BuiltinActuator):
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
        _check_kind(kind, ThreadlikeKind)
        prefix = _PRESETS[kind][1] if kind in _PRESETS else name
        BuiltinActuator.__init__(
            self, params, labels=labels, prefix=prefix, units=units, name=name, kind=kind
        )
        self._borrow_law(routing)

    @classmethod
    def tendons(cls, routings: Any, *, labels: Iterable[str] | None = None) -> Self:
        """Tendons; the control is their tension [N]."""
        return cls._preset("tendon", routings, -1.0, labels)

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
        cls, routings: Any, *, effective_areas: Any, labels: Iterable[str] | None = None
    ) -> Self:
        """Chambers of these areas [m²]; the control is their pressure [Pa], and y their volume."""
        count = as_routing("routings", routings).num_paths
        areas = broadcast("effective_areas", effective_areas, count)
        check_positive("effective_areas", areas)
        return cls._preset("pneumatic", routings, areas, labels)

    @classmethod
    def _preset(cls, kind: ThreadlikeKind, routings: Any, scale: Any, labels: Any) -> Self:
        routing = as_routing("routings", routings)
        scale = broadcast("coordinate_scale", scale, routing.num_paths)
        transmission = ThreadlikeTransmissionParams(routing.params, scale)
        params = ThreadlikeActuatorParams._bounded(transmission)
        name, _, units = _PRESETS[kind]
        return cls(params=params, routing=routing, labels=labels, units=units, name=name, kind=kind)

    @property
    def kind(self) -> str:
        return self._kind

    @property
    def transmission(self) -> ThreadlikeTransmission:
        return assemble(
            ThreadlikeTransmission,
            params=self.params.transmission,
            _offset_fn=self._offset_fn,
            _derivative_fn=self._derivative_fn,
        )

    def _routing_params(self) -> BaseThreadlikeRoutingParams:
        return self.params.transmission.routing


class ThreadlikeImpedance(_Routed, PassiveElement):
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
        )
        self._borrow_law(routing)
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
        return gradient @ (self._spring_tension(length) + self.params.damping * (qd @ gradient))

    def _spring_tension(self, length: Channels) -> Channels:
        return self.params.stiffness * (length - self.params.rest_length)
