"""The panel of a live simulation, and what a user has set in it."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Float

from soromox._base.printing import with_unit
from soromox.rendering.viser._controls import add_slider
from soromox.systems import SoftRobot
from soromox.systems.interface import as_bounds, channel_names

__all__ = ["LiveControls", "Settings"]

Channel = tuple[str, int]  # a slider's label, and how many before it have the same

_PULL, _REACH = "pulls on it", "sets a target for the inputs"


class Settings(NamedTuple):
    """What one simulation hands to the next."""

    moved: Mapping[Channel, float]  # The other inputs follow the robot, as its resting input does.
    is_paused: bool = False
    sets_targets: bool = False


class LiveControls:
    """Buttons, a clock, a menu, and a slider for each input. `actions` are the buttons' by name.

    Attributes:
        ranges: The sliders' ends. They hold the inputs that were `kept`, if the actuators allow.
    """

    def __init__(
        self,
        gui: Any,
        robot: SoftRobot,
        first_u: Float[np.ndarray, " m"],
        ranges: Float[np.ndarray, "m 2"],
        actions: Mapping[str, Callable[[], None]],
        kept: Settings,
    ) -> None:
        self._channels, self._first_u = _channels_of(robot), first_u
        lower, upper = as_bounds("bounds", None, robot)
        u = np.array([kept.moved.get(*pair) for pair in zip(self._channels, first_u, strict=True)])
        u = np.clip(u, np.minimum(lower, ranges[:, 0]), np.maximum(upper, ranges[:, 1]))
        self.ranges = np.column_stack([np.minimum(ranges[:, 0], u), np.maximum(ranges[:, 1], u)])

        async def press(event: Any) -> None:
            """Viser gives a coroutine the clicks in their order, and a function in any order."""
            actions[event.target.value]()

        self._buttons = gui.add_button_group("Simulation", ("Pause", "Step", "Reset"))
        self._buttons.on_click(press)
        self.is_paused = kept.is_paused
        self.clock = gui.add_text("Time [s]", "", disabled=True)
        modes = (_PULL, _REACH) if robot.num_actuators else (_PULL,)
        self._drag_mode = gui.add_dropdown("Dragging the tip", modes)
        self._drag_mode.value = modes[-1] if kept.sets_targets else _PULL
        self.sliders = [
            add_slider(gui, label, low, high, value)
            for (label, _), (low, high), value in zip(
                self._channels, self.ranges.tolist(), u.tolist(), strict=True
            )
        ]

    @property
    def is_paused(self) -> bool:
        return self._buttons.options[0] == "Resume"

    @is_paused.setter
    def is_paused(self, is_paused: bool) -> None:
        self._buttons.options = ("Resume" if is_paused else "Pause", "Step", "Reset")

    @property
    def sets_targets(self) -> bool:
        """Whether dragging the tip does that, instead of pulling on it."""
        return self._drag_mode.value == _REACH

    @property
    def u(self) -> Float[np.ndarray, " m"]:
        return np.array([slider.value for slider in self.sliders], float)

    def move_sliders(self, u: Float[ArrayLike, " m"]) -> None:
        for slider, value in zip(self.sliders, np.asarray(u).tolist(), strict=True):
            slider.value = value

    def settings(self) -> Settings:
        inputs = zip(self._channels, self.u.tolist(), self._first_u, strict=True)
        moved = {channel: u for channel, u, first in inputs if u != first}
        return Settings(moved, self.is_paused, self.sets_targets)


def _channels_of(robot: SoftRobot) -> list[Channel]:
    channels, counts = [], Counter[str]()
    for label in map(with_unit, *channel_names(robot)):
        channels.append((label, counts[label]))
        counts[label] += 1
    return channels
