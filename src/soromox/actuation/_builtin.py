"""What the built-in components have in common: self-checking params, updates and metadata."""

from collections.abc import Iterable
from typing import Any, ClassVar, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from soromox._base.checks import broadcast, check_nonnegative, check_shape, check_type
from soromox._base.params import BaseSystemParams, copy_with
from soromox.actuation._actuator import AnyLawActuator
from soromox.actuation._host import PER_CHANNEL, Channels
from soromox.actuation._metadata import ActuatorKind, ActuatorMetadata, as_strings, check_bounds
from soromox.actuation.core import Actuator, EffortModel

__all__: list[str] = []


class ComponentParams(BaseSystemParams):
    """Params that check themselves on construction."""

    _validates_on_construction: ClassVar[bool] = True

    def _replaced_by(self, other: Any) -> Any:
        """The params to keep when `other` replaces these; `ValueError` if the topology differs."""
        raise NotImplementedError


class ActuatorParams(ComponentParams):
    """A transmission's params, and the bounds of each channel's control."""

    _transmission_class: ClassVar[type]

    transmission: Any
    lower_bounds: Channels
    upper_bounds: Channels

    def validate_structure(self) -> None:
        check_type("transmission", self.transmission, self._transmission_class)
        self.transmission.validate_structure()
        check_channels(self, self.transmission.num_channels, "lower_bounds", "upper_bounds")

    def validate_values(self) -> None:
        self.transmission.validate()
        check_bounds(self.lower_bounds, self.upper_bounds)

    def _replaced_by(self, other: Any) -> Any:
        return copy_with(other, transmission=self.transmission._replaced_by(other.transmission))

    @classmethod
    def _with_bounds(cls, transmission: Any, lower: Any = 0.0, upper: Any = None) -> Self:
        """From per-channel bounds, of which `None` is infinite."""
        count = transmission.num_channels
        return cls(
            transmission,
            broadcast("lower_bounds", -np.inf if lower is None else lower, count),
            broadcast("upper_bounds", np.inf if upper is None else upper, count),
        )


class Parameterized(eqx.Module):
    """An object whose only numbers are its `params`, so that an update swaps that one field."""

    _params_class: ClassVar[type]
    _wrong_class_error: ClassVar[type[Exception]] = TypeError

    params: Any

    def with_params(self, params: Any) -> Self:
        """The same object with other numbers. The topology cannot change."""
        if not isinstance(params, self._params_class):
            raise self._wrong_class_error(
                f"`params` must be of type {self._params_class.__name__}; got "
                f"{type(params).__name__}. To change the class, reconstruct the component."
            )
        return copy_with(self, params=self.params._replaced_by(self._checked(params)))

    def update_params(self, **updates: Any) -> Self:
        """The same object with some fields of its params replaced."""
        return self.with_params(self.params.replace(**updates))

    def _checked(self, params: Any) -> Any:
        # Params rebuilt by JAX, say after a step of an optimiser, have not been checked yet.
        check_type("params", params, self._params_class)
        params.validate_for_update()
        return params


class BuiltinActuator(Parameterized, AnyLawActuator):
    """An actuator that derives its transmission and metadata from `params`, so none goes stale."""

    name: str = eqx.field(static=True)
    _labels: tuple[str, ...] = eqx.field(static=True)
    _units: tuple[str, ...] = eqx.field(static=True)
    _actuator_kind: ActuatorKind = eqx.field(static=True)

    def __init__(
        self,
        params: Any,
        *,
        labels: Iterable[str] | None,
        prefix: str,
        units: str | Iterable[str],
        name: str,
        kind: ActuatorKind,
    ) -> None:
        self.params = self._checked(params)
        count = params.transmission.num_channels
        default = (f"{prefix}_{index}" for index in range(count))
        self._labels = as_strings("labels", default if labels is None else labels)
        if len(self._labels) != count:
            raise ValueError(
                f"`labels` must have {count} entries, one per channel; got {len(self._labels)}."
            )
        self._units = ActuatorMetadata(labels=self._labels, units=units, kind=kind).units
        check_type("name", name, str)
        self.name, self._actuator_kind, self._law = name, kind, None

    @property
    def metadata(self) -> ActuatorMetadata:
        return ActuatorMetadata(
            labels=self._labels,
            units=self._units,
            kind=self._actuator_kind,
            lower_bounds=self.params.lower_bounds,
            upper_bounds=self.params.upper_bounds,
        )


def chosen_law(actuator: object) -> EffortModel | None:
    """The law that `with_effort_model` gave a built-in actuator, if it gave it any."""
    return actuator._law if isinstance(actuator, AnyLawActuator) else None


def input_units(actuator: object) -> tuple[str, ...] | None:
    """The unit of each channel, if that can be told without reading any array."""
    return actuator._units if isinstance(actuator, BuiltinActuator) else None


def bound_law(actuator: Actuator) -> EffortModel:
    """Its effort model, with what that takes from it, such as the limits of a `Saturation`."""
    return actuator.effort_model._bound_to(actuator)


def check_law(actuator: Actuator) -> None:
    """Refuse an effort model that does not fit its actuator."""
    bound_law(actuator)


def check_channels(params: Any, count: int, *fields: str) -> None:
    """Require one entry per channel in each of these fields."""
    for name in fields:
        check_shape(name, getattr(params, name), (count,), PER_CHANNEL)


def check_impedance(params: Any) -> None:
    """Require springs and dampers that store and lose energy, and never make any."""
    check_nonnegative("stiffness", params.stiffness)
    check_nonnegative("damping", params.damping)


def check_unchanged(what: str, old: Any, new: Any) -> None:
    """Refuse an update that changes part of a component's topology."""
    if old != new:
        old, new = (getattr(value, "__name__", value) for value in (old, new))
        raise ValueError(
            f"An update cannot change {what} from {old} to {new}: reconstruct the component "
            "instead, and the robot has to be constructed anew."
        )


def norm_and_inverse(v: Float[Array, "*batch 3"]) -> tuple[Array, Array]:
    """‖v‖ and 1/‖v‖. Where v vanishes both are zero, and so are their derivatives."""
    square = jnp.sum(v * v, axis=-1)
    nonzero = square > jnp.finfo(square.dtype).eps ** 2
    inverse = jnp.where(nonzero, 1 / jnp.sqrt(jnp.where(nonzero, square, 1.0)), 0.0)
    return square * inverse, inverse
