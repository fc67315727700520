"""The plot of `soromox fit`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from soromox._extras import require
from soromox._writing import replacing
from soromox.analysis import Fit, MeasuredMotion, Recording

__all__ = ["plot_fit"]


def plot_fit(path: str, takes: Sequence[Recording], guessed: Sequence[Any], result: Fit) -> None:
    """A column for each recording and a row for each axis. Each marker has its colour."""
    require("plot", "matplotlib")
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

    styles: dict[str, Any] = {
        "measured": dict(linestyle="", marker=".", markersize=4, alpha=0.45),
        "first guess": dict(linestyle=":", linewidth=1),
        "fitted": dict(linewidth=1.3),
    }
    axes = "xyz"[: takes[0].positions.shape[-1]]
    figure = Figure(figsize=(3 + 5 * len(takes), 1 + 2 * len(axes)), layout="constrained")
    panels = figure.subplots(len(axes), len(takes), sharex="col", squeeze=False)
    for column, take, before, data in zip(panels.T, takes, guessed, result.data, strict=True):
        series = take.positions, before, data.predict(result.robot, result.markers)
        for k, panel in enumerate(column):
            for positions, style in zip(series, styles.values(), strict=True):
                panel.set_prop_cycle(None)
                panel.plot(take.t, 1e3 * np.asarray(positions)[..., k], **style)
            panel.set_ylabel(f"{axes[k]} [mm]")
            panel.grid(color="0.92")
        column[-1].set_xlabel("time [s]" if isinstance(data, MeasuredMotion) else "pose")
    handles = [Line2D([], [], color="k", **style) for style in styles.values()]
    handles += [Line2D([], [], color=f"C{k}", linewidth=5) for k in range(len(takes[0].names))]
    legend = figure.legend(handles, [*styles, *takes[0].names], loc="outside right upper")
    for text in legend.get_texts():
        text.set_parse_math(False)
    figure.suptitle(
        f"RMSE {1e3 * result.rmse_before:.3g} mm before, {1e3 * result.rmse:.3g} mm after"
    )
    with replacing(path) as file:
        figure.savefig(file, format=Path(path).suffix[1:] or "png", dpi=110)
