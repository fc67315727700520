"""Flat pneumatic fingers squeeze a box too hard. The gradient through the grasp thickens them.

The pressure is given. The design is the fingers' thickness at the root and at the tip, and the aim
is to lift the box with a gentle grip. Writes output/finger_design.gif, with the last design.
"""

import jax
import jax.numpy as jnp
import numpy as np

from soromox.actuation import ThreadlikeActuator, ThreadlikeRouting
from soromox.environment import Box, Contact, Plane
from soromox.rendering import MatplotlibRenderer
from soromox.systems import (
    GVS,
    Assembly,
    GVSSegment,
    JointSpec,
    LinkSpec,
    Part,
    RigidBody,
    Site,
    StrainBasisSpec,
)

jax.config.update("jax_enable_x64", True)

LIFT, PRESSURE, GRIP = 0.02, 4e4, 0.2  # m, Pa, and N from each finger
SIDES = {"left": np.array([1.0, 0, 0]), "right": np.array([-1.0, 0, 0])}
DOWN = np.array([0, 0, -1.0])

link = LinkSpec.rectangular(L=0.08, h=0.012, w=0.02, E=5e5, nu=0.45, rho=1100, eta=5e3)
bending = StrainBasisSpec("legendre", ["kappa_x", "kappa_y", "kappa_z"], 1)
chamber = ThreadlikeActuator.pressure_chambers(
    ThreadlikeRouting.linear(intercept=[0, -0.004, 0]), effective_areas=1e-4
)
finger = GVS.from_segments([GVSSegment(link, JointSpec.fixed(), bending, 5)], actuators=chamber)


def mounted(name: str, outward: np.ndarray) -> Part:
    axes = np.column_stack([DOWN, -outward, np.cross(outward, DOWN)])
    return Part(name, finger, on=Site("palm", position=0.032 * outward, rotation=axes))


above_table = lambda height: Site("world", position=[0, 0, height])
palm = RigidBody(Box([0, 0, 0.004], [0.045, 0.02, 0.004]), mass=0.1)
box = RigidBody(Box([0, 0, 0], [0.02, 0.02, 0.02]), mass=0.02)
scene = Assembly(
    [
        Part("palm", palm, on=above_table(0.1), joint=JointSpec.prismatic("z"), drive="position"),
        *(mounted(name, outward) for name, outward in SIDES.items()),
        Part("box", box, on=above_table(0.02), joint=JointSpec.free()),
    ]
)
contact = Contact(Plane([0, 0, 0], [0, 0, 1]), friction=0.8, self_contact=True, ends="flat")


def u(t):
    ramp = lambda start: jnp.sin(np.pi / 2 * jnp.clip((t - start) / 0.4, 0, 1)) ** 2
    return jnp.array([LIFT * ramp(0.4), PRESSURE * ramp(0), PRESSURE * ramp(0)])


def designed(thickness):
    ends = dict(zip(("height_initial", "height_final"), thickness, strict=True))
    return scene.set({f"{name}.{end}": value for name in SIDES for end, value in ends.items()})


def grasp(thickness):
    """The grip at the end, and the motion."""
    robot, steps = designed(thickness), dict(t1=1.0, save_dt=0.05, solver_dt=0.01)
    path = robot.rollout_to(scene.rest_state(), u, loads=contact, **steps)
    q, qd, _ = robot.split_state(path.y)
    grip = jnp.abs(contact.forces(robot, q[-1], qd[-1]).on("left")[0])
    return grip, (grip, path.t, q)


thickness, evaluate = jnp.array([0.012, 0.012]), jax.jit(jax.jacfwd(grasp, has_aux=True))
for _ in range(5):
    gradient, (grip, t, q) = evaluate(thickness)
    root, tip, height = 1e3 * np.array([*thickness, q[-1, scene.coordinates("box")][5]])
    print(f"{root:.1f} to {tip:.1f} mm lift the box by {height:4.1f} mm, with {grip:.3f} N.")
    robot = designed(thickness)
    thickness += (GRIP - grip) * gradient / (gradient @ gradient)  # the shortest of Newton's steps

MatplotlibRenderer(robot, 480, 400).render_sequence(
    t, q, interval=120, record_path="output/finger_design.gif", loads=contact
)
