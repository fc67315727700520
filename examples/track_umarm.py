"""The UMArm tracks a motion of all twelve joints by computed torque. Writes output/track_umarm.png.

The controller believes the arm to be 15 % lighter than it is, and runs at 500 Hz.
"""

import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure

from soromox import presets
from soromox.control import (
    ConfigurationSpaceComputedTorqueTracker,
    PIDControl,
    PIDControllerState,
    ReferenceTrajectory,
)
from soromox.rendering import MatplotlibRenderer
from soromox.systems import SystemState

jax.config.update("jax_enable_x64", True)
warnings.filterwarnings("ignore", ".*overactuated")  # 24 muscles drive 12 joints

robot = presets.umarm()
model = robot.update_params(mass=0.85 * robot.params.mass)
BIAS = 1.1e5  # Pa, low enough to keep every muscle under its working pressure


def angles(t):
    return 0.12 * jnp.tanh(t) ** 2 * jnp.sin(2 * t + jnp.tile(jnp.array([0, jnp.pi / 2]), 6))


omega = 40.0  # a triple pole of the error, in rad/s
pid = PIDControl(Kp=3 * omega**2, Ki=omega**3, Kd=3 * omega)
tracker = ConfigurationSpaceComputedTorqueTracker(
    model, ReferenceTrajectory([0.0], x_des_fn=angles), pid
)


def controller(state):
    """A muscle only pulls, so add as much of a common pressure as turns no joint."""
    u, rate = tracker(state)
    A, bias = model.actuation_matrix(state.y[:12]), jnp.full(24, BIAS)
    return u + bias - A.T @ jnp.linalg.solve(A @ A.T, A @ bias), rate


start = SystemState(0.0, np.zeros(24), control_state=PIDControllerState.zero(12))
run = robot.rollout_discrete_closed_loop_to(
    start, controller, duration=6.0, control_dt=0.002, save_dt=0.002
)
q, desired = run.y[:, :12], jax.vmap(angles)(run.t)
print(f"The largest joint error is {np.degrees(np.abs(q - desired).max()):.3f}°.")
print(f"The pressures lie between {run.u.min() / 1e3:.0f} and {run.u.max() / 1e3:.0f} kPa.")

figure = Figure(figsize=(10, 5.5), layout="constrained")
axes = figure.subplot_mosaic(
    "ab;ac", width_ratios=[2, 3], per_subplot_kw={"a": {"projection": "3d"}}
)
axes["b"].plot(run.t, np.degrees(q - desired), linewidth=1)
axes["b"].set_ylabel("joint errors [°]")
axes["c"].plot(run.t, run.u / 1e3, linewidth=1)
axes["c"].set(xlabel="time [s]", ylabel="pressures [kPa]")
MatplotlibRenderer(robot).draw(q[-1], axes["a"], actuator_inputs=run.u[-1])
Path("output").mkdir(exist_ok=True)
figure.savefig("output/track_umarm.png")
