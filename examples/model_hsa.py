"""An HSA robot bends as its rods twist, with and without hysteresis. Writes output/hsa.png."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure

from soromox import presets
from soromox.rendering import MatplotlibRenderer
from soromox.systems import SystemState

jax.config.update("jax_enable_x64", True)


def motor_angles(t):
    """Twist the first rod to 180° and back, every 20 s."""
    return jnp.array([jnp.pi * jnp.sin(jnp.pi * t / 20) ** 2, 0.0])


figure = Figure(figsize=(8, 4), layout="constrained")
left, right = figure.subplots(1, 2)
for name in ("fpu_control", "fpu_hysteresis_control"):
    robot = presets.planar_hsa(name)
    start = SystemState(0.0, np.zeros(robot.state_size))
    run = robot.rollout_to(start, motor_angles, t1=60.0, save_dt=0.1)
    q, _, _ = robot.split_state(run.y[400:])  # the last cycle
    height = jax.vmap(robot.forward_kinematics_end_effector)(q)[:, 2]
    right.plot(np.degrees(run.u[400:, 0]), 1e3 * height, label=name)
    print(f"{name}: the end effector travels {1e3 * np.ptp(height):.1f} mm along y.")

right.set(xlabel="motor angle [°]", ylabel="y of the end effector [mm]")
right.legend(frameon=False)
MatplotlibRenderer(robot).draw(q[100], left)
Path("output").mkdir(exist_ok=True)
figure.savefig("output/hsa.png")
