"""A magnetic guidewire is turned by a uniform field, which inverse statics finds.

The tip is to point in ever wider angles, up to 100° from the wire's axis, while it sweeps round
that axis. Writes output/magnetic_guidewire.png.
"""

from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np

from soromox.actuation import MagneticActuator
from soromox.analysis import inverse_statics
from soromox.systems import GVS, GVSSegment, JointSpec, LinkSpec, StrainBasisSpec

jax.config.update("jax_enable_x64", True)

# Rubber with magnetic powder, 30 mm long and 0.6 mm thick, and magnetised along itself.
link = LinkSpec.circular(E=1.3e6, nu=0.5, rho=2400, eta=1e3, L=0.03, r=0.0003)
bending = StrainBasisSpec("legendre", ["kappa_y", "kappa_z"], 3)
wire = GVS.from_segments(
    [GVSSegment(link, JointSpec.fixed(), bending, 8)],
    base_pose=[1, 0, 0, 0, 0, 0, 0],
    actuators=MagneticActuator([1.28e5, 0, 0], lower_bounds=-0.05, upper_bounds=0.05),
)

angles, around = np.radians(np.linspace(10, 100, 10)), np.linspace(0, 1, 10)
directions = np.column_stack(
    [np.cos(angles), np.sin(angles) * np.cos(around), np.sin(angles) * np.sin(around)]
)
steered = inverse_statics(wire, direction=directions, along_path=True)
strengths = 1e3 * np.linalg.norm(steered.u, axis=1)
print(f"Of 10 directions, {steered.reached.sum()} are reached, and {steered.stable.sum()} stably.")
print(f"The field is {strengths.min():.1f} to {strengths.max():.1f} mT.")

figure = plt.figure(figsize=(9, 4.2), layout="constrained")
plot, space = figure.add_subplot(1, 2, 1), figure.add_subplot(1, 2, 2, projection="3d")
colors = plt.cm.viridis(np.linspace(0, 0.9, len(angles)))
for q, field, color in zip(steered.q, steered.u, colors, strict=True):
    points = 1e3 * wire.forward_kinematics_batched(q, np.linspace(0, 0.03, 40))[:, :3, 3]
    space.plot(*points.T, color=color)
    space.quiver(*points[-1], *field, length=5, normalize=True, color="0.6", linewidth=0.8)
space.set(xlabel="x [mm]", ylabel="y [mm]", zlabel="z [mm]", aspect="equal")
space.set_box_aspect(None, zoom=0.85)
space.set_title("The wire, and the field's direction")
plot.scatter(np.degrees(angles), strengths, color=colors)
plot.set(xlabel="Angle of the tip [°]", ylabel="Least field [mT]", ylim=0)
Path("output").mkdir(exist_ok=True)
figure.savefig("output/magnetic_guidewire.png", dpi=100)
