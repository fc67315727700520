"""The effort law of a tendon that a motor winds."""

from typing import Any, ClassVar, Self, final

import jax.numpy as jnp

from soromox.actuation._host import Channels
from soromox.actuation.core import Actuator, DirectEffort, EffortModel
from soromox.actuation.effort import EffortChain

__all__: list[str] = []


@final
class TendonSpring(EffortModel):
    """The tension, from the length taken in and the path's shortening since q = 0."""

    requires_velocity: ClassVar[bool] = False

    stiffness: Channels
    pretension: Channels | None = None

    def effort(self, control: Channels, coordinate: Any, velocity: Channels | None) -> Channels:
        tension = self.stiffness * (control - coordinate)
        tension += 0.0 if self.pretension is None else self.pretension
        # A tendon that is just taut has its full stiffness, so that solvers can start there.
        return jnp.where(tension < 0, 0.0, tension)

    def _bound_to(self, actuator: Actuator) -> Self:
        if getattr(actuator.params, "stiffness", None) is None:
            raise ValueError(
                f"The `effort_model` of position tendons does not fit a {type(actuator).__name__} "
                "of another kind. Build one with `ThreadlikeActuator.position_tendons`."
            )
        return self


def through_spring(
    motor: EffortModel | None, stiffness: Channels, pretension: Channels | None = None
) -> EffortModel:
    """The motor's law, if it has one, and then the tendon's own elasticity."""
    spring = TendonSpring(stiffness, pretension)
    return spring if motor is None else EffortChain(motor, spring)


def before_spring(model: EffortModel) -> EffortModel:
    """Undoes `through_spring`, so that an actuator can be given its own `effort_model` back."""
    if isinstance(model, EffortChain):
        motor = [part for part in model.models if not isinstance(part, TendonSpring)]
        return motor[0] if len(motor) == 1 else EffortChain(*motor)
    return DirectEffort() if isinstance(model, TendonSpring) else model
