"""A drone flies half a metre sideways, and the soft trunk under it curls and swings."""

from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

from soromox import presets
from soromox.rendering import MatplotlibRenderer
from soromox.systems import Site

jax.config.update("jax_enable_x64", True)

robot = presets.flying_arm()
drone, goal = robot.coordinates("drone"), np.array([0.5, 0.0, 0.0])
mass = robot.inertia_matrix(np.zeros(robot.num_dofs))[3, 3]


def controller(state):
    """The rotors push only along the drone's own z, so it has to lean toward where it is going."""
    q, qd, _ = robot.split_state(state.y)
    (turn, shift), (spin, speed) = jnp.split(q[drone], 2), jnp.split(qd[drone], 2)
    wanted = 6.0 * (goal - shift) - 4.5 * speed + np.array([0, 0, 9.81])
    lean = jnp.cross(np.array([0.0, 0.0, 1.0]), wanted) / jnp.linalg.norm(wanted)
    up = robot.forward_kinematics(q, Site("drone"))[:3, 2]
    moment, thrust = 3.0 * (lean - turn) - 0.3 * spin, mass * (wanted @ up) * up
    return jnp.concatenate([moment, thrust, jnp.array([0.0, 14 * jnp.tanh(state.t), 0.0])]), None


path = robot.rollout_closed_loop_to(robot.rest_state(), controller, t1=3.0)
q, _, _ = robot.split_state(path.y)
print(f"The drone ends {1e3 * np.linalg.norm(q[-1, drone][3:] - goal):.0f} mm from its goal.")

figure, ax = plt.subplots(figsize=(7.5, 5), subplot_kw={"projection": "3d"})
MatplotlibRenderer(robot).draw(q[np.array([0, 60, -1])], ax, base_offsets=np.zeros((3, 3)))
ax.set_title("After 0, 0.6 and 3 s")
Path("output").mkdir(exist_ok=True)
figure.savefig("output/assembly_drone.png", dpi=90)
