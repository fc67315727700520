"""The law of an actuator, from its input to its effort."""

import abc
from typing import TYPE_CHECKING, Any, ClassVar, Self

import equinox as eqx

from soromox._base.checks import as_float
from soromox.actuation._host import (
    Channels,
    States,
    as_result,
)

if TYPE_CHECKING:
    from soromox.actuation._actuator import Actuator

__all__ = ["DirectEffort", "EffortModel"]


class EffortModel(eqx.Module):
    """The law from control to effort. What a flag turns off is not computed, and passed as None."""

    requires_coordinate: ClassVar[bool] = True
    requires_velocity: ClassVar[bool] = True

    @abc.abstractmethod
    def effort(
        self, control: Channels, coordinate: Channels | None, velocity: Channels | None
    ) -> Channels:
        """e(u, y, ẏ)."""

    def _bound_to(self, actuator: "Actuator") -> Self:
        """The law with what it takes from its actuator; `ValueError` if the two do not fit."""
        return self

    def _num_states(self, channels: int) -> int:
        return 0

    def _effort_and_rate(
        self, u: Channels, y: Any, yd: Any, state: States
    ) -> tuple[Channels, States]:
        """The effort in this state, and the state's rate."""
        return as_result(
            self, "effort", self.effort(u, *self._requested_feedback(y, yd)), u.shape
        ), state

    def _steady_state(self, u: Channels, y: Any) -> States:
        return u[:0]

    def _requested_feedback(self, y: Any, yd: Any) -> tuple[Channels | None, Channels | None]:
        return y if self.requires_coordinate else None, yd if self.requires_velocity else None


class DirectEffort(EffortModel):
    """The effort is the control."""

    requires_coordinate: ClassVar[bool] = False
    requires_velocity: ClassVar[bool] = False

    def effort(
        self, control: Channels, coordinate: Channels | None, velocity: Channels | None
    ) -> Channels:
        return as_float("control", control)
