"""Effort laws beyond the direct one: limits, lags, states of their own, and chains of laws."""

import abc
from typing import Any, ClassVar, Self, final

import jax.numpy as jnp
from jaxtyping import Array, Float

from soromox._base.checks import as_count, as_float, broadcast, check_positive, check_type
from soromox._base.params import copy_with
from soromox.actuation._host import Channels, States, as_result
from soromox.actuation._metadata import check_bounds
from soromox.actuation.core import Actuator, EffortModel

__all__ = ["EffortChain", "FirstOrderLag", "Saturation", "StatefulEffortModel"]

PerChannel = Float[Array, "*channel"]


class StatefulEffortModel(EffortModel):
    """A law with first-order states, which follow [q, q̇] in its robot's y."""

    def num_states(self, num_channels: int) -> int:
        """The length of the state vector; by default, one state per channel."""
        return num_channels

    @abc.abstractmethod
    def dynamics(
        self,
        control: Channels,
        coordinate: Channels | None,
        velocity: Channels | None,
        state: States,
    ) -> tuple[Channels, States]:
        """The effort, and the rate of the state."""

    @abc.abstractmethod
    def steady_state(self, control: Channels, coordinate: Channels | None) -> States:
        """The state at which the law settles while the robot is at rest. Statics uses it."""

    def effort(
        self, control: Channels, coordinate: Channels | None, velocity: Channels | None
    ) -> Channels:
        """The effort in the steady state."""
        control = as_float("control", control)
        return self._effort_and_rate(
            control, coordinate, velocity, self._steady_state(control, coordinate)
        )[0]

    def _num_states(self, channels: int) -> int:
        return as_count(f"{type(self).__name__}.num_states(...)", self.num_states(channels))

    def _effort_and_rate(
        self, u: Channels, y: Any, yd: Any, state: States
    ) -> tuple[Channels, States]:
        result = self.dynamics(u, *self._requested_feedback(y, yd), state)
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise TypeError(
                f"`{type(self).__name__}.dynamics` must return a pair, the effort and the rate of "
                f"the state; got {type(result).__name__}."
            )
        effort = as_result(self, "dynamics", result[0], u.shape, "for the effort")
        return effort, as_result(self, "dynamics", result[1], state.shape, "for the state's rate")

    def _steady_state(self, u: Channels, y: Any) -> States:
        state = self.steady_state(u, self._requested_feedback(y, None)[0])
        return as_result(self, "steady_state", state, (self._num_states(len(u)),))


@final
class Saturation(EffortModel):
    """Clips its input. A bound that is left out is that of the actuator's channel."""

    requires_coordinate: ClassVar[bool] = False
    requires_velocity: ClassVar[bool] = False

    lower_bounds: PerChannel | None
    upper_bounds: PerChannel | None

    def __init__(self, lower_bounds: Any = None, upper_bounds: Any = None) -> None:
        self.lower_bounds = None if lower_bounds is None else as_float("lower_bounds", lower_bounds)
        self.upper_bounds = None if upper_bounds is None else as_float("upper_bounds", upper_bounds)

    def effort(
        self, control: Channels, coordinate: Channels | None, velocity: Channels | None
    ) -> Channels:
        u, lower, upper = as_float("control", control), self.lower_bounds, self.upper_bounds
        if lower is None or upper is None:
            raise ValueError(
                "A Saturation knows the channel's bounds only as an actuator's law, alone or in an "
                "EffortChain. Anywhere else, give it both `lower_bounds` and `upper_bounds`."
            )
        # Unlike `clip`, this has the full slope on a bound, where an optimiser often starts.
        return jnp.where(u < lower, lower, jnp.where(u > upper, upper, u))

    def _bound_to(self, actuator: Actuator) -> Self:
        bounds = {}
        for name in ("lower_bounds", "upper_bounds"):
            own = getattr(self, name)
            value = getattr(actuator.metadata, name) if own is None else own
            bounds[name] = broadcast(name, value, actuator.num_channels)
        check_bounds(*bounds.values())
        return copy_with(self, **bounds)


@final
class FirstOrderLag(StatefulEffortModel):
    """A valve or motor that follows its input: `time_constant` [s] · ė = u − e. Its state is e."""

    requires_coordinate: ClassVar[bool] = False
    requires_velocity: ClassVar[bool] = False

    time_constant: PerChannel

    def __init__(self, time_constant: Any) -> None:
        self.time_constant = as_float("time_constant", time_constant)
        check_positive("time_constant", self.time_constant)

    def dynamics(
        self,
        control: Channels,
        coordinate: Channels | None,
        velocity: Channels | None,
        state: States,
    ) -> tuple[Channels, States]:
        return state, (control - state) / self.time_constant

    def steady_state(self, control: Channels, coordinate: Channels | None) -> States:
        return control

    def _bound_to(self, actuator: Actuator) -> Self:
        time_constant = broadcast("time_constant", self.time_constant, actuator.num_channels)
        check_positive("time_constant", time_constant)
        return copy_with(self, time_constant=time_constant)


@final
class EffortChain(EffortModel):
    """Laws in series: the output of each is the control of the next. States keep this order."""

    models: tuple[EffortModel, ...]

    def __init__(self, *models: EffortModel) -> None:
        for index, model in enumerate(models):
            check_type(f"models[{index}]", model, EffortModel)
        self.models = tuple(
            part
            for model in models
            for part in (model.models if isinstance(model, EffortChain) else (model,))
        )

    @property
    def requires_coordinate(self) -> bool:  # type: ignore[override]
        return any(model.requires_coordinate for model in self.models)

    @property
    def requires_velocity(self) -> bool:  # type: ignore[override]
        return any(model.requires_velocity for model in self.models)

    def effort(
        self, control: Channels, coordinate: Channels | None, velocity: Channels | None
    ) -> Channels:
        """The effort, with every state at its steady value."""
        control = as_float("control", control)
        return self._effort_and_rate(
            control, coordinate, velocity, self._steady_state(control, coordinate)
        )[0]

    def _bound_to(self, actuator: Actuator) -> Self:
        return copy_with(self, models=tuple(model._bound_to(actuator) for model in self.models))

    def _num_states(self, channels: int) -> int:
        return sum(model._num_states(channels) for model in self.models)

    def _effort_and_rate(
        self, u: Channels, y: Any, yd: Any, state: States
    ) -> tuple[Channels, States]:
        rates = [state[:0]]
        for model in self.models:
            own, state = jnp.split(state, [model._num_states(len(u))])
            u, rate = model._effort_and_rate(u, y, yd, own)
            rates.append(rate)
        return u, jnp.concatenate(rates)

    def _steady_state(self, u: Channels, y: Any) -> States:
        states = [u[:0]]
        for model in self.models:
            states.append(model._steady_state(u, y))
            u, _ = model._effort_and_rate(u, y, jnp.zeros_like(u), states[-1])
        return jnp.concatenate(states)
