"""A rod of two constant-strain segments, bent into an S and a C. Writes output/pcs.png."""

from pathlib import Path

import jax
import numpy as np

from soromox.actuation import ThreadlikeActuator, ThreadlikeRouting
from soromox.rendering import MatplotlibRenderer, get_color_theme
from soromox.systems import PCS, PCSParams, SystemState

jax.config.update("jax_enable_x64", True)

params = PCSParams.upright(
    length=[0.1, 0.1],
    radius=[0.012, 0.01],
    density=[1000, 1000],
    young_modulus=[1e6, 1e6],
    shear_modulus=[3.3e5, 3.3e5],
    material_damping_coefficient=1e4,
    reference_strain=[0, 0, 0, 1, 0, 0] * 2,
)
# One tendon ends with the first segment. The other, opposite it, runs to the tip.
routing = ThreadlikeRouting.linear(
    intercept=[[0, 0, 0.008], [0, 0, -0.008]], end_segment_index=(0, 1)
)
robot = PCS(params, actuators=ThreadlikeActuator.tendons(routing))

tensions = np.array([[0.0, 0], [32, 14], [0, 8]])
start = SystemState(0.0, np.zeros(robot.state_size))
q = np.array([robot.rollout_to(start, u, t1=5.0).y[-1, : robot.num_dofs] for u in tensions])
for u, strain in zip(tensions, jax.vmap(robot.strain)(q), strict=True):
    print(f"Tensions {u} N give the curvatures {np.round(strain[1::6], 2)} per metre.")

offsets, colors = [[0, 0], [0.14, 0], [0.22, 0]], get_color_theme("soromox:paper")
ax = MatplotlibRenderer(robot, 720, 480).draw(q, base_offsets=offsets, color_config=colors)
Path("output").mkdir(exist_ok=True)
ax.figure.savefig("output/pcs.png")
