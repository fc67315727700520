"""The plot of `soromox fit`."""

import itertools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from soromox._base.extras import require
from soromox._base.writing import is_stream, replacing
from soromox._command._outputs import is_same_file
from soromox.analysis import Fit, MeasuredMotion, Recording

__all__ = ["plot_beside", "plot_fit"]

_MAKER = "soromox fit"  # A PNG names it in its first bytes, so that a later fit may replace it.


def plot_beside(robot_path: str) -> str | None:
    """For `a.toml`, the first of `a.png`, `a-2.png` and so on that is free or is an earlier plot.

    There is no place beside a pipe or a device.
    """
    if is_stream(robot_path):
        return None
    stem = os.path.splitext(robot_path)[0]
    paths = (f"{stem}-{k}.png" if k > 1 else f"{stem}.png" for k in itertools.count(1))
    return next(x for x in paths if _may_replace(x) and not is_same_file(x, robot_path))


def _may_replace(path: str) -> bool:
    if not os.path.isfile(path):
        return not os.path.lexists(path)
    with open(path, "rb") as file:
        return f"Software\0{_MAKER}".encode() in file.read(256)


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
    kind = Path(path).suffix[1:].lower() or "png"
    signed: dict[str, Any] = {"metadata": {"Software": _MAKER}} if kind == "png" else {}
    with replacing(path) as file:
        figure.savefig(file, format=kind, dpi=110, **signed)
