"""A catheter is steered round the inside of a vessel. Writes output/contact_catheter.gif."""

import jax
import jax.numpy as jnp
import numpy as np

from soromox.actuation import ThreadlikeActuator, ThreadlikeRouting
from soromox.environment import Contact, Tube
from soromox.rendering import MatplotlibRenderer
from soromox.systems import PCS, PCSParams, SystemState

jax.config.update("jax_enable_x64", True)

# A stiff shaft with a soft end, 0.1 m long and 3 mm thick.
modulus = np.array([4e7, 4e7, 2e7, 1e7])
params = PCSParams.upright(
    length=[0.025] * 4,
    radius=[0.0015] * 4,
    density=[1100] * 4,
    young_modulus=modulus,
    shear_modulus=modulus / 3,
    material_damping_coefficient=1e5,
    reference_strain=[0, 0, 0, 1, 0, 0] * 4,
)
around = 2 * np.pi / 3 * np.arange(3)
offsets = 0.001 * np.column_stack([np.zeros(3), np.cos(around), np.sin(around)])
routing = ThreadlikeRouting.linear(intercept=offsets, end_segment_index=3)
robot = PCS(params, actuators=ThreadlikeActuator.tendons(routing, friction=0.1))

vessel = Contact(Tube([0, 0, 0], [0, 0, 0.11], radius=0.012), friction=0.2)


def tensions(t):
    """Bend the end against the wall, and then sweep it once round [N]."""
    return 1.5 * jnp.tanh(2 * t) * (1 + jnp.cos(np.pi / 2 * t - around))


start = SystemState(0.0, np.zeros(robot.state_size))
path = robot.rollout_to(start, tensions, t1=4.0, loads=vessel)
q, qd, _ = robot.split_state(path.y)

_, forces, depths = jax.vmap(lambda q, qd: vessel.forces(robot, q, qd))(q, qd)
load = np.linalg.norm(forces, axis=-1).sum(axis=-1)
print(f"The wall bears up to {1e3 * load.max():.0f} mN, {1e6 * depths.max():.0f} µm deep.")

MatplotlibRenderer(robot, 360, 480).render_sequence(
    path.t[::8],
    q[::8],
    interval=80,
    record_path="output/contact_catheter.gif",
    loads=vessel,
    trace_tip=True,
)
