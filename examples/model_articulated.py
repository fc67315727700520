"""A sprung pendulum swings, and the UMArm bends under pressure. Writes output/articulated.png."""

from pathlib import Path

import jax
import numpy as np
from matplotlib.figure import Figure

from soromox import presets
from soromox.rendering import MatplotlibRenderer
from soromox.systems import Pendulum, PendulumParams, SystemState

jax.config.update("jax_enable_x64", True)

params = PendulumParams.hanging(
    mass=[0.5, 0.3],
    length=[0.3, 0.2],
    center_of_mass_length=[0.15, 0.1],
    moment_inertia=[0.004, 0.001],
    radius=[0.012, 0.01],
    joint_stiffness=0.1 * np.eye(2),
    joint_damping=np.zeros((2, 2)),
    joint_rest_configuration=[0, 0],
)
pendulum = Pendulum(params)
swing = pendulum.rollout_to(SystemState(0.0, np.array([1.0, 0.5, 0, 0])), t1=0.6)
q, qd, _ = pendulum.split_state(swing.y)
drift = np.ptp(jax.vmap(pendulum.total_energy)(q, qd))
print(f"The undamped pendulum keeps its energy to {drift:.0e} J.")

arm = presets.umarm()
pressures = np.tile([0, 0, 4e4, 0], 6)  # Pa, four muscles to a joint
angles = arm.rollout_to(SystemState(0.0, np.zeros(24)), pressures, t1=5.0).y[-1, :12]
print("The joints of the UMArm turn to", np.degrees(angles).round(1), "degrees.")

figure = Figure(figsize=(9, 5), layout="constrained")
MatplotlibRenderer(pendulum).draw(q[::12], figure.add_subplot(121), base_offsets=np.zeros((6, 2)))
MatplotlibRenderer(arm).draw(angles, figure.add_subplot(122, projection="3d"))
Path("output").mkdir(exist_ok=True)
figure.savefig("output/articulated.png")
