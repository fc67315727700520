"""A magnetic field as a robot's input."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from soromox._base import checks
from soromox._base.params import copy_with
from soromox.actuation._actuator import AnyLawActuator
from soromox.actuation._builtin import (
    ComponentParams,
    Parameterized,
    check_channels,
    check_unchanged,
)
from soromox.actuation._host import Channels, Coordinates, Host, MomentMatrix, check_host
from soromox.actuation._magnets import MagneticForce, Magnets, as_dipoles, as_magnetization
from soromox.actuation._metadata import ActuatorMetadata, check_bounds
from soromox.actuation.core import EffortModel, Transmission
from soromox.mechanics.interface import Instant, Site, Vector, body_of, has_body, transmit
from soromox.native.interface import map_over

__all__ = ["MagneticActuator", "MagneticActuatorParams"]


class MagneticActuatorParams(ComponentParams):
    """The arguments of a `MagneticActuator`."""

    magnetization: Any
    dipoles: tuple
    coils: Any
    lower_bounds: Channels
    upper_bounds: Channels

    def validate_structure(self) -> None:
        Magnets(self.magnetization, self.dipoles, None).check_given()
        count = jax.eval_shape(_per_input, self.coils, np.ones(3)).shape[1]
        check_channels(self, count, "lower_bounds", "upper_bounds")

    def validate_values(self) -> None:
        check_bounds(self.lower_bounds, self.upper_bounds)

    def _normalized(self) -> dict[str, Any]:
        magnetization, dipoles = as_magnetization(self.magnetization), as_dipoles(self.dipoles)
        return dict(magnetization=magnetization, dipoles=dipoles, coils=_as_coils(self.coils))

    def _replaced_by(self, other: Any) -> Any:
        check_unchanged("the number of coils", len(self.lower_bounds), len(other.lower_bounds))
        return other


@final
class MagneticActuator(Parameterized, AnyLawActuator):
    """A field that acts on hard-magnetic rods and on embedded magnets, as an input.

    The input is a uniform field [T] in the world's axes, or the currents [A] of `coils`. The field
    stays in the world if the robot becomes a part of an assembly.

    Args:
        magnetization: [A/m], in the section's frame: a vector, or `function(s)`.
        dipoles: Pairs of a place and a moment [A·m²] in the frame there.
        coils: `function(point)` that gives the field per ampere [T/A], (3, coils), with a column
            for each coil. A list of functions, one for each coil, will do too.
        parts: Those of an assembly that have the `magnetization`; by default all backbones.
        lower_bounds, upper_bounds: Of the inputs. By default there are none.
    """

    parts: tuple[str, ...] | None = eqx.field(static=True)
    _is_idle: bool = eqx.field(static=True, repr=False)

    _params_class: ClassVar[type] = MagneticActuatorParams

    def __init__(
        self,
        magnetization: Any = None,
        *,
        dipoles: Sequence[tuple[Any, ArrayLike]] = (),
        coils: Callable | Sequence[Callable] | None = None,
        parts: str | Sequence[str] | None = None,
        lower_bounds: ArrayLike = -np.inf,
        upper_bounds: ArrayLike = np.inf,
    ) -> None:
        count = jax.eval_shape(_per_input, _as_coils(coils), np.ones(3)).shape[1]
        lower = checks.broadcast("lower_bounds", lower_bounds, count)
        upper = checks.broadcast("upper_bounds", upper_bounds, count)
        self.params = MagneticActuatorParams(magnetization, dipoles, coils, lower, upper)  # type: ignore[arg-type]
        self.parts, self._law, self._is_idle = checks.as_names("parts", parts), None, False

    @property
    def transmission(self) -> "_MagneticTransmission":
        magnets = None if self._is_idle else self._magnets()
        return _MagneticTransmission(magnets, self.params.coils, self.params.lower_bounds.shape[-1])

    @property
    def metadata(self) -> ActuatorMetadata:
        labels, units = ["field_x", "field_y", "field_z"], "T"
        if self.params.coils is not None:
            labels, units = [f"coil_current_{i}" for i in range(self.num_channels)], "A"
        bounds = dict(lower_bounds=self.params.lower_bounds, upper_bounds=self.params.upper_bounds)
        return ActuatorMetadata(labels=labels, units=units, **bounds)

    def with_effort_model(self, model: EffortModel) -> Self:
        """The same actuator with this law for its amplifiers, such as a lag or a saturation."""
        checks.check_type("model", model, EffortModel)
        if model.requires_coordinate or model.requires_velocity:
            raise ValueError(
                "The `model` of a MagneticActuator may read only its input: set its "
                "`requires_coordinate` and `requires_velocity` to False."
            )
        return super().with_effort_model(model)

    def validate_structure_for_robot(self, robot: Host) -> None:
        check_host(self, robot, has_body(robot), "a robot with a body")
        self._magnets().check_for(robot)

    @property
    def _acts_from_outside(self) -> bool:
        return not self._is_idle

    def _without_outside_force(self) -> Self:
        return copy_with(self, _is_idle=True)

    def _on_part(self, name: str) -> Self:
        def site(place: Any) -> Site:
            if not isinstance(place, Site):
                return Site(name, place)
            return copy_with(place, part=f"{name}/{place.part}".removesuffix("/world"))

        dipoles = tuple((site(place), moment) for place, moment in self.params.dipoles)
        parts = (name,) if self.parts is None else tuple(f"{name}/{x}" for x in self.parts)
        return copy_with(self, params=copy_with(self.params, dipoles=dipoles), parts=parts)

    def _outside_force(self, robot: Host, efforts: Callable[[Instant], Channels]) -> MagneticForce:
        field = jax.tree_util.Partial(_field, self.params.coils, efforts)
        return self._magnets().in_field(robot, field)

    def _magnets(self) -> Magnets:
        return Magnets(self.params.magnetization, self.params.dipoles, self.parts)


@final
class _MagneticTransmission(Transmission):
    """y is Σ m · B under a unit of each input. Without `magnets` it does nothing."""

    magnets: Magnets | None
    coils: Any
    num_channels: int = eqx.field(static=True)

    _is_stiff: ClassVar[bool] = False

    def coordinates(self, robot: Host, q: Coordinates) -> Channels:
        if self.magnets is None:
            return jnp.zeros(self.num_channels)
        force, swept = self._driven_directly(robot), body_of(robot).sweep(q)
        return map_over(lambda u: force.coenergy(swept, _under(u)), jnp.eye(self.num_channels))

    def moment_matrix(self, robot: Host, q: Coordinates) -> MomentMatrix:
        return map_over(lambda u: self._force(robot, q, u), jnp.eye(self.num_channels)).T

    def _force(self, robot: Host, q: Coordinates, effort: Channels) -> Coordinates:
        if self.magnets is None:
            return jnp.zeros_like(q)
        swept = body_of(robot).sweep(q)
        force, wrenches, *_ = self._driven_directly(robot).apply(swept, _under(effort))
        assert force is not None and wrenches is not None
        return force + transmit(swept, wrenches)

    def _driven_directly(self, robot: Host) -> MagneticForce:
        assert self.magnets is not None
        field = jax.tree_util.Partial(_field, self.coils, jax.tree_util.Partial(_input))
        return self.magnets.in_field(robot, field)


def _under(u: Channels) -> Instant:
    return Instant(jnp.zeros(()), u, u[:0])


def _input(now: Instant) -> Channels:
    return now.u


def _field(
    coils: Any, efforts: Callable[[Instant], Channels], point: Vector, now: Instant
) -> Vector:
    return _per_input(coils, point) @ efforts(now)


def _as_coils(given: Any) -> Any:
    if given is None:
        return None
    for coil in given if isinstance(given, Sequence) else (given,):
        checks.check_callable("coils", coil)
    several = isinstance(given, Sequence)
    return tuple(map(checks.as_pytree, given)) if several else checks.as_pytree(given)


def _per_input(coils: Any, point: Vector) -> Float[Array, "3 channel"]:
    if coils is None:
        return jnp.eye(3)
    if isinstance(coils, tuple):
        return jnp.stack([checks.field_at("coils", coil, point) for coil in coils], axis=1)
    fields = checks.as_float("coils(point)", coils(point))
    fields = fields[:, None] if fields.ndim == 1 else fields
    checks.check_shape("coils(point)", fields, (3, "coils"), "a column for each coil")
    return fields
