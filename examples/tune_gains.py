"""Tune a PID by gradient descent through the closed loop. Writes output/tune_gains.png."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure

from soromox import presets
from soromox.analysis import static_equilibrium
from soromox.control import (
    ActuationSpacePIDController,
    PIDControl,
    PIDControllerState,
    ReferenceTrajectory,
)
from soromox.coordinate_transformations import ActuationSpaceDynamics
from soromox.systems import SystemState

jax.config.update("jax_enable_x64", True)

robot = presets.tendon_arm(1).update_params(base_pose=np.sqrt([0.5, 0, 0.5, 0, 0, 0, 0]))
pretension, needed = np.full(3, 30.0), np.array([60.0, 20.0, 20.0])
first, goal = (static_equilibrium(robot, u).q for u in (pretension, needed))
controller = ActuationSpacePIDController(
    ActuationSpaceDynamics(robot), ReferenceTrajectory([0.0], [goal]), PIDControl(1, 1, 1)
)
start = SystemState(0.0, robot.pack_state(first, 0 * first), pretension, PIDControllerState.zero(3))
tip = lambda q: robot.forward_kinematics(q, 0.6)[:3, 3]


def cost(log_gains):
    """The tip's squared error, and a price on tension beyond what the goal needs."""
    gains = dict(zip(("Kp", "Ki", "Kd"), jnp.exp(log_gains), strict=True))
    run = robot.rollout_closed_loop_to(start, controller.update_gains(gains), t1=3.0)
    error = jax.vmap(tip)(run.y[:, : robot.num_dofs]) - tip(goal)
    return jnp.mean(error**2) + 1e-6 * jnp.mean((run.u - needed) ** 2), (run.t, error)


# In logarithms, the gains stay positive and one step size suits all three.
descend = jax.jit(jax.value_and_grad(cost, has_aux=True))
log_gains, responses = np.log([500.0, 1000.0, 10.0]), {}
for step in range(46):
    (value, response), slope = descend(log_gains)
    if step % 15 == 0:
        Kp, Ki, Kd = np.exp(log_gains)
        print(f"step {step:2}: cost {value:.2e}, Kp = {Kp:.0f}, Ki = {Ki:.0f}, Kd = {Kd:.0f}")
        responses[f"step {step}"] = response
    log_gains -= 0.6 * slope / value

figure = Figure(figsize=(7, 4), layout="constrained")
ax = figure.subplots()
for label, (t, error) in responses.items():
    ax.plot(t, 1e3 * np.linalg.norm(error, axis=1), label=label)
ax.set(xlabel="time [s]", ylabel="distance of the tip from its goal [mm]")
ax.legend(frameon=False)
Path("output").mkdir(exist_ok=True)
figure.savefig("output/tune_gains.png")
