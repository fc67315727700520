"""The plots beside a motion that is being played."""

import html
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from soromox._extras import require
from soromox._printing import with_unit
from soromox.native._fuse import filtered_jit
from soromox.rendering._arguments import positive
from soromox.rendering._stage import Stage
from soromox.systems import SoftRobot
from soromox.systems._appearance import appearance_of
from soromox.systems._readouts import channel_names

__all__ = ["Plot", "plots_of"]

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
    plots, robot, q = [], stage.body.robot, stage.q[0]
    if configurations or actuators or custom:
        require("viewer", "plotly")
    if (configurations or actuators) and len(stage.q) > 1:
        raise ValueError(
            "`plot_configurations` and `plot_actuator_positions` need a single robot; `q_ts` has "
            f"{len(stage.q)}. Use `custom_plots`."
        )
    if configurations:
        curves = [(f"q{i}", values) for i, values in enumerate(q.T)]
        axis = appearance_of(robot).coordinate_label
        plots.append(_time_plot("Configurations", stage.ts, curves, axis))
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
    """One for each unit. A curve has its input's label, without words such as "tension"."""
    groups: dict[str, list] = {}
    appearance = appearance_of(robot)
    coordinates = np.asarray(_actuator_coordinates(robot, q)).T
    for label, unit, values in zip(*channel_names(robot), coordinates, strict=True):
        by_unit = with_unit(*_COORDINATES[unit]) if unit in _COORDINATES else None
        axis = appearance.actuator_label or by_unit or appearance.coordinate_label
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
