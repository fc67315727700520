"""The plots beside a motion that is being played."""

import html
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from soromox._base.extras import require
from soromox._base.printing import with_unit
from soromox.native.interface import filtered_jit
from soromox.rendering._arguments import positive
from soromox.rendering._coordinates import coordinate_axes, grouped
from soromox.rendering._stage import Stage
from soromox.systems import SoftRobot
from soromox.systems.interface import appearance_of, channel_names

__all__ = ["PLOTLY_CONFIG", "Plot", "plots_of"]

# Plotly would offer to upload the plot to its maker's servers.
PLOTLY_CONFIG = dict(showSendToCloud=False, displaylogo=False)
_PLOT_ASPECT = 0.6  # height over width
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


def plots_of(stage: Stage, configurations: bool, actuators: bool, custom: Mapping) -> list[Plot]:
    plots: list[Plot] = []
    robot, q = stage.body.robot, stage.q[0]
    if configurations or actuators or custom:
        require("viewer", "plotly")
    if (configurations or actuators) and len(stage.q) > 1:
        raise ValueError(
            "`plot_configurations` and `plot_actuator_positions` need a single robot; `q_ts` has "
            f"{len(stage.q)}. Use `custom_plots`."
        )
    if configurations:
        names = [f"q{i}" for i in range(robot.num_dofs)]
        plots += _time_plots("Configurations", stage.ts, q, names, coordinate_axes(robot))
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


def _actuator_plots(robot: SoftRobot, ts: np.ndarray, q: np.ndarray) -> Iterator[Plot]:
    """A curve has its input's label, without words such as "tension"."""
    labels, units = channel_names(robot)
    effort = r"_(tension|compression|pressure|winding|force|angle)(?=_|$)"

    def axis_of(channel: int) -> str:
        if own := appearance_of(robot).actuator_label:
            return own
        if units[channel] in _COORDINATES:
            return with_unit(*_COORDINATES[units[channel]])
        # A generalized force has no unit, but it acts on one of the robot's own coordinates.
        acted_on = np.flatnonzero(robot.actuation_matrix(q[0])[:, channel])
        return coordinate_axes(robot)[acted_on[0]] if len(acted_on) == 1 else "coordinate"

    names, axes = [re.sub(effort, "", x) for x in labels], list(map(axis_of, range(len(labels))))
    values = np.asarray(_actuator_coordinates(robot, q))
    return _time_plots("Actuator positions", ts, values, names, axes)


def _time_plots(
    title: str,
    ts: Float[np.ndarray, " time"],
    values: Float[np.ndarray, "time curve"],
    names: list[str],
    axes: list[str],
) -> Iterator[Plot]:
    """One for each of the curves' axes."""
    for axis, own in grouped(axes).items():
        yield _time_plot(title, ts, [(names[i], values[:, i]) for i in own], axis)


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
