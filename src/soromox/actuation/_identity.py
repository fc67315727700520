"""The actuator that gives every coordinate an input of its own."""

from typing import ClassVar, Self

import equinox as eqx
import jax.numpy as jnp

from soromox._base.checks import as_count, as_shaped, check_type
from soromox._base.params import BaseSystemParams
from soromox.actuation._actuator import AnyLawActuator
from soromox.actuation._host import (
    PER_CHANNEL,
    Channels,
    Coordinates,
    Host,
    MomentMatrix,
)
from soromox.actuation._metadata import ActuatorMetadata
from soromox.actuation._transmission import Transmission

__all__ = ["IdentityActuator", "IdentityActuatorParams", "IdentityTransmission"]


class IdentityTransmission(Transmission):
    """y = q and A = I."""

    num_channels: int = eqx.field(static=True)

    _is_stiff: ClassVar[bool] = False

    def __init__(self, num_channels: int) -> None:
        self.num_channels = as_count("num_channels", num_channels)

    def coordinates(self, robot: Host, q: Coordinates) -> Channels:
        return as_shaped("q", q, (self.num_channels,), PER_CHANNEL)

    def moment_matrix(self, robot: Host, q: Coordinates) -> MomentMatrix:
        return jnp.eye(len(self.coordinates(robot, q)))

    def _force(self, robot: Host, q: Coordinates, effort: Channels) -> Coordinates:
        return effort


class IdentityActuatorParams(BaseSystemParams):
    """The identity actuator has no numbers."""


class IdentityActuator(AnyLawActuator):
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
