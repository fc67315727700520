"""The tip of a hanging tendon arm tracks a circle. Writes two pictures to output/."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from soromox import presets
from soromox.control import (
    OperationalSpaceSynergisticController,
    PIDControl,
    PIDControllerState,
    ReferenceTrajectory,
)
from soromox.coordinate_transformations import OperationalSpaceDynamics
from soromox.rendering import MatplotlibRenderer, plot_trajectory
from soromox.systems import SystemState

jax.config.update("jax_enable_x64", True)

robot = presets.tendon_arm().update_params(base_pose=np.sqrt([0.5, 0, 0.5, 0, 0, 0, 0]))
tip = OperationalSpaceDynamics(robot, 0.6, task_selector=[False] * 3 + [True] * 3)


def pose(t):
    """Spiral out to a circle of 0.15 m, high enough that every tendon stays taut."""
    radius, height = 0.15 * jnp.tanh(t) ** 2, -0.6 + 0.06 * jnp.tanh(2 * t)
    return jnp.array([0, 0, 0, radius * jnp.cos(2 * t), radius * jnp.sin(2 * t), height])


reference = ReferenceTrajectory([0.0], x_des_fn=pose, rotation_representation="rotation_vector")
# The law has no model of the arm's stiffness, so the gains must overcome it.
controller = OperationalSpaceSynergisticController(tip, reference, PIDControl(3e4, 3e5, 300))
start = SystemState(0.0, np.zeros(robot.state_size), control_state=PIDControllerState.zero(3))
run = robot.rollout_closed_loop_to(start, controller, t1=8.0)

q, _, _ = robot.split_state(run.y)
actual, desired = jax.vmap(tip.operational_space_coordinates)(q), jax.vmap(pose)(run.t)[:, 3:]
error, u = np.linalg.norm(actual - desired, axis=1)[run.t > 3], run.u[run.t > 3]
print(f"On the circle the tip is at most {1e3 * error.max():.2f} mm from its reference.")
print(f"The tensions there lie between {u.min():.0f} and {u.max():.0f} N.")

Path("output").mkdir(exist_ok=True)
ax = MatplotlibRenderer(robot).draw(
    q[-1],
    actuator_inputs=run.u[-1],
    static_spheres_positions=desired[-315::9],
    static_spheres_radii=0.004,
)
ax.plot(*actual.T, color="0.25", linewidth=1, zorder=4)
ax.figure.savefig("output/track_circle.png")
plot_trajectory(robot, run).savefig("output/track_circle_plots.png")
