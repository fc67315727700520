"""An arm reaches a target past three balls, which block its straight way there.

Writes output/reach_past_obstacles.png.
"""

from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np

from soromox.actuation import ThreadlikeActuator, ThreadlikeRouting
from soromox.analysis import inverse_statics, quasi_static
from soromox.environment import Sphere
from soromox.planning import plan_path
from soromox.systems import PlanarPCS, PlanarPCSParams, PlanarPCSStructure

jax.config.update("jax_enable_x64", True)

RADIUS, CLEARANCE = 0.004, 0.005
params = PlanarPCSParams.hanging(
    length=[0.1] * 3,
    radius=RADIUS,
    density=1200.0,
    young_modulus=2e7,
    shear_modulus=7e6,
    reference_strain=[0, 1, 0] * 3,
    material_damping_coefficient=1e5,
)
# A pair of tendons ends with each segment.
routing = ThreadlikeRouting.linear(
    intercept=[[0, 0.004, 0], [0, -0.004, 0]] * 3, end_segment_index=[0, 0, 1, 1, 2, 2]
)
only_bends = PlanarPCSStructure(strain_selector=[True, False, False] * 3)
arm = PlanarPCS(params, only_bends, actuators=ThreadlikeActuator.tendons(routing))

balls = [Sphere(center, 0.02) for center in ([0.0, -0.27], [0.095, -0.175], [-0.09, -0.25])]
limits = dict(avoid=balls, clearance=CLEARANCE)
target = np.array([0.2, -0.16])
heedless = inverse_statics(arm, target, min_effort=1.0)
careful = inverse_statics(arm, target, min_effort=1.0, **limits)
print(f"Reached: {careful.reached}, with tensions of {np.round(careful.u, 1)} N.")

start = inverse_statics(arm, [-0.2, -0.17], min_effort=1.0, **limits)
us = plan_path(arm, start.u, target, **limits)
path = quasi_static(arm, us)
print(f"The path has {len(us)} rows, of which {path.stable.sum()} are stable.")

figure, (one, many) = plt.subplots(1, 2, figsize=(9, 3.8), layout="constrained", sharey=True)
shape = lambda q: np.asarray(arm.forward_kinematics_batched(q, np.linspace(0, 0.3, 60)))[:, 1:]
style = dict(linewidth=5, solid_capstyle="round")
one.plot(*shape(heedless.q).T, color="0.75", label="Without avoid", **style)
one.plot(*shape(careful.q).T, color="C0", label="With avoid", **style)
shapes = np.array([shape(q) for q in path.q])
for points, color in zip(shapes, plt.cm.viridis(np.linspace(0, 0.9, len(us))), strict=True):
    many.plot(*points.T, color=color, linewidth=1.2)
many.plot(*shapes[:, -1].T, "k:", label="The tip's way")
for ax, title in (one, "inverse_statics"), (many, "plan_path"):
    for ball in balls:
        ax.add_patch(plt.Circle(ball.center[:2], ball.radius, color="C3", alpha=0.6))
        ax.add_patch(plt.Circle(ball.center[:2], ball.radius + CLEARANCE, color="C3", fill=False))
    ax.plot(*target, "kx", markersize=9)
    ax.set(title=title, xlabel="x [m]", xlim=(-0.24, 0.24), ylim=(-0.31, 0.02), aspect="equal")
    ax.legend(loc="upper left", frameon=False)
one.set_ylabel("y [m]")
Path("output").mkdir(exist_ok=True)
figure.savefig("output/reach_past_obstacles.png", dpi=90)
