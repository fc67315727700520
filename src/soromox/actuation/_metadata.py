"""The description of an actuator's channels."""

from collections.abc import Iterable
from typing import Any, Literal, get_args

import equinox as eqx
import numpy as np

from soromox._base.checks import as_shaped, check_entries, is_traced
from soromox.actuation._host import Channels

__all__: list[str] = []

ActuatorKind = Literal["identity", "tendon", "push_rod", "muscle", "pneumatic", "generic"]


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
        self.labels = as_strings("labels", labels)
        count = len(self.labels)
        self.units = as_strings("units", (units,) * count if isinstance(units, str) else units)
        if len(self.units) != count:
            raise ValueError(
                f"`units` must be one string, or {count} of them, one per label; "
                f"got {len(self.units)}."
            )
        check_kind(kind, ActuatorKind)
        self.kind = kind
        lower = np.full(count, -np.inf) if lower_bounds is None else lower_bounds
        upper = np.full(count, np.inf) if upper_bounds is None else upper_bounds
        self.lower_bounds = as_shaped("lower_bounds", lower, (count,), "one entry per label")
        self.upper_bounds = as_shaped("upper_bounds", upper, (count,), "one entry per label")
        check_bounds(self.lower_bounds, self.upper_bounds)


def as_strings(name: str, value: Any) -> tuple[str, ...]:
    lone = isinstance(value, str) or not isinstance(value, Iterable)
    strings = (value,) if lone else tuple(value)
    if not all(isinstance(string, str) for string in strings):
        raise TypeError(f"`{name}` must be strings, one per channel; got {value!r}.")
    return tuple(map(str, strings))


def check_kind(kind: str, kinds: Any) -> None:
    if kind not in get_args(kinds):
        raise ValueError(f"`kind` must be one of {get_args(kinds)}; got {kind!r}.")


def check_bounds(lower: Channels, upper: Channels) -> None:
    for name, bounds in (("lower_bounds", lower), ("upper_bounds", upper)):
        if not is_traced(bounds):
            check_entries(name, bounds, ~np.isnan(bounds), "a number or infinite, not NaN")
    if not is_traced(lower, upper):
        check_entries("lower_bounds", lower, np.less_equal(lower, upper), "at most `upper_bounds`")
