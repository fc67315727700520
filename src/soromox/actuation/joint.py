"""Components that are affine in the coordinates: y = R (q − q_ref) + y₀, so A = Rᵀ."""

import math
from collections.abc import Iterable
from typing import Any, ClassVar, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from soromox._base.checks import as_shaped, broadcast, check_finite, check_shape, check_type
from soromox._base.params import assemble
from soromox.actuation._builtin import (
    ActuatorParams,
    BuiltinActuator,
    ComponentParams,
    Parameterized,
    check_channels,
    check_impedance,
    check_unchanged,
)
from soromox.actuation._host import Channels, Coordinates, Host, MomentMatrix, check_host
from soromox.actuation.core import PassiveElement, Transmission

__all__ = [
    "AffineGeneralizedCoordinateActuator",
    "AffineGeneralizedCoordinateActuatorParams",
    "AffineGeneralizedCoordinateTransmission",
    "AffineGeneralizedCoordinateTransmissionParams",
    "ArticulatedTendonActuator",
    "ArticulatedTendonActuatorParams",
    "ArticulatedTendonImpedance",
    "ArticulatedTendonImpedanceParams",
]

_LAYOUT = "channels by coordinates"


class AffineGeneralizedCoordinateTransmissionParams(ComponentParams):
    """R, q_ref and y₀."""

    routing_matrix: Float[Array, "channel dof"]
    reference_configuration: Coordinates
    coordinate_offset: Channels

    @property
    def num_channels(self) -> int:
        return self.routing_matrix.shape[0]

    @property
    def num_dofs(self) -> int:
        return self.routing_matrix.shape[1]

    def validate_structure(self) -> None:
        check_shape("routing_matrix", self.routing_matrix, ("m", "n"), _LAYOUT)
        self._check_columns("reference_configuration", self.reference_configuration)
        check_channels(self, self.num_channels, "coordinate_offset")

    def validate_values(self) -> None:
        for name in ("routing_matrix", "reference_configuration", "coordinate_offset"):
            check_finite(name, getattr(self, name))

    def assert_same_topology(self, other: Any) -> None:
        """Raise `ValueError` unless `other` has this class and this shape of routing matrix."""
        check_unchanged("the class of the transmission's params", type(self), type(other))
        shapes = self.routing_matrix.shape, other.routing_matrix.shape
        check_unchanged("the shape of `routing_matrix`", *shapes)

    def _replaced_by(self, other: Any) -> Any:
        self.assert_same_topology(other)
        return other

    def _check_columns(self, name: str, value: Any) -> Coordinates:
        return as_shaped(name, value, (self.num_dofs,), "one entry per column of `routing_matrix`")

    @classmethod
    def _from_routing(cls, routing_matrix: Any, reference: Any, offset: Any) -> Self:
        R = as_shaped("routing_matrix", routing_matrix, ("m", "n"), _LAYOUT)
        reference = np.zeros(R.shape[1]) if reference is None else reference
        return cls(R, reference, broadcast("coordinate_offset", offset, R.shape[0]))


_AffineParams = AffineGeneralizedCoordinateTransmissionParams


class AffineGeneralizedCoordinateActuatorParams(ActuatorParams):
    """An affine transmission's params, and the bounds of each control."""

    _transmission_class: ClassVar[type] = _AffineParams


class ArticulatedTendonActuatorParams(ActuatorParams):
    """An affine transmission's params, and the bounds of each tension [N]."""

    _transmission_class: ClassVar[type] = _AffineParams


class ArticulatedTendonImpedanceParams(ComponentParams):
    """An affine transmission's params; each tendon's `stiffness` [N/m] and `damping` [N·s/m]."""

    transmission: AffineGeneralizedCoordinateTransmissionParams
    stiffness: Channels
    damping: Channels

    def validate_structure(self) -> None:
        check_type("transmission", self.transmission, _AffineParams)
        self.transmission.validate_structure()
        check_channels(self, self.transmission.num_channels, "stiffness", "damping")

    def validate_values(self) -> None:
        self.transmission.validate()
        check_impedance(self)

    def _replaced_by(self, other: Any) -> Any:
        self.transmission.assert_same_topology(other.transmission)
        return other


class AffineGeneralizedCoordinateTransmission(Parameterized, Transmission):
    """y = R (q − q_ref) + y₀. It never consults the robot."""

    _params_class: ClassVar[type] = _AffineParams
    _wrong_class_error: ClassVar[type[Exception]] = ValueError
    _is_stiff: ClassVar[bool] = False

    def __init__(self, params: AffineGeneralizedCoordinateTransmissionParams) -> None:
        self.params = self._checked(params)

    @property
    def num_channels(self) -> int:
        return self.params.num_channels

    def coordinates(self, robot: Host, q: Coordinates) -> Channels:
        params = self.params
        displacement = params._check_columns("q", q) - params.reference_configuration
        return params.routing_matrix @ displacement + params.coordinate_offset

    def moment_matrix(self, robot: Host, q: Coordinates) -> MomentMatrix:
        self.params._check_columns("q", q)
        return self.params.routing_matrix.T

    def _force(self, robot: Host, q: Coordinates, effort: Channels) -> Coordinates:
        return effort @ self.params.routing_matrix


class AffineGeneralizedCoordinateActuator(BuiltinActuator):
    """τ = Rᵀu on any robot, for any R."""

    _params_class: ClassVar[type] = AffineGeneralizedCoordinateActuatorParams

    def __init__(
        self,
        *,
        params: AffineGeneralizedCoordinateActuatorParams,
        labels: Iterable[str] | None = None,
        units: str | Iterable[str] = "generalized effort",
        name: str = "affine_generalized_coordinate_actuator",
    ) -> None:
        prefix = "generalized_coordinate_effort"
        BuiltinActuator.__init__(
            self, params, labels=labels, prefix=prefix, units=units, name=name, kind="generic"
        )

    @classmethod
    def from_routing(
        cls,
        routing_matrix: Any,
        *,
        reference_configuration: Any = None,
        coordinate_offset: Any = 0.0,
        lower_bounds: Any = None,
        upper_bounds: Any = None,
        labels: Iterable[str] | None = None,
        units: str | Iterable[str] = "generalized effort",
        name: str = "affine_generalized_coordinate_actuator",
    ) -> Self:
        """From R. The offset and the bounds are scalars or have one entry per channel."""
        affine = _AffineParams._from_routing(
            routing_matrix, reference_configuration, coordinate_offset
        )
        params = AffineGeneralizedCoordinateActuatorParams._with_bounds(
            affine, lower_bounds, upper_bounds
        )
        return cls(params=params, labels=labels, units=units, name=name)

    @property
    def transmission(self) -> AffineGeneralizedCoordinateTransmission:
        return assemble(AffineGeneralizedCoordinateTransmission, params=self.params.transmission)

    def validate_structure_for_robot(self, robot: Host) -> None:
        _check_columns(self.params.transmission, robot)


class _JointTendons(Parameterized):
    """What active and passive tendons over the joints of a rigid chain have in common."""

    @property
    def transmission(self) -> AffineGeneralizedCoordinateTransmission:
        return assemble(AffineGeneralizedCoordinateTransmission, params=self.params.transmission)

    def validate_structure_for_robot(self, robot: Host) -> None:
        _check_rigid_links(self, robot)
        _check_columns(self.params.transmission, robot)

    def validate_values_for_robot(self, robot: Host) -> None:
        _check_tendon_routes(self.params.transmission)

    def _values_to_validate(self) -> Any:
        return self.params.transmission.routing_matrix


class ArticulatedTendonActuator(_JointTendons, BuiltinActuator):
    """Tendons over pulleys at the joints; the control is their tension [N]."""

    _params_class: ClassVar[type] = ArticulatedTendonActuatorParams

    def __init__(
        self,
        *,
        params: ArticulatedTendonActuatorParams,
        labels: Iterable[str] | None = None,
        name: str = "articulated_tendons",
    ) -> None:
        BuiltinActuator.__init__(
            self,
            params,
            labels=labels,
            prefix="tendon_tension",
            units="N",
            name=name,
            kind="tendon",
        )

    @classmethod
    def from_routing(
        cls,
        routing_matrix: Any,
        *,
        reference_configuration: Any = None,
        coordinate_offset: Any = 0.0,
        lower_bounds: Any = 0.0,
        upper_bounds: Any = math.inf,
        labels: Iterable[str] | None = None,
        name: str = "articulated_tendons",
    ) -> Self:
        """From R, each tendon's contraction per unit motion of each joint."""
        affine = _AffineParams._from_routing(
            routing_matrix, reference_configuration, coordinate_offset
        )
        params = ArticulatedTendonActuatorParams._with_bounds(affine, lower_bounds, upper_bounds)
        return cls(params=params, labels=labels, name=name)


class ArticulatedTendonImpedance(_JointTendons, PassiveElement):
    """Springs and dampers along joint tendons, with energy ½ Σ k y². They never go slack."""

    _params_class: ClassVar[type] = ArticulatedTendonImpedanceParams

    name: str = eqx.field(static=True)

    def __init__(
        self, *, params: ArticulatedTendonImpedanceParams, name: str = "passive_articulated_tendons"
    ) -> None:
        check_type("name", name, str)
        self.params, self.name = self._checked(params), name

    @classmethod
    def from_routing(
        cls,
        routing_matrix: Any,
        *,
        stiffness: Any,
        damping: Any,
        reference_configuration: Any = None,
        coordinate_offset: Any = 0.0,
        name: str = "passive_articulated_tendons",
    ) -> Self:
        """From R. `coordinate_offset` [m] preloads the springs at the reference configuration."""
        affine = _AffineParams._from_routing(
            routing_matrix, reference_configuration, coordinate_offset
        )
        k = broadcast("stiffness", stiffness, affine.num_channels)
        c = broadcast("damping", damping, affine.num_channels)
        return cls(params=ArticulatedTendonImpedanceParams(affine, k, c), name=name)

    def coordinates(self, robot: Host, q: Coordinates) -> Channels:
        """The deflection y of each spring [m]."""
        return self.transmission.coordinates(robot, q)

    def velocities(self, robot: Host, q: Coordinates, qd: Coordinates) -> Channels:
        """ẏ = R q̇ [m/s]."""
        return self.transmission.velocities(robot, q, qd)

    def elastic_energy(self, robot: Host, q: Coordinates) -> Float[Array, ""]:
        return 0.5 * jnp.sum(self.params.stiffness * self.coordinates(robot, q) ** 2)

    def elastic_force(self, robot: Host, q: Coordinates) -> Coordinates:
        tension = self.params.stiffness * self.coordinates(robot, q)
        return self.transmission._force(robot, q, tension)

    def _impedance(self, robot: Host, q: Coordinates) -> tuple[Array, Channels, Channels]:
        return self.params.transmission.routing_matrix, self.params.stiffness, self.params.damping

    def damping_matrix(self, robot: Host, q: Coordinates) -> Float[Array, "dof dof"]:
        A = self.transmission.moment_matrix(robot, q)
        return (A * self.params.damping) @ A.T

    def _force(self, robot: Host, q: Coordinates, qd: Coordinates) -> Coordinates:
        y, yd = self.coordinates(robot, q), self.velocities(robot, q, qd)
        tension = self.params.stiffness * y + self.params.damping * yd
        return self.transmission._force(robot, q, tension)


def _check_columns(params: _AffineParams, robot: Host) -> None:
    R, meaning = params.routing_matrix, "one column per coordinate of the robot"
    check_shape("routing_matrix", R, (len(R), robot.num_dofs), meaning)


def _check_rigid_links(component: object, robot: Host) -> None:
    is_suited = getattr(robot, "supports_articulated_tendon_routing", False)
    hosts = "a robot with rigid links (Pendulum, ArticulatedSoftRobot, the UMArm)"
    check_host(component, robot, is_suited, hosts)


def _check_tendon_routes(params: _AffineParams) -> None:
    """Require rows that tendons over pulleys could have. A row is a contraction per unit of q."""
    R = np.asarray(params.routing_matrix)
    cure = "For any other matrix, use AffineGeneralizedCoordinateActuator."
    if len(R) and (rank := np.linalg.matrix_rank(R)) < len(R):
        raise ValueError(
            f"`routing_matrix` must have full row rank, {len(R)}; got rank {rank}. {cure}"
        )
    skips = ((R[:, :-1] == 0) & (R[:, 1:] != 0)).any(axis=1)
    if skips.any():
        raise ValueError(
            "`routing_matrix` must have no non-zero entry after a zero, since a tendon starts "
            f"at the first joint and skips none; got {R[skips.argmax()]} in row "
            f"{skips.argmax()}. {cure}"
        )
