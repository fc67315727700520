"""A hand lifts a ball from a table and holds it for ten seconds. Writes output/grasp_ball.gif."""

import jax
import jax.numpy as jnp
import numpy as np

from soromox import presets
from soromox.environment import Contact, Plane, Sphere
from soromox.rendering import MatplotlibRenderer
from soromox.systems import JointSpec, Part, RigidBody, Site

jax.config.update("jax_enable_x64", True)

ball = RigidBody(Sphere([0, 0, 0], 0.025), mass=0.02)
on_table = Site("world", position=[0, 0, 0.11])
scene = presets.hand().with_parts(Part("ball", ball, on=on_table, joint=JointSpec.free()))
table = Plane([0, 0, 0.085], [0, 0, 1])
contact = Contact(table, friction=0.8, self_contact=True, creep_speed=0)


def u(t):
    """The palm's lift [m], and then each tendon's tension [N]."""
    lift, tension = 0.05 * jnp.sin(jnp.clip(t - 0.5, 0, np.pi / 2)) ** 2, 4 * jnp.tanh(5 * t)
    return jnp.array([lift, tension, tension, tension])


# The rows are close while the hand moves, and a second apart while it holds.
times = np.concatenate([np.arange(0, 2.2, 0.08), np.arange(3.0, 14.0)])
path = scene.rollout_to(scene.rest_state(), u, save_ts=times, loads=contact)
q, _, _ = scene.split_state(path.y)

height = q[:, scene.coordinates("ball")][:, 5]
grip = jnp.linalg.norm(contact.forces(scene, q[-1]).on("finger_0"))
print(f"The ball is {1e3 * height[-1]:.0f} mm up, and each finger presses with {grip:.2f} N.")
print(f"In the last ten seconds it has slipped by {1e6 * abs(height[-1] - height[-11]):.2f} µm.")

MatplotlibRenderer(scene, 480, 480).render_sequence(
    path.t, q, interval=100, record_path="output/grasp_ball.gif", loads=contact
)
