"""A tentacle wraps a bar until it meets its own body. Writes output/contact_tentacle.gif."""

import jax
import jax.numpy as jnp
import numpy as np

from soromox.actuation import ThreadlikeActuator, ThreadlikeRouting
from soromox.environment import Capsule, Contact
from soromox.rendering import CameraConfig, MatplotlibRenderer
from soromox.systems import PCS, PCSParams, SystemState

jax.config.update("jax_enable_x64", True)

ones = np.ones(8)
params = PCSParams.hanging(
    length=0.05 * ones,
    radius=0.008 * ones,
    density=1000 * ones,
    young_modulus=1e6 * ones,
    shear_modulus=1e6 / 3 * ones,
    material_damping_coefficient=1e4,
    reference_strain=[0, 0, 0, 1, 0, 0] * 8,
)
routing = ThreadlikeRouting.linear(intercept=[0, 0.006, 0], end_segment_index=7)
robot = PCS(params, actuators=ThreadlikeActuator.tendons(routing))

bar = Capsule([-0.05, 0.036, -0.18], [0.05, 0.036, -0.18], radius=0.025)
contact = Contact(bar, friction=0.5, self_contact=True)


def tension(t):
    return 30 * jnp.tanh(jnp.array([t]) / 1.5) ** 2


start = SystemState(0.0, np.zeros(robot.state_size))
path = robot.rollout_to(start, tension, t1=3.0, loads=contact)
q, qd, _ = robot.split_state(path.y)

touch = contact.forces(robot, q[-1], qd[-1])
print(f"The bar holds the tentacle with {np.round(touch.forces.sum(axis=0), 2)} N.")
print(f"The deepest contact is {1e3 * touch.depths.max():.2f} mm deep.")

MatplotlibRenderer(robot, 480, 520).render_sequence(
    path.t[::6],
    q[::6],
    interval=60,
    record_path="output/contact_tentacle.gif",
    loads=contact,
    camera_config=CameraConfig(position_offset=(1.0, 0.55, 0.3)),
)
