"""A trajectory over time."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from soromox._base import checks
from soromox._base.extras import require
from soromox._base.printing import with_unit
from soromox.native.interface import filtered_jit
from soromox.rendering._colors import distinct
from soromox.rendering._coordinates import coordinate_axes, grouped
from soromox.systems import SoftRobot, SystemState
from soromox.systems.interface import channel_names, tip_path

__all__ = ["plot_trajectory"]

_LONGEST_LEGEND = 12


def plot_trajectory(robot: SoftRobot, trajectory: SystemState, figure: Any = None) -> Any:
    """Plot the tip, coordinates, inputs and energy of a rollout, and return the figure.

    A new figure has no window; for one, pass `figure=plt.figure(layout="constrained")`.
    """
    require("plot", "matplotlib")
    from matplotlib.figure import Figure, FigureBase

    checks.check_type("robot", robot, SoftRobot)
    if figure is not None:
        checks.check_type("figure", figure, FigureBase)
    checks.check_type("trajectory", trajectory, SystemState)
    checks.check_shape("trajectory.t", trajectory.t, ("T",), "the times of a single rollout")
    t = np.asarray(trajectory.t)
    checks.check_shape("trajectory.y", trajectory.y, (len(t), robot.state_size))
    q, qd, _ = robot.split_state(trajectory.y)
    axes = "xy" if robot.is_planar else "xyz"
    panels: list[tuple[str, Any, list[str]]] = [
        ("tip position [m]", tip_path(robot, q), list(axes))
    ]
    for axis, own in grouped(coordinate_axes(robot)).items():
        panels.append((axis, np.asarray(q)[:, own], [f"q{i}" for i in own]))
    if trajectory.u is not None and robot.num_actuators:
        checks.check_shape("trajectory.u", trajectory.u, (len(t), robot.num_actuators))
        labels, units = channel_names(robot)
        for unit, own in grouped(units).items():  # one panel each, or pascals would dwarf newtons
            u = np.asarray(trajectory.u)[:, own]
            panels.append((with_unit("inputs", unit), u, [labels[i] for i in own]))
    energies = np.column_stack(_energies(robot, q, qd))
    energies = np.column_stack([energies, energies.sum(axis=1)])
    panels.append(("energy [J]", energies, ["kinetic", "elastic", "gravitational", "total"]))

    if figure is None:
        figure = Figure(figsize=(8, 2 * len(panels)), layout="constrained")
    for ax, (title, values, names) in zip(
        figure.subplots(len(panels), sharex=True), panels, strict=True
    ):
        palette = "soromox:okabe-ito" if len(names) <= 6 else "turbo"
        ax.set_prop_cycle(color=list(distinct("palette", palette, max(len(names), 1))))
        lines = ax.plot(t, np.asarray(values), linewidth=1.3)
        ax.set_ylabel(title, parse_math=False)
        ax.grid(color="0.92")
        ax.margins(x=0)
        if 0 < len(names) <= _LONGEST_LEGEND:
            place = dict(loc="center left", bbox_to_anchor=(1, 0.5), ncols=1 + (len(names) > 6))
            for text in ax.legend(lines, names, frameon=False, fontsize=9, **place).get_texts():
                text.set_parse_math(False)
    ax.set_xlabel("time [s]")
    return figure


@filtered_jit
def _energies(robot: SoftRobot, q: Array, qd: Array) -> tuple[Array, ...]:
    potentials = robot.elastic_energy, robot.gravitational_energy
    return jax.vmap(robot.kinetic_energy)(q, qd), *(jax.vmap(energy)(q) for energy in potentials)
