"""Weak tendons swing an arm to a point far beyond its static reach. Writes to output/."""

import itertools
from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

from soromox import presets
from soromox.analysis import static_equilibrium
from soromox.planning import optimize_trajectory
from soromox.rendering import MatplotlibRenderer
from soromox.systems import SystemState

jax.config.update("jax_enable_x64", True)

robot = presets.tendon_arm().update_params(base_pose=np.sqrt([0.5, 0, 0.5, 0, 0, 0, 0]))  # hanging
target, strongest = jnp.array([0.0, 0.32, -0.475]), 20.0  # [m], [N]


def tip(y):
    return robot.forward_kinematics(y[: robot.num_dofs], robot.length)[:3, 3]


tensions = np.array(list(itertools.product(np.linspace(0, strongest, 6), repeat=3)))
rests = jax.vmap(lambda u: static_equilibrium(robot, u).q)(tensions)
at_rest = jax.vmap(tip)(rests)
gap = np.linalg.norm(at_rest - target, axis=1).min()
print(f"At rest the tip comes no nearer to the target than {1e3 * gap:.0f} mm.")

start = SystemState(0.0, robot.pack_state(rests[0], np.zeros(robot.num_dofs)))
plan = optimize_trajectory(
    robot.discretize(0.02),
    start,
    lambda state, u: 1e-8 * u @ u,
    steps=150,
    final_cost=lambda state: jnp.sum((tip(state.y) - target) ** 2),
    bounds=(0, strongest),
    tolerance=1e-3,
    max_iterations=50,
)
print(plan)

# The plan is played without feedback on a simulation with ten times finer steps.
played = robot.discretize(0.02, substeps=10).rollout(start, plan.us)
path = jax.vmap(tip)(played.y)
print(f"The swing ends {1e3 * np.linalg.norm(path[-1] - target):.1f} mm from it.")

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
left.plot(*path[:, 1:].T, linewidth=1, label="the swing")
left.plot(*at_rest[:, 1:].T, ".", color="0.5", markersize=3, label="static reach")
left.plot(*target[1:], "*", color="C3", markersize=12, label="target")
left.set(xlabel="y [m]", ylabel="z [m]", aspect="equal", adjustable="datalim")
left.legend()
right.step(plan.states.t[:-1], plan.us, where="post")
right.set(xlabel="t [s]", ylabel="tension [N]")
Path("output").mkdir(exist_ok=True)
figure.savefig("output/swing_up.png", dpi=90)
MatplotlibRenderer(robot, 480, 480).render_sequence(
    played.t[::3],
    played.y[::3, : robot.num_dofs],
    interval=60,
    record_path="output/swing_up.gif",
    static_spheres_positions=target[None],
    static_spheres_radii=0.02,
)
