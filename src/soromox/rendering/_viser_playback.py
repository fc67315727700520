"""Playing a motion in the viewer, with plots whose cursors follow it."""

import html
import re
import time
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from soromox._extras import require
from soromox.mechanics._host import body_of
from soromox.native._fuse import filtered_jit
from soromox.rendering._stage import Stage, positive, with_unit
from soromox.rendering._viser_activities import Activity
from soromox.rendering._viser_controls import Bounded
from soromox.rendering._viser_scene import Nodes
from soromox.systems import GVS, PCS, ISupport, PlanarHSA, PlanarPCS, SoftRobot
from soromox.systems._readouts import channel_names

__all__ = ["Playback", "plots_of"]

_SLOWEST, _FASTEST = 0.001, 1000.0  # speeds
_PLOT_ASPECT = 0.6  # height over width
# Moving a cursor sends the whole plot again, so that is done only so often.
_CURSOR_PERIOD = 0.1  # [s]
_PLOTTED_PER_SECOND = 1e5  # numbers
# By the unit of an input: what its actuator's coordinate is, and the unit of that.
_COORDINATES = {
    **dict.fromkeys(("N", "m"), ("position", "m")),
    **dict.fromkeys(("N·m", "N m", "Nm", "rad"), ("angle", "rad")),
    "Pa": ("volume", "m³"),
}


class Plot(NamedTuple):
    title: str
    figure: Any  # Plotly's
    aspect: float
    has_cursor: bool


class Playback(Activity):
    """Shows the frames of a stage at the pace of its times, under the viewer's controls."""

    def __init__(
        self,
        stage: Stage,
        nodes: Nodes,
        plots: list[Plot],
        speed: float,
        autoplay: bool,
        loop: bool,
    ) -> None:
        super().__init__(1 / 60)
        gui, ts, self.stage, self.nodes = nodes.server.gui, stage.ts, stage, nodes
        self.t, self.shown, start, end = float(ts[0]), 0, float(ts[0]), float(ts[-1])
        self.playing = gui.add_checkbox("Play", bool(autoplay))
        self.loop = gui.add_checkbox("Loop", bool(loop))
        self.sample = Bounded(gui.add_slider("Sample", 0, max(len(ts) - 1, 1), 1, 0, marks=()))
        speeds = dict(min=min(_SLOWEST, speed), max=max(_FASTEST, speed))
        self.speed = Bounded(gui.add_number("Speed", speed, step=0.25, **speeds))
        tick = min(1e-3, 10 ** np.floor(np.log10((end - start) / len(ts) or 1)))
        self.clock = Bounded(gui.add_number("Time [s]", start, min=start, max=end, step=tick))
        self.clock.handle.precision = round(-np.log10(tick))
        self._is_typed = False  # whether the clock holds the user's text, which must stay as it is

        self._plots, self._cursor, self._cursor_moved = [], start, 0.0
        for plot in plots:
            with gui.add_folder(plot.title):
                handle = gui.add_plotly(plot.figure, aspect=plot.aspect)
            self._plots += [handle] * plot.has_cursor
        plotted = sum(len(handle.figure.data) for handle in self._plots) * len(ts)
        self._cursor_period = max(_CURSOR_PERIOD, plotted / _PLOTTED_PER_SECOND)

        self.sample.handle.on_update(self._seek_sample)
        self.clock.handle.on_update(self._seek_time)
        self.playing.on_update(self._start_playing)

    # An event without a client is the playback's own doing.

    async def _seek_sample(self, event: Any) -> None:
        if event.client is not None:
            ts = self.stage.ts
            self.t, self._is_typed = ts[min(int(self.sample.value), len(ts) - 1)], False

    async def _seek_time(self, event: Any) -> None:
        if event.client is not None:
            self.playing.value, self._is_typed = False, True
            self.t = self.clock.value

    async def _start_playing(self, _: Any) -> None:
        if self.playing.value:
            self._is_typed = False
            if self.t >= self.stage.ts[-1]:
                self.t = self.stage.ts[0]

    def _tick(self, elapsed: float) -> None:
        ts = self.stage.ts
        if self.playing.value and self.t < ts[-1]:
            self.t = min(self.t + elapsed * self.speed.value, ts[-1])
            if self.t == ts[-1] and not self.loop.value:
                self.playing.value = False
        elif self.playing.value and self.loop.value:
            self.t = ts[0]
        # A typed time may fall short of its sample's by round-off.
        k = int(np.searchsorted(ts, self.t + 1e-9 * np.ptp(ts), side="right")) - 1
        if k != self.shown:
            self.nodes.show(self.stage.frame(k))
            self.shown, self.sample.value = k, k
            if not self._is_typed:
                self.clock.value = ts[k]
        if self._cursor != ts[k] and time.monotonic() > self._cursor_moved + self._cursor_period:
            for handle in self._plots:
                handle.figure = handle.figure.update_shapes(x0=ts[k], x1=ts[k])
            self._cursor, self._cursor_moved = ts[k], time.monotonic()


def plots_of(stage: Stage, configurations: bool, actuators: bool, custom: Mapping) -> list[Plot]:
    plots, robot, q = [], stage.body.robot, stage.q[0]
    if configurations or actuators or custom:
        require("viewer", "plotly")
    if (configurations or actuators) and len(stage.q) > 1:
        raise ValueError(
            "`plot_configurations` and `plot_actuator_positions` need a single robot; `q_ts` has "
            f"{len(stage.q)}. Use `custom_plots`."
        )
    if configurations:
        curves = {f"q{i}": values for i, values in enumerate(q.T)}
        plots.append(_time_plot("Configurations", stage.ts, list(curves.items()), _q_axis(robot)))
    if actuators:
        plots += _actuator_plots(robot, stage.ts, q)
    for title, plot in custom.items():
        if not (isinstance(plot, tuple | list) and len(plot) == 2 and hasattr(plot[0], "to_json")):
            raise TypeError(
                f"`custom_plots` must map each title to `(plotly_figure, aspect)`; got "
                f"{type(plot).__name__} for {title!r}."
            )
        plots.append(Plot(str(title), plot[0], positive("aspect", plot[1]), has_cursor=False))
    return plots


def _q_axis(robot: Any) -> str:
    if isinstance(robot, PCS | PlanarPCS | ISupport | PlanarHSA):
        is_scaled = getattr(robot.structure, "scale_rotational_basis_by_length", False)
        return f"strain [{'rad' if is_scaled else 'rad/m'}, m/m]"
    if isinstance(robot, GVS) or body_of(robot).has_parts:
        return "coordinate [rad, m, rad/m, m/m]"
    return "joint position [rad]" if robot.is_planar else "joint position [rad, m]"


def _actuator_plots(robot: SoftRobot, ts: np.ndarray, q: np.ndarray) -> Iterator[Plot]:
    """One for each unit. An input's label names its effort, such as a tension, so that is cut."""
    groups: dict[str, list] = {}
    coordinates = np.asarray(_actuator_coordinates(robot, q)).T
    for label, unit, values in zip(*channel_names(robot), coordinates, strict=True):
        axis = with_unit(*_COORDINATES[unit]) if unit in _COORDINATES else _q_axis(robot)
        if isinstance(robot, PlanarHSA) and unit:
            axis = "work per motor angle [J/rad]"
        name = re.sub(r"_(tension|compression|pressure|winding|force|angle)(?=_|$)", "", label)
        groups.setdefault(axis, []).append((name, values))
    return (_time_plot("Actuator positions", ts, curves, axis) for axis, curves in groups.items())


def _time_plot(title: str, ts: np.ndarray, curves: list[tuple[str, Any]], axis: str) -> Plot:
    from plotly import graph_objects as go

    # Plotly would read its texts as HTML, or as mathematics.
    plain = lambda text: html.escape(text, quote=False).replace("$", "&#36;")
    lines = [go.Scatter(x=ts, y=y, name=plain(name), mode="lines") for name, y in curves]
    cursor = dict(type="line", x0=ts[0], x1=ts[0], y0=0, y1=1, yref="paper", line_width=1.5)
    layout = dict(xaxis_title="time [s]", yaxis_title=axis, template="plotly_white", font_size=11)
    # With one `uirevision`, the user's zoom outlasts the moves of the cursor.
    layout |= dict(margin=dict(l=10, r=10, t=10, b=10), shapes=[cursor], uirevision=True)
    return Plot(title, go.Figure(lines, layout), _PLOT_ASPECT, has_cursor=True)


@filtered_jit
def _actuator_coordinates(robot: SoftRobot, q_ts: ArrayLike) -> Array:
    return jax.vmap(robot.actuator_coordinates)(jnp.asarray(q_ts))
