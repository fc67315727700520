"""A parallel continuum robot: six steel rods tilt a platform as their feet are pushed."""

from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np

from soromox import presets
from soromox.analysis import static_equilibrium
from soromox.rendering import MatplotlibRenderer
from soromox.systems import Site

jax.config.update("jax_enable_x64", True)

robot = presets.stewart_gough_platform()
level = static_equilibrium(robot)  # This bends the legs until they meet the platform.
pushed = [0.02, 0.02, -0.015, 0.005, 0.005, -0.015]  # m
tilted = static_equilibrium(robot, pushed, q0=level.q)

centre = robot.forward_kinematics(tilted.q, Site("platform"))[:3, 3]
forces = robot.loop_wrenches(tilted.q, u=pushed)[:, 3:]
print(f"The platform is at {np.round(centre, 3)} m, and stable: {tilted.stable}.")
print(f"Its legs carry {np.round(np.linalg.norm(forces, axis=1), 2)} N.")

figure, axes = plt.subplots(1, 2, figsize=(9, 5.2), subplot_kw={"projection": "3d"})
for ax, rest, title in zip(axes, (level, tilted), ("No input", "Legs pushed"), strict=True):
    MatplotlibRenderer(robot, line_width=2).draw(rest.q, ax).set_title(title)
Path("output").mkdir(exist_ok=True)
figure.savefig("output/assembly_platform.png", dpi=90)
