"""A catheter is fed into a vessel, and steered into one of its two branches.

The vessel is a mesh with open ends, which this program generates; one from a scan would be given
by its path. Writes output/contact_catheter.gif.
"""

import igl
import jax
import jax.numpy as jnp
import numpy as np

from soromox.actuation import ThreadlikeActuator, ThreadlikeRouting
from soromox.environment import Capsule, Contact, Mesh
from soromox.rendering import MatplotlibRenderer
from soromox.systems import PCS, Assembly, JointSpec, Part, PCSParams, Site

jax.config.update("jax_enable_x64", True)


def branching_vessel():
    """A trunk along z that forks 70 mm up. Its three ends are cut off by the edges of the grid."""
    fork = [0, 0, 0.07]
    pipes = [Capsule([0, 0, -1], fork, 0.007)]
    pipes += [Capsule(fork, [side * 0.5, 0, 1], 0.005) for side in (-1, 1)]
    counts = 81, 21, 121
    points = 1e-3 * (np.indices(counts).T.reshape(-1, 3) - [40, 10, 0])
    distances = jnp.stack([jax.vmap(pipe.distance)(points) for pipe in pipes])
    blended = -1e-3 * jax.nn.logsumexp(-distances / 1e-3, axis=0)
    return igl.marching_cubes(np.asarray(blended), points, *counts, 0.0)[:2]


# A stiff shaft with a soft end, 0.1 m long and 3 mm thick. One tendon bends only that end.
modulus = np.array([4e7, 4e7, 2e7, 1e7, 5e6])
params = PCSParams.upright(
    length=[0.03, 0.025, 0.015, 0.015, 0.015],
    radius=[0.0015] * 5,
    density=[1100] * 5,
    young_modulus=modulus,
    shear_modulus=modulus / 3,
    material_damping_coefficient=1e5,
    reference_strain=[0, 0, 0, 1, 0, 0] * 5,
)
routing = ThreadlikeRouting.linear(
    intercept=[0, 0, 0.001], start_segment_index=4, end_segment_index=4
)
catheter = PCS(params, actuators=ThreadlikeActuator.tendons(routing))
inlet = Site("world", position=[0, 0, -0.05], rotation=[0, -np.pi / 2, 0])
robot = Assembly(
    [Part("tube", catheter, on=inlet, joint=JointSpec.prismatic("x"), drive="position")]
)
vessel = Contact(Mesh(branching_vessel(), inside=True), friction=0.1)


def u(t):
    """The length fed in [m]; and the tendon's tension [N], which is let go after the fork."""
    return jnp.array([0.06 * jnp.sin(np.pi / 8 * t) ** 2, 0.9 * jnp.exp(-(((t - 1.6) / 0.8) ** 2))])


path = robot.rollout_to(robot.rest_state(), u, t1=4.0, save_dt=0.1, loads=vessel)
q, qd, _ = robot.split_state(path.y)

touch = jax.vmap(lambda q, qd: vessel.forces(robot, q, qd))(q, qd)
load = np.linalg.norm(touch.forces, axis=-1).sum(axis=-1)
tip = robot.forward_kinematics(q[-1], Site("tube"))[:3, 3]
print(f"The tip ends at {np.round(1e3 * tip)} mm.")
print(f"The wall bears up to {1e3 * load.max():.0f} mN, {1e6 * touch.depths.max():.0f} µm deep.")

MatplotlibRenderer(robot, 400, 520).render_sequence(
    path.t, q, interval=100, record_path="output/contact_catheter.gif", loads=vessel
)
