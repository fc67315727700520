"""A robot that is simulated against the clock, driven by sliders and by the mouse."""

import queue
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from soromox._printing import with_unit
from soromox.analysis import static_equilibrium
from soromox.environment._loads import as_loads
from soromox.mechanics._host import body_of
from soromox.native._fuse import filtered_jit
from soromox.rendering._drawable import Drawable
from soromox.rendering._stage import Stage
from soromox.rendering._viser._activities import Activity
from soromox.rendering._viser._controls import add_slider
from soromox.rendering._viser._dragging import Grip, Spring, inputs_that_reach, tip_of
from soromox.rendering._viser._scene import Nodes
from soromox.systems import SoftRobot, SystemState
from soromox.systems._readouts import channel_names, total_mass

__all__ = ["LiveSimulation", "preview", "resting_state"]

_LONGEST_TICK = 0.1  # [s]; a simulation that falls further behind the clock slows down instead
_MOST_STEPS = 5000  # in one tick, after which it has failed
_SPRING_OVER_ROBOT = 20.0  # how much stiffer the mouse pulls than is needed to move the tip
_FURTHEST_IN_VIEW = 2.5  # sizes of the robot; a tip that stays attached moves by at most 2
_PULL, _REACH = "pulls on it", "sets a target for the inputs"


class LiveSimulation(Activity):
    """Simulates a robot against the clock, with its sliders' inputs. `state` is the latest."""

    def __init__(
        self, stage: Stage, nodes: Nodes, state: SystemState, ranges: np.ndarray, dt: float
    ) -> None:
        super().__init__(dt)
        self._stage, self._nodes, self._initial, self.state = stage, nodes, state, state
        self._robot = robot = stage.body.robot
        self._is_paused = False
        self._requests: queue.SimpleQueue[str] = queue.SimpleQueue()  # for the simulating thread
        self._spring_stiffness = _spring_stiffness(robot, state, stage.surroundings.loads)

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
            self._advance(min(elapsed, max(self._dt, _LONGEST_TICK)))
        self._grip.show(np.asarray(tip_of(self._robot, self._q)))

    def _finish(self) -> None:
        self._grip.remove()

    def _follow_target(self) -> None:
        """Move the sliders to where the tip comes nearest to the mouse."""
        target = self._grip.latest_target()
        if self._drag_mode.value != _REACH or target is None or target is self._last_target:
            return
        if self._last_target is None:
            self._clock.value = "compiling inverse statics"
        self._last_target, loads = target, self._stage.surroundings.loads
        u = inputs_that_reach(self._robot, target, self._q, self._u, loads)
        if np.isfinite(u).all():
            self._set_sliders(u)
        self._clock.value = f"{self.state.t:.2f}"

    def _advance(self, duration: float) -> None:
        target, spring = self._grip.target, _slack_spring(self._robot)
        if target is not None and self._drag_mode.value == _PULL:
            spring = Spring(target, self._spring_stiffness)
        u, loads = self._u, (*self._stage.surroundings.loads, spring)
        y = np.asarray(_simulate(self._robot, self.state, u, duration, loads))
        if np.isfinite(y).all():
            self.state = SystemState(self.state.t + duration, y, u)
            self._draw()
        else:
            self._clock.value = "failed: lower the inputs, or reset"

    def _draw(self) -> None:
        t, u = float(self.state.t), np.asarray(self.state.u)
        self._clock.value = f"{t:.2f}"
        self._nodes.show(self._stage.robots(t, self._q[None], u[None]))


def _slack_spring(robot: SoftRobot) -> Spring:
    """It stands in for the mouse's spring, so that the first pull has nothing to compile."""
    return Spring(np.zeros(2 if robot.is_planar else 3), 0.0)


def resting_state(robot: SoftRobot, loads: Any) -> SystemState:
    """A robot that needs an input to rest starts in its equilibrium under that input."""
    state, u = robot.rest_state(), np.asarray(robot.rest_input())
    if not u.any():
        return state
    rest = static_equilibrium(robot, u, loads=loads or (), throw=False)
    y = robot.pack_state(rest.q, np.zeros(robot.num_dofs))
    return SystemState(state.t, y if np.isfinite(y).all() else state.y, u)


def _spring_stiffness(robot: SoftRobot, state: SystemState, loads: tuple) -> float:
    """[N/m], at which the tip follows the mouse closely.

    It tries ever stiffer springs until one moves the tip. Unlike a formula in the stiffness matrix,
    that also works for robots that loops, servos or contact hold.
    """
    size, n = float(body_of(robot).size) or 1.0, robot.num_dofs

    def tip_after(spring: Spring) -> np.ndarray:
        y: Any = np.asarray(_simulate(robot, state, state.u, _LONGEST_TICK, (*loads, spring)))
        return np.asarray(tip_of(robot, y[:n]))

    free = tip_after(_slack_spring(robot))
    pull = 0.02 * size * np.array([0.6, 0.64, 0.48])[: len(free)]  # along no axis of the robot
    softest = float(total_mass(robot)) / _LONGEST_TICK**2
    for stiffness in (softest * 3.0 ** np.arange(-4, 12)).tolist():
        moved = np.linalg.norm(tip_after(Spring(free + pull, stiffness)) - free)
        if moved > 0.3 * np.linalg.norm(pull):
            return _SPRING_OVER_ROBOT * stiffness
    return softest  # Nothing moves the tip.


@filtered_jit
def _simulate(robot: SoftRobot, state: SystemState, u: Any, duration: Any, loads: tuple) -> Array:
    """The input moves steadily from the state's to u. A jump in each tick would shake a servo."""
    ramp = lambda t: state.u + (u - state.u) * (t - state.t) / duration
    end = jnp.reshape(state.t + duration, 1)
    options = dict(save_ts=end, max_steps=_MOST_STEPS, loads=loads, throw=False)
    return robot.rollout_to(state, ramp, **options).y[0]  # type: ignore[arg-type]


def preview(body: Drawable, state: SystemState, loads: Any) -> Float[np.ndarray, "time n"]:
    """Shapes of the first second, for the camera to hold. This also compiles the simulation.

    They end once a part falls or flies away, since a view that held it would show next to nothing.
    """
    robot, states = body.robot, [np.asarray(state.y)]
    loads = *as_loads(loads, robot), _slack_spring(robot)
    first_points = body.backbone(states[0][: robot.num_dofs])
    for k in range(10):
        now = SystemState(state.t + k * _LONGEST_TICK, states[-1], state.u)
        y = np.asarray(_simulate(robot, now, state.u, _LONGEST_TICK, loads))
        if not np.isfinite(y).all():
            break
        moves = body.backbone(y[: robot.num_dofs]) - first_points
        if np.abs(moves).max() > _FURTHEST_IN_VIEW * body.size:
            break
        states.append(y)
    return np.array(states)[:, : robot.num_dofs]
