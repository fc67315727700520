"""A robot that is simulated against the clock, driven by sliders and by the mouse."""

import contextlib
import queue
from typing import Any

import numpy as np

from soromox._printing import with_unit
from soromox.rendering._stage import Stage
from soromox.rendering._viser._activities import Activity
from soromox.rendering._viser._controls import add_slider
from soromox.rendering._viser._dragging import Grip, Spring, inputs_that_reach, slack_spring, tip_of
from soromox.rendering._viser._page import Page
from soromox.rendering._viser._scene import Nodes
from soromox.rendering._viser._start import spring_stiffness
from soromox.rendering._viser._tick import LONGEST_TICK, simulate
from soromox.systems import SystemState
from soromox.systems._readouts import channel_names

__all__ = ["LiveSimulation"]

_PULL, _REACH = "pulls on it", "sets a target for the inputs"


class LiveSimulation(Activity):
    """Simulates a robot against the clock, with its sliders' inputs. `state` is the latest."""

    def __init__(
        self,
        stage: Stage,
        nodes: Nodes,
        page: Page,
        state: SystemState,
        ranges: np.ndarray,
        dt: float,
    ) -> None:
        super().__init__(dt)
        self._stage, self._nodes, self._initial, self.state = stage, nodes, state, state
        self._robot = robot = stage.body.robot
        self._page, self._is_paused = page, False
        self._requests: queue.SimpleQueue[str] = queue.SimpleQueue()  # for the simulating thread
        self._spring_stiffness = spring_stiffness(robot, state, stage.surroundings.loads)

        gui = nodes.server.gui
        self._buttons = gui.add_button_group("Simulation", ("Pause", "Step", "Reset"))
        actions = dict(Pause=self.pause, Resume=self.resume, Step=self.step, Reset=self.reset)
        self._buttons.on_click(lambda event: actions[event.target.value]())
        self._clock = gui.add_text("Time [s]", f"{state.t:.2f}", disabled=True)
        modes = (_PULL, _REACH) if robot.num_actuators else (_PULL,)
        self._drag_mode = gui.add_dropdown("Dragging the tip", modes)
        self._sliders = [
            add_slider(gui, with_unit(label, unit), low, high, u)
            for label, unit, (low, high), u in zip(
                *channel_names(robot), ranges.tolist(), np.asarray(state.u).tolist(), strict=True
            )
        ]
        self._grip = Grip(nodes, stage)
        self._last_target: np.ndarray | None = None  # the last target that inputs were found for
        self._draw()

    @property
    def is_paused(self) -> bool:
        return self._is_paused

    def pause(self) -> None:
        """Hold the time still, until `resume()`."""
        self._is_paused, self._buttons.options = True, ("Resume", "Step", "Reset")

    def resume(self) -> None:
        self._is_paused, self._buttons.options = False, ("Pause", "Step", "Reset")

    def step(self) -> None:
        """Pause, and advance by one `dt`."""
        self.pause()
        self._requests.put("step")

    def reset(self) -> None:
        """Go back to the first state and the first inputs."""
        self._requests.put("reset")

    @property
    def _q(self) -> Any:
        return self.state.y[: self._robot.num_dofs]

    @property
    def _u(self) -> np.ndarray:
        return np.array([slider.value for slider in self._sliders], float)

    def _set_sliders(self, u: Any) -> None:
        for slider, value in zip(self._sliders, np.asarray(u).tolist(), strict=True):
            slider.value = value

    def _tick(self, elapsed: float) -> None:
        self._follow_target()
        while not self._requests.empty():
            if self._requests.get() == "step":
                self._advance(self._dt)
            else:
                self.state = self._initial
                self._set_sliders(self._initial.u)
                self._draw()
        if not self._is_paused:
            self._advance(min(elapsed, max(self._dt, LONGEST_TICK)))
        self._grip.show(np.asarray(tip_of(self._robot, self._q)))

    def _finish(self) -> None:
        self._grip.remove()

    def _follow_target(self) -> None:
        """Move the sliders to where the tip comes nearest to the mouse."""
        target = self._grip.latest_target()
        if self._drag_mode.value != _REACH or target is None or target is self._last_target:
            return
        is_first, self._last_target = self._last_target is None, target
        with self._page.compiling("the statics") if is_first else contextlib.nullcontext():
            loads = self._stage.surroundings.loads
            u = inputs_that_reach(self._robot, target, self._q, self._u, loads)
        if np.isfinite(u).all():
            self._set_sliders(u)

    def _advance(self, duration: float) -> None:
        target, spring = self._grip.target, slack_spring(self._robot)
        if target is not None and self._drag_mode.value == _PULL:
            spring = Spring(target, self._spring_stiffness)
        u, loads = self._u, (*self._stage.surroundings.loads, spring)
        y = np.asarray(simulate(self._robot, self.state, u, duration, loads))
        if np.isfinite(y).all():
            self.state = SystemState(self.state.t + duration, y, u)
            self._draw()
        else:
            self._clock.value = "failed: lower the inputs, or reset"

    def _draw(self) -> None:
        t, u = float(self.state.t), np.asarray(self.state.u)
        self._clock.value = f"{t:.2f}"
        self._nodes.show(self._stage.robots(t, self._q[None], u[None]))
