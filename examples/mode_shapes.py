"""The first modes of a hanging strip, without and with a mass at its tip, which also tautens it."""

from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np

from soromox.analysis import vibration_modes
from soromox.systems import GVS, GVSSegment, JointSpec, LinkSpec, PointMass, StrainBasisSpec

jax.config.update("jax_enable_x64", True)

LENGTH, COUNT = 0.4, 4
link = LinkSpec.rectangular(E=1e6, nu=0.45, rho=1100.0, eta=500.0, L=LENGTH, h=0.01, w=0.04)
segment = GVSSegment(link, JointSpec.fixed(), StrainBasisSpec("legendre", ["kappa_z"], 6), 14)
strip = GVS.from_segments([segment], base_pose=np.sqrt([0.5, 0, 0.5, 0, 0, 0, 0]))

s, straight = np.linspace(0, LENGTH, 80), np.zeros(strip.num_dofs)
figure, axes = plt.subplots(1, COUNT, figsize=(9, 4.5), sharey=True, layout="constrained")
for mass in (0.0, 0.1):
    robot = strip.with_masses(PointMass(LENGTH, mass))
    modes = vibration_modes(robot, straight)
    print(f"{mass} kg at the tip: {np.round(modes.frequencies[:COUNT], 2)} Hz")
    sideways = robot.jacobian_batched(straight, s)[:, 4] @ modes.shapes
    for k, ax in enumerate(axes):
        shape = sideways[:, k] * np.sign(sideways[5, k]) / np.abs(sideways[:, k]).max()
        ax.plot(shape, -s, label=f"{1e3 * mass:.0f} g: {modes.frequencies[k]:.2f} Hz")

for k, ax in enumerate(axes):
    ax.axvline(0, color="0.8", zorder=0)
    ax.set(title=f"Mode {k + 1}", xlim=(-1.2, 1.2), xticks=[])
    ax.legend(loc="upper center", bbox_to_anchor=(0.5, 0), frameon=False)
axes[0].set_ylabel("z [m]")
Path("output").mkdir(exist_ok=True)
figure.savefig("output/mode_shapes.png", dpi=90)
