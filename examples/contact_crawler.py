"""A flat strip crawls, as a wave of bending runs along it. Writes output/contact_crawler.gif."""

import jax
import jax.numpy as jnp
import numpy as np

from soromox.actuation import ThreadlikeActuator, ThreadlikeRouting
from soromox.environment import Contact, Plane
from soromox.rendering import MatplotlibRenderer
from soromox.systems import GVS, GVSSegment, JointSpec, LinkSpec, StrainBasisSpec

jax.config.update("jax_enable_x64", True)

COUNT, THICKNESS = 6, 0.006
link = LinkSpec.rectangular(E=1e6, nu=0.45, rho=1100, eta=1e4, L=0.025, h=0.024, w=THICKNESS)
segment = GVSSegment(link, JointSpec.fixed(), StrainBasisSpec("legendre", ["kappa_y"], 0), 5)

# Each segment has a muscle along its back, and one along its belly.
owners = np.tile(np.arange(COUNT), 2)
sides = np.repeat([[0, 0, 0.0025], [0, 0, -0.0025]], COUNT, axis=0)
muscles = ThreadlikeRouting.linear(
    intercept=sides, start_segment_index=owners, end_segment_index=owners
)
crawler = GVS.from_segments(
    [segment] * COUNT,
    base_pose=[1, 0, 0, 0, 0, 0, THICKNESS / 2],
    actuators=ThreadlikeActuator.tendons(muscles),
).floating()
floor = Contact(Plane([0, 0, 0], [0, 0, 1]), friction=0.8, resolution=2)


def tensions(t):
    """A wave of four segments' length, which runs towards the head once a second [N]."""
    wave = 5 * jnp.tanh(2 * t) * jnp.sin(2 * np.pi * (t - np.arange(COUNT) / 4))
    return jnp.maximum(jnp.concatenate([wave, -wave]), 0)


path = crawler.rollout_to(crawler.rest_state(), tensions, t1=4.0, save_dt=0.1, loads=floor)
q, _, _ = crawler.split_state(path.y)
travel = crawler.center_of_mass(q[-1]) - crawler.center_of_mass(q[0])
print(f"In four waves it has crawled {1e3 * travel[0]:.0f} mm.")

MatplotlibRenderer(crawler, 560, 380).render_sequence(
    path.t, q, interval=100, record_path="output/contact_crawler.gif", loads=floor
)
