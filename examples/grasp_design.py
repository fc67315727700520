"""Fingers that are too stiff drop a ball. The gradient through the grasp finds better ones.

The tendons' tension is given. The design is the modulus of the fingers' two segments, and the aim
is to lift the ball with a gentle grip. Writes output/grasp_design.gif, with both designs.
"""

import jax
import jax.numpy as jnp
import numpy as np

from soromox import presets
from soromox.environment import Contact, Plane, Sphere
from soromox.rendering import MatplotlibRenderer
from soromox.systems import JointSpec, Part, RigidBody, Site

jax.config.update("jax_enable_x64", True)

LIFT, GRIP = 0.02, 0.2  # m, and N from each finger
FINGERS = "finger_0", "finger_1", "finger_2"

ball = RigidBody(Sphere([0, 0, 0], 0.025), mass=0.02)
on_table = Site("world", position=[0, 0, 0.11])
scene = presets.hand().with_parts(Part("ball", ball, on=on_table, joint=JointSpec.free()))
contact = Contact(Plane([0, 0, 0.085], [0, 0, 1]), friction=0.8, self_contact=True)


def u(t):
    lift = LIFT * jnp.sin(jnp.clip(4 * (t - 0.3), 0, np.pi / 2)) ** 2
    return jnp.append(lift, jnp.full(3, 4 * jnp.tanh(10 * t)))


def grasp(design):
    """The grip at the end, and the motion. `design` is the logarithm of the moduli."""
    robot = scene.set({f"{name}.young_modulus": jnp.exp(design) for name in FINGERS})
    steps = dict(t1=0.8, save_dt=0.04, solver_dt=0.01)
    path = robot.rollout_to(scene.rest_state(), u, loads=contact, **steps)
    q, qd, _ = robot.split_state(path.y)
    grip = jnp.linalg.norm(contact.forces(robot, q[-1], qd[-1]).on("finger_0"))
    return grip, (grip, path.t, q)


design, motions = jnp.log(jnp.array([4e6, 4e6])), []
evaluate = jax.jit(jax.jacfwd(grasp, has_aux=True))
for _ in range(4):
    gradient, (grip, t, q) = evaluate(design)
    moduli, height = np.round(np.exp(design) / 1e6, 2), q[-1, scene.coordinates("ball")][5]
    print(f"E = {moduli} MPa lifts the ball by {1e3 * height:4.1f} mm, with {grip:.3f} N.")
    motions.append(q)
    design += (GRIP - grip) * gradient / (gradient @ gradient)  # the shortest of Newton's steps

MatplotlibRenderer(scene, 640, 400, grid_spacing=(0.15, 0.15)).render_sequence(
    t,
    jnp.stack([motions[0], motions[-1]]),
    interval=120,
    record_path="output/grasp_design.gif",
    loads=contact,
)
