"""A robot that is simulated against the clock, driven by sliders and by the mouse."""

import contextlib
import queue
from typing import Any

import numpy as np
from jaxtyping import Float

from soromox.rendering._stage import Stage
from soromox.rendering.viser._activities import Activity
from soromox.rendering.viser._cameras import Cameras
from soromox.rendering.viser._dragging import Grip, Spring, slack_spring, tip_of
from soromox.rendering.viser._live_controls import LiveControls, Settings
from soromox.rendering.viser._page import Page
from soromox.rendering.viser._reaching import inputs_that_reach
from soromox.rendering.viser._scene import Nodes
from soromox.rendering.viser._start import spring_stiffness
from soromox.rendering.viser._tick import LONGEST_TICK, Ramp, simulate
from soromox.systems import SystemState
from soromox.systems.interface import appearance_of

__all__ = ["LiveSimulation"]

_SAFE_REACH = 0.9  # of the furthest point in view. The tip is taken to be seen within that.
_LEAST_ZOOM = 1.3  # by which the cameras back off at a time, so that they seldom move


class LiveSimulation(Activity):
    """Simulates a robot against the clock, with its sliders' inputs. `state` is the latest."""

    def __init__(
        self,
        stage: Stage,
        nodes: Nodes,
        page: Page,
        state: SystemState,
        ranges: Float[np.ndarray, "m 2"],
        dt: float,
        kept: Settings | None,
        cameras: Cameras,
    ) -> None:
        super().__init__(dt)
        self._stage, self._nodes, self._page = stage, nodes, page
        self._cameras = cameras
        self._initial = self.state = state
        self._ramp = Ramp.at_rest(state.u)
        self._robot = robot = stage.body.robot
        self._can_grow = appearance_of(robot).sliding is not None
        self._requests: queue.SimpleQueue[str] = queue.SimpleQueue()  # for the simulating thread
        self._spring_stiffness = spring_stiffness(robot, state, stage.surroundings.loads)

        actions = dict(Pause=self.pause, Resume=self.resume, Step=self.step, Reset=self.reset)
        gui, u = nodes.server.gui, np.asarray(state.u)
        self._controls = LiveControls(gui, robot, u, ranges, actions, kept or Settings({}))
        stage.color_by(self._controls.ranges.T)
        self._grip = Grip(nodes, stage)
        self._last_target: np.ndarray | None = None  # the last target that inputs were found for
        self._draw()

    @property
    def is_paused(self) -> bool:
        return self._controls.is_paused

    def pause(self) -> None:
        """Hold the time still, until `resume()`."""
        self._controls.is_paused = True

    def resume(self) -> None:
        self._controls.is_paused = False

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
    def _tip(self) -> Float[np.ndarray, " world"]:
        return np.asarray(tip_of(self._robot, self._q))

    def _tick(self, elapsed: float) -> None:
        self._follow_target()
        while not self._requests.empty():
            if self._requests.get() == "step":
                self._advance(self._dt)
            else:
                self.state, self._ramp = self._initial, Ramp.at_rest(self._initial.u)
                self._controls.move_sliders(np.asarray(self._initial.u))
                self._draw()
        if not self.is_paused:
            self._advance(min(elapsed, max(self._dt, LONGEST_TICK)))
        else:  # The thread still follows the mouse.
            self._grip.show(self._tip)

    def _finish(self) -> None:
        self._grip.remove()

    def _follow_target(self) -> None:
        """Move the sliders to where the tip comes nearest to the mouse."""
        target = self._grip.latest_target()
        if not self._controls.sets_targets or target is None or target is self._last_target:
            return
        is_first, self._last_target = self._last_target is None, target
        controls, loads = self._controls, self._stage.surroundings.loads
        inputs = controls.u, np.asarray(self._initial.u), controls.ranges
        with self._page.compiling("the statics") if is_first else contextlib.nullcontext():
            controls.move_sliders(inputs_that_reach(self._robot, loads, target, self._q, *inputs))

    def _advance(self, duration: float) -> None:
        target, spring = self._grip.target, slack_spring(self._robot)
        if target is not None and not self._controls.sets_targets:
            spring = Spring(target, self._spring_stiffness)
        ramp = self._ramp._replace(goal=self._controls.u)
        loads = *self._stage.surroundings.loads, spring
        y = np.asarray(simulate(self._robot, self.state.t, self.state.y, ramp, duration, loads))
        self._ramp = ramp.after(duration)  # also after a failure, which lower inputs may cure
        if np.isfinite(y).all():
            self.state = SystemState(self.state.t + duration, y, self._ramp.u)
            self._draw()
        else:
            self._controls.clock.value = "failed: lower the inputs, or reset"

    def _draw(self) -> None:
        t, u = float(self.state.t), np.asarray(self.state.u)
        self._controls.clock.value = f"{t:.2f}"
        shapes, tip = self._stage.robots(t, self._q[None], u[None]), self._tip
        with self._nodes.server.atomic():
            self._nodes.show(shapes)
            self._grip.show(tip)
        if self._can_grow:
            self._keep_in_view(tip)

    def _keep_in_view(self, tip: Float[np.ndarray, "3"]) -> None:
        """Rods that are fed can grow to many times the size for which the cameras were placed."""
        port = np.asarray(self._robot.base_transform)[:3, 3] + self._stage.offsets[0]
        in_view = self._nodes.above_grid - port
        room = _SAFE_REACH * np.linalg.norm(in_view, axis=1).max()
        factor = np.linalg.norm(tip + self._stage.offsets[0] - port) / room
        if factor > 1:
            factor = max(factor, _LEAST_ZOOM)
            self._cameras.back_off(port, factor)
            self._page.label_grid(self._nodes.lay_grid(port + factor * in_view))
