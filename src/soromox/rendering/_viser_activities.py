"""What keeps a Viser scene moving: playback, streamed states, and a robot driven by sliders."""

import html
import threading
import time
import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from soromox.environment._loads import as_loads
from soromox.native._fuse import filtered_jit
from soromox.rendering._stage import Stage, finite, with_unit
from soromox.rendering._viser_scene import Nodes
from soromox.systems import PlanarHSA, SoftRobot, SystemState
from soromox.systems._readouts import channel_names

__all__: list[str] = []

_LONGEST_TICK = 0.1  # [s] a simulation that falls further behind the clock slows down instead
_MOST_STEPS = 5000  # in one tick, after which it has failed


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


class Playback(Activity):
    """Shows the frames of a stage at the pace of its times, under the viewer's controls."""

    def __init__(
        self, stage: Stage, nodes: Nodes, speed: float, autoplay: bool, loop: bool
    ) -> None:
        super().__init__(1 / 60)
        gui, self.stage, self.nodes = nodes.server.gui, stage, nodes
        self.playing, self.loop = (
            gui.add_checkbox("Play", bool(autoplay)),
            gui.add_checkbox("Loop", bool(loop)),
        )
        self.sample = gui.add_slider("Sample", 0, max(len(stage.ts) - 1, 1), 1, 0)
        self.speed = gui.add_number("Speed", speed, min=0.0, step=min(speed, 0.1))
        self.clock = gui.add_text("Time [s]", f"{stage.ts[0]:.3f}", disabled=True)
        self.t, self.shown = stage.ts[0], 0

        @self.sample.on_update
        def seek(event: Any) -> None:
            if event.client is not None:  # and not the playback's own doing
                self.t = stage.ts[min(int(self.sample.value), len(stage.ts) - 1)]

        @self.playing.on_update
        def rewind(_: Any) -> None:
            if self.playing.value and self.t >= stage.ts[-1]:
                self.t = stage.ts[0]

    def _tick(self, elapsed: float) -> None:
        ts = self.stage.ts
        if self.playing.value and self.t < ts[-1]:
            self.t = min(self.t + elapsed * self.speed.value, ts[-1])
            if self.t == ts[-1] and not self.loop.value:
                self.playing.value = False
        elif self.playing.value and self.loop.value:
            self.t = ts[0]
        k = int(np.searchsorted(ts, self.t, side="right")) - 1
        if k != self.shown:
            self.nodes.show(self.stage.frame(k))
            self.shown, self.sample.value, self.clock.value = k, k, f"{ts[k]:.3f}"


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
        gui, names = nodes.server.gui, channel_names(stage.body.robot)
        self._clock = gui.add_text("Time [s]", "0.00", disabled=True)
        self._sliders = [
            gui.add_slider(with_unit(label, unit), low, high, (high - low) / 200, u)
            for label, unit, (low, high), u in zip(
                *names, ranges.tolist(), np.asarray(state.u).tolist(), strict=True
            )
        ]
        self._reset = threading.Event()
        gui.add_button("Reset").on_click(lambda _: self._reset.set())

    def _advance(self, state: SystemState, duration: float) -> SystemState:
        robot, loads = self._stage.body.robot, self._stage.surroundings.loads
        y = np.asarray(_simulate(robot, state, duration, loads))
        return SystemState(state.t + duration, y, state.u)

    def _tick(self, elapsed: float) -> None:
        if self._reset.is_set():
            self._reset.clear()
            self.state = self._initial
            for slider, u in zip(self._sliders, np.asarray(self._initial.u).tolist(), strict=True):
                slider.value = u
        u = np.array([slider.value for slider in self._sliders], float)
        duration = min(elapsed, max(self._dt, _LONGEST_TICK))
        state = self._advance(SystemState(self.state.t, self.state.y, u), duration)
        if not np.isfinite(state.y).all():
            self._clock.value = "failed: lower the inputs, or reset"
            return
        self.state, self._clock.value = state, f"{state.t:.2f}"
        q = state.y[: self._stage.body.robot.num_dofs]
        self._nodes.show(self._stage.robots(float(state.t), q[None], u[None]))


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


def _strong_inputs(robot: SoftRobot, q: Any) -> Float[np.ndarray, " m"]:
    """Round inputs that, to first order, move a segment's end by 40 % of the length or 1.5 rad."""
    L, gravity = float(robot._size) or 1.0, np.linalg.norm(robot.params.gravity)
    # Swinging like a pendulum stands in for the stiffness that gravity gives.
    stiffness = np.asarray(robot.stiffness_matrix()) + (gravity or 1.0) / L * np.asarray(
        robot.inertia_matrix(q)
    )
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
    for _, actuator, own in robot._every_actuator():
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
    loads, states = as_loads(loads, robot), [state.y]
    for k in range(10):
        now = SystemState(state.t + k * _LONGEST_TICK, states[-1], state.u)
        y = np.asarray(_simulate(robot, now, _LONGEST_TICK, loads))
        if not np.isfinite(y).all():
            break
        states.append(y)
    return np.array(states)[:, : robot.num_dofs]


def time_plot(ts: np.ndarray, values: Any, labels: list[str]) -> Any:
    """A Plotly figure, which would read its texts as HTML."""
    from plotly import graph_objects as go

    plain = lambda text: html.escape(text, quote=False).replace("$", "&#36;")
    curves = [
        go.Scatter(x=ts, y=y, name=plain(label))
        for y, label in zip(np.transpose(values), labels, strict=True)
    ]
    margin = dict(l=10, r=10, t=10, b=10)
    layout = dict(xaxis_title="time [s]", template="plotly_white", margin=margin)
    return go.Figure(curves, layout)


@filtered_jit
def actuator_positions(robot: SoftRobot, q_ts: Array) -> Array:
    return jax.vmap(robot.actuator_coordinates)(q_ts)
