"""A pneumatic finger with a strain-limiting layer bends freely, and presses on a load cell.

Writes output/pneumatic_finger.png.
"""

from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import brentq

from soromox import presets
from soromox.analysis import static_equilibrium
from soromox.environment import PointLoad
from soromox.rendering import MatplotlibRenderer

jax.config.update("jax_enable_x64", True)

finger = presets.pneumatic_finger()
pressures = np.linspace(0, 150e3, 16)[:, None]


def at_rest(robot, u, force=0.0):
    """The finger hangs along −z and curls toward +y. The force [N] pushes its tip back."""
    return static_equilibrium(robot, u, loads=PointLoad(robot.length, [0, -force, 0])).q


def blocked_force(robot, u):
    """The force that keeps the tip from moving sideways, as a load cell beside it would."""
    sideways = lambda force: robot.forward_kinematics(at_rest(robot, u, force), robot.length)[1, 3]
    return brentq(sideways, -0.1, 4.0, xtol=1e-4)


figure, axes = plt.subplot_mosaic(
    [["shape", ".", "bending", "force"]],
    per_subplot_kw={"shape": {"projection": "3d"}},
    width_ratios=[1, 0.1, 1, 1],
    figsize=(11, 3.6),
    layout="constrained",
)
shape, bending, force = axes["shape"], axes["bending"], axes["force"]

for layer, label in ((2e3, "paper"), (50.0, "rubber")):
    robot = finger.update_passive_element_params(0, stiffness=[layer, layer])
    free = [at_rest(robot, u) for u in pressures]
    tangents = np.array([robot.forward_kinematics(q, robot.length)[:3, 0] for q in free])
    angles = np.degrees(np.arctan2(tangents[:, 1], -tangents[:, 2]))
    forces = [blocked_force(robot, u) for u in pressures]
    print(f"With a layer of {label}, 150 kPa give {angles[-1]:.0f}° or {forces[-1]:.2f} N.")
    bending.plot(pressures / 1e3, angles, label=f"a layer of {label}")
    force.plot(pressures / 1e3, forces)
    if label == "paper":
        MatplotlibRenderer(robot).draw(free[10], shape).set_title("100 kPa")

bending.set(xlabel="pressure [kPa]", ylabel="angle of the free tip [°]")
force.set(xlabel="pressure [kPa]", ylabel="blocked force [N]")
bending.legend(frameon=False)
Path("output").mkdir(exist_ok=True)
figure.savefig("output/pneumatic_finger.png", dpi=90)
