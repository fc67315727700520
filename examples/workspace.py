"""Where the tip of a tendon arm can rest: 10,000 equilibria in one call."""

from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np

from soromox import presets
from soromox.analysis import static_equilibrium

jax.config.update("jax_enable_x64", True)

robot = presets.tendon_arm()
robot = robot.update_params(base_pose=np.sqrt([0.5, 0, 0.5, 0, 0, 0, 0]))  # hanging


@jax.jit
@jax.vmap
def tip(u):
    rest = static_equilibrium(robot, u)
    return robot.forward_kinematics(rest.q, robot.length)[:3, 3], rest.stable


tensions = np.random.default_rng(0).uniform(0, 150, (10_000, 3))
tips, stable = map(np.asarray, tip(tensions))
print(f"{stable.sum()} of {len(tips)} equilibria are stable")

figure, axes = plt.subplots(1, 2, figsize=(10, 4.2), layout="constrained")
effort = np.linalg.norm(tensions, axis=1)
for ax, k, title in zip(axes, (1, 2), ("From above", "From the side"), strict=True):
    dots = ax.scatter(tips[:, 0], tips[:, k], c=effort, s=2, linewidths=0)
    ax.plot(0, 0, "ks")
    ax.annotate("base", (0, 0), (6, -12), textcoords="offset points")
    ax.set(title=title, xlabel="x [m]", ylabel=f"{'xyz'[k]} [m]", aspect="equal")
figure.colorbar(dots, ax=axes, label="Norm of the tensions [N]")
Path("output").mkdir(exist_ok=True)
figure.savefig("output/workspace.png", dpi=90)
