"""The innermost of three concentric tubes is turned once round and back. It winds up, and snaps.

Writes output/tubes_snap.png.
"""

from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np

from soromox import presets
from soromox.analysis import quasi_static, static_equilibrium

jax.config.update("jax_enable_x64", True)

robot = presets.concentric_tubes()

# The three tips are close together, so the curved parts overlap.
there = np.arange(361.0)
turns = np.append(there, there[::-1])  # [deg]
us = np.tile([0.0, 0.11, 0.0, 0.105, 0.0, 0.1], (len(turns), 1))
us[:, 0] = np.radians(turns)
path = quasi_static(robot, us)


@jax.jit
@jax.vmap
def measure(q):
    """The tip's position [mm], and the angle [deg] by which the inner tube's tip has turned."""
    tip = robot.forward_kinematics(q, robot.length)[:3, 3]
    return 1e3 * tip, robot.twist(q, robot.length)[0] * 180 / np.pi


tips, angles = map(np.asarray, measure(path.q))
print(f"Bent against the others, it is stable: {static_equilibrium(robot, us[180]).stable}.")

figure, (loop, front) = plt.subplots(
    1, 2, figsize=(8, 4.2), layout="constrained", width_ratios=(3, 2)
)
for rows, color, label in [(np.s_[:361], "#0072b2", "there"), (np.s_[361:], "#d55e00", "back")]:
    k = np.abs(np.diff(angles[rows])).argmax() + 1  # the first row after the snap
    jump = np.linalg.norm(tips[rows][k] - tips[rows][k - 1])
    print(f"On the way {label}, it snaps at {turns[rows][k]:.0f}°, by {jump:.1f} mm.")
    for ax, points in [(loop, np.column_stack([turns, angles])[rows]), (front, tips[rows, 1:])]:
        ax.plot(*points[:k].T, color=color, label=label)
        ax.plot(*points[k:].T, color=color)
        ax.annotate(
            "",
            points[k],
            points[k - 1],
            arrowprops=dict(arrowstyle="->", color=color, linestyle="--"),
        )
ticks = np.arange(0, 361, 90)
loop.set(
    xlabel="Turn of the gripped end [°]", ylabel="Turn of the tip [°]", xticks=ticks, yticks=ticks
)
loop.legend(frameon=False)
front.set(xlabel="y [mm]", ylabel="z [mm]", title="The tip, from the front", aspect="equal")
Path("output").mkdir(exist_ok=True)
figure.savefig("output/tubes_snap.png", dpi=90)
