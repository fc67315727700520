"""What keeps a Viser scene moving: streamed states, and a robot driven by sliders and the mouse."""

import queue
import threading
import time
import warnings
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from soromox.analysis import static_equilibrium
from soromox.environment._loads import as_loads
from soromox.mechanics._host import body_of
from soromox.native._fuse import filtered_jit
from soromox.rendering._stage import Stage, finite, with_unit
from soromox.rendering._viser_controls import add_slider
from soromox.rendering._viser_dragging import Grip, Spring, inputs_that_reach, tip_of
from soromox.rendering._viser_scene import Nodes
from soromox.systems import PlanarHSA, SoftRobot, SystemState
from soromox.systems._models import actuation_of
from soromox.systems._readouts import channel_names

__all__: list[str] = []

_LONGEST_TICK = 0.1  # [s] a simulation that falls further behind the clock slows down instead
_MOST_STEPS = 5000  # in one tick, after which it has failed
_SPRING_OVER_ROBOT = 30.0  # how much stiffer the mouse's pull is than the tip
_PULL, _REACH = "pulls on it", "sets a target for the inputs"


class Activity:
    """Calls `_tick(elapsed)` in the background, every `dt` seconds, until it is stopped."""

    def __init__(self, dt: float) -> None:
        self._dt, self._stopped = dt, threading.Event()
        self._error: Exception | None = None
        self._thread = threading.Thread(target=self._run, daemon=True)

    @property
    def is_running(self) -> bool:
        return not self._stopped.is_set()

    def stop(self) -> None:
        """Leave the scene as it is. If the background work has failed, raise its error."""
        self._stopped.set()
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join()
        error, self._error = self._error, None
        if error is not None:
            raise error

    def _tick(self, elapsed: float) -> None:
        raise NotImplementedError

    def _finish(self) -> None:
        """Take away what is of no use once it has stopped."""

    def _run(self) -> None:
        last = time.monotonic()
        try:
            while not self._stopped.wait(last + self._dt - time.monotonic()):
                before, last = last, time.monotonic()
                self._tick(last - before)
        except Exception as error:
            self._error = error
            self._stopped.set()
            warnings.warn(f"The viewer has stopped moving: {error!r}", RuntimeWarning, stacklevel=1)
        finally:
            self._finish()


class LiveStream(Activity):
    """Shows the states that it is given, or that it polls."""

    def __init__(self, draw: Callable, callback: Callable | None, dt: float) -> None:
        super().__init__(dt)
        self._draw, self._callback, self._start = draw, callback, time.monotonic()

    def push_state(self, q: ArrayLike) -> None:
        """Show `q`: (n,), or (N, n) for several robots."""
        if not self.is_running:
            raise RuntimeError("This live mode has stopped; call `start_live_mode` again.")
        self._draw(time.monotonic() - self._start, q)

    def _tick(self, elapsed: float) -> None:
        if self._callback is not None:
            t = time.monotonic() - self._start
            self._draw(t, self._callback(t))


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
        self._spring_stiffness = _SPRING_OVER_ROBOT / _tip_compliance(robot, self._q)

        gui = nodes.server.gui
        self._buttons = gui.add_button_group("Simulation", ("Pause", "Step", "Reset"))
        actions = dict(Pause=self.pause, Resume=self.resume, Step=self.step, Reset=self.reset)
        self._buttons.on_click(lambda event: actions[event.target.value]())
        self._clock = gui.add_text("Time [s]", f"{state.t:.2f}", disabled=True)
        modes = (_PULL, _REACH) if robot.num_actuators else (_PULL,)
        self._drag_mode = gui.add_dropdown("Dragging the tip", modes)
        self._sliders = [
            add_slider(gui, with_unit(label, unit), *ends, u)
            for label, unit, ends, u in zip(
                *channel_names(robot), ranges.tolist(), np.asarray(state.u).tolist(), strict=True
            )
        ]
        self._grip = Grip(nodes, stage)
        self._aim: np.ndarray | None = None  # the last target that inputs were found for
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
        self._reach()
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

    def _reach(self) -> None:
        """Move the sliders to where the tip comes nearest to the mouse."""
        grip, aim = self._grip, self._grip.target
        aim, grip.released = grip.released if aim is None else aim, None
        if self._drag_mode.value != _REACH or aim is None or aim is self._aim:
            return
        if self._aim is None:
            self._clock.value = "compiling inverse statics"
        self._aim, loads = aim, self._stage.surroundings.loads
        u = inputs_that_reach(self._robot, aim, self._q, self._u, loads)
        if np.isfinite(u).all():
            self._set_sliders(u)
        self._clock.value = f"{self.state.t:.2f}"

    def _advance(self, duration: float) -> None:
        target, spring = self._grip.target, _slack_spring(self._robot)
        if target is not None and self._drag_mode.value == _PULL:
            spring = Spring(target, self._spring_stiffness)
        start = SystemState(self.state.t, self.state.y, self._u)
        loads = *self._stage.surroundings.loads, spring
        y = np.asarray(_simulate(self._robot, start, duration, loads))
        if np.isfinite(y).all():
            self.state = SystemState(start.t + duration, y, start.u)
            self._draw()
        else:
            self._clock.value = "failed: lower the inputs, or reset"

    def _draw(self) -> None:
        t, u = float(self.state.t), np.asarray(self.state.u)
        self._clock.value = f"{t:.2f}"
        self._nodes.show(self._stage.robots(t, self._q[None], u[None]))


def _slack_spring(robot: SoftRobot) -> Spring:
    """It is always among the loads, so that the first pull has nothing to compile."""
    return Spring(np.zeros(2 if robot.is_planar else 3), 0.0)


def resting_state(robot: SoftRobot, loads: Any) -> SystemState:
    """A robot that needs an input to rest starts in its equilibrium under that input."""
    state, u = robot.rest_state(), np.asarray(robot.rest_input())
    if not u.any():
        return state
    rest = static_equilibrium(robot, u, loads=loads or (), throw=False)
    y = robot.pack_state(rest.q, np.zeros(robot.num_dofs))
    return SystemState(state.t, y if np.isfinite(y).all() else state.y, u)


def slider_ranges(
    robot: SoftRobot, q: np.ndarray, given: ArrayLike | None
) -> Float[np.ndarray, "m 2"]:
    """Each channel's bounds. An infinite one gives way to an input that bends the robot well."""
    m = robot.num_actuators
    if given is not None:
        ranges = finite("input_ranges", given)
        if ranges.shape not in ((2,), (m, 2)) or (ranges[..., 0] >= ranges[..., 1]).any():
            raise ValueError(
                f"`input_ranges` must be (low, high) with low < high, or {m} such rows, one per "
                f"channel; got {ranges.tolist()}."
            )
        return np.broadcast_to(ranges, (m, 2))
    if isinstance(robot, PlanarHSA) and robot.structure.consider_underactuation:
        lengthening = np.ravel(np.asarray(robot.params.rod_height) * np.asarray(robot.phi_max))
        return np.sort(np.column_stack([np.zeros(m), np.where(lengthening, lengthening, 1)]))
    bounds = [
        np.column_stack([a.lower_bounds, a.upper_bounds]) for a in robot.actuator_input_metadata
    ]
    low, high = np.concatenate(bounds or [np.full((m, 2), [-np.inf, np.inf])]).T.astype(float)
    strong = _strong_inputs(robot, q)
    high = np.where(np.isfinite(high), high, np.maximum(low, 0) + strong)
    low = np.where(np.isfinite(low), low, np.minimum(high, 0) - strong)
    return np.column_stack([low, np.where(high > low, high, low + strong)])


def _stiffness(robot: SoftRobot, q: Any) -> Float[np.ndarray, "n n"]:
    """Roughly. Swinging like a pendulum stands in for the stiffness that gravity gives."""
    L, gravity = float(body_of(robot).size) or 1.0, np.linalg.norm(robot.params.gravity) or 1.0
    return np.asarray(robot.stiffness_matrix()) + gravity / L * np.asarray(robot.inertia_matrix(q))


def _tip_compliance(robot: SoftRobot, q: Any) -> float:
    """[m/N], in the direction in which the tip yields most."""
    J = np.asarray(robot.jacobian_tips(q))[-1, 1 if robot.is_planar else 3 :]
    return float(np.linalg.norm(J @ np.linalg.lstsq(_stiffness(robot, q), J.T)[0], 2)) or 1.0


def _strong_inputs(robot: SoftRobot, q: Any) -> Float[np.ndarray, " m"]:
    """Round inputs that, to first order, move a segment's end by 40 % of the length or 1.5 rad."""
    L, stiffness = float(body_of(robot).size) or 1.0, _stiffness(robot, q)
    A = np.asarray(robot.actuation_matrix(q))
    deflection = np.linalg.lstsq(stiffness, A)[0]
    motion = np.abs(np.asarray(robot.jacobian_tips(q)) @ deflection)
    turns = 1 if robot.is_planar else 3
    share = np.maximum(
        motion[:, :turns].max(axis=(0, 1)) / 1.5, motion[:, turns:].max(axis=(0, 1)) / (0.4 * L)
    )
    strong = 1 / np.where(share > 1e-12, share, 1.0)
    is_winch = np.array(channel_names(robot)[1]) == "m"  # its input is the travel under that effort
    strong = np.where(is_winch, strong * np.sum(A * deflection, axis=0), strong)
    is_position = ~A.any(axis=0)  # a drive that is told where to be
    strong = np.where(is_position, np.where(is_winch, 0.4 * L, 1.5), strong)
    for _, actuator, own in actuation_of(robot).every_actuator():
        if actuator.metadata.kind != "generic" and actuator.num_channels:
            strong[own] = strong[own].max()  # like channels get like sliders
    return np.array([float(f"{u:.0e}") for u in strong])


@filtered_jit
def _simulate(robot: SoftRobot, state: SystemState, duration: Any, loads: tuple) -> Array:
    end = jnp.reshape(state.t + duration, 1)
    return robot.rollout_to(state, save_ts=end, max_steps=_MOST_STEPS, loads=loads, throw=False).y[
        0
    ]


def preview(robot: SoftRobot, state: SystemState, loads: Any) -> Float[np.ndarray, "time n"]:
    """Shapes of the first second, for the camera to hold. This also compiles the simulation."""
    loads, states = (*as_loads(loads, robot), _slack_spring(robot)), [state.y]
    for k in range(10):
        now = SystemState(state.t + k * _LONGEST_TICK, states[-1], state.u)
        y = np.asarray(_simulate(robot, now, _LONGEST_TICK, loads))
        if not np.isfinite(y).all():
            break
        states.append(y)
    return np.array(states)[:, : robot.num_dofs]
