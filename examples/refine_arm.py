"""An arm of two segments sags too little. More segments cure that slowly, and `refine` at once."""

from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np

from soromox import analysis, presets

jax.config.update("jax_enable_x64", True)

TENSIONS = [8.0, 2.0, 0.0]  # [N]


def centreline(robot):
    """At rest [mm]."""
    q = analysis.static_equilibrium(robot, TENSIONS).q
    return 1e3 * np.asarray(robot.backbone(q, 200))[:, :3, 3]


arm = presets.tendon_arm()
print(f"Estimated error of two segments: {analysis.discretization_error(arm, TENSIONS):.1%}")
meshes = {
    "as it was built": arm,
    "refined(4)": arm.refined(4),
    "analysis.refine": analysis.refine(arm, TENSIONS),
}
exact, s = centreline(arm.refined(50)), np.linspace(0, 1e3 * float(arm.length), 200)
largest = np.linalg.norm(exact - np.outer(s, [1, 0, 0]), axis=1).max()

figure, (side, errors) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
side.plot(exact[:, 0], exact[:, 2], color="0.85", linewidth=7, label="100 segments")
for name, robot in meshes.items():
    points, label = centreline(robot), f"{name}: {robot.num_dofs} coordinates"
    error = np.linalg.norm(points - exact, axis=1) / largest
    print(f"{label}, {error.max():.2%} off")
    side.plot(points[:, 0], points[:, 2], label=label)
    errors.semilogy(s[1:], 100 * error[1:])

side.set(xlabel="x [mm]", ylabel="z [mm]", aspect="equal")
side.legend(frameon=False, loc="lower left")
errors.axhline(0.1, color="0.5", linestyle="--")
errors.text(s[-1], 0.085, "the tolerance", color="0.4", ha="right", va="top")
errors.set(
    xlabel="Arc length [mm]", ylabel="Error [% of the largest displacement]", ylim=(1e-3, 10)
)
Path("output").mkdir(exist_ok=True)
figure.savefig("output/refine_arm.png", dpi=90)
