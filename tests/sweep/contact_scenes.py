"""Scenes of contact with many shapes: a catheter, a grasp, and objects that a rod pushes."""

import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import trimesh
from robots import STRAIGHT

from soromox.actuation import ThreadlikeActuator, ThreadlikeRouting
from soromox.environment import Box, Capsule, Contact, Cylinder, Mesh, Plane, Tube
from soromox.systems import (
    GVS,
    PCS,
    Assembly,
    GVSSegment,
    JointSpec,
    LinkSpec,
    Part,
    PCSParams,
    PCSStructure,
    RigidBody,
    Site,
    StrainBasisSpec,
)

from .scenes import Draw, loose, pushing, scene, spread


def stroke(distance, start, end):
    """A drive that moves smoothly by that distance between two times."""
    return jax.tree_util.Partial(_stroke, np.array([distance, start, end]))


def _stroke(shape, t):
    distance, start, end = shape
    x = jnp.clip((t - start) / (end - start), 0, 1)
    return distance * x**2 * (3 - 2 * x)


@functools.cache
def vessel(radius=0.004, bend_radius=0.04, sides=16):
    """It runs along x up to the origin, and then turns by a right angle toward y."""
    turn = np.append(0, np.linspace(0, np.pi / 2, 17))
    outward = np.column_stack([np.sin(turn), -np.cos(turn), 0 * turn])
    axis = bend_radius * (outward + [0, 1, 0])
    axis[0, 0] = -0.01
    angle = 2 * np.pi * np.arange(sides)[:, None] / sides
    rings = axis[:, None] + radius * (np.cos(angle) * outward[:, None] + np.sin(angle) * [0, 0, 1])
    a = np.arange(len(turn) * sides).reshape(-1, sides)
    b = np.roll(a, 1, axis=1)
    faces = [np.stack(x, axis=-1) for x in ((a[:-1], b[:-1], a[1:]), (b[:-1], b[1:], a[1:]))]
    return Mesh((rings.reshape(-1, 3), np.reshape(faces, (-1, 3))), inside=True)


@scene
def catheter_in_a_vessel(rng):
    """It is fed through a sheath until the wall of a bend deflects it, while a tendon steers."""
    E, radius, lengths = spread(rng, 3e7, 1e9), 1e-3, [0.02, 0.015, 0.015]
    values = dict(radius=radius, density=1200, young_modulus=E, shear_modulus=E / 2.8)
    params = PCSParams.horizontal(
        length=lengths,
        material_damping_coefficient=E * spread(rng, 3e-4, 3e-3),
        reference_strain=STRAIGHT * 3,
        **{name: [value] * 3 for name, value in values.items()},
    )
    offset = 0.7 * radius
    routing = ThreadlikeRouting.linear(
        intercept=[0, 0, offset], start_segment_index=2, end_segment_index=2
    )
    structure = PCSStructure(strain_selector=([True] * 3 + [False] * 3) * 3)
    rod = PCS(params, structure, actuators=ThreadlikeActuator.tendons(routing))
    on = Site("world", position=[0.005 - sum(lengths), 0, 0])
    feed = stroke(rng.uniform(0.02, 0.03), 0, 0.25)
    robot = Assembly([Part("rod", rod, on=on, joint=JointSpec.prismatic("x"), drive=feed)])
    sheath = Tube([-0.06, 0, 0], [-0.005, 0, 0], 1.3 * radius)
    contact = Contact([vessel(), sheath], friction=rng.uniform(0, 0.4))
    # This tension bends the last segment by a fifth of a radian.
    size = np.array([0.2 * E * np.pi * radius**4 / 4 / (lengths[-1] * offset)])
    return Draw(robot, size * rng.uniform(0, 1), size, loads=(contact,))


@scene
def flat_fingers_lift_a_box(rng):
    """Two of them close on it from either side, and then their palm rises."""
    E, length, thickness, width = spread(rng, 4e5, 4e6), 0.08, rng.uniform(0.012, 0.016), 0.02
    viscosity = E * spread(rng, 3e-3, 2e-2)
    link = LinkSpec.rectangular(
        E=E, nu=0.45, rho=1100, eta=viscosity, L=length, h=thickness, w=width
    )
    basis = StrainBasisSpec("legendre", ["kappa_x", "kappa_y", "kappa_z"], [0, 0, 1, 0, 0, 0])
    offset = 0.4 * thickness
    tendon = ThreadlikeActuator.tendons(ThreadlikeRouting.linear(intercept=[0, offset, 0]))
    finger = GVS.from_segments([GVSSegment(link, JointSpec.fixed(), basis, 5)], actuators=tendon)
    palm = RigidBody(Box([0, 0, 0], [0.04, 0.02, 0.004]), mass=0.1)
    above, lift = Site("world", position=[0, 0, 0.1]), stroke(rng.uniform(0.005, 0.01), 0.08, 0.2)
    parts = [Part("palm", palm, on=above, joint=JointSpec.prismatic("z"), drive=lift)]
    half, down = 0.018, np.array([0, 0, -1.0])
    for name, out in ("left", np.array([-1.0, 0, 0])), ("right", np.array([1.0, 0, 0])):
        position = (half + thickness / 2 + rng.uniform(0.002, 0.004)) * out + 0.004 * down
        axes = np.column_stack([down, -out, np.cross(out, down)])
        parts.append(Part(name, finger, on=Site("palm", position=position, rotation=axes)))
    # This tension would bend a free finger by a radian.
    size = np.full(2, E * width * thickness**3 / 12 / (length * offset))
    mass = size[0] * offset / length / 9.81 * spread(rng, 0.05, 0.15)
    parts.append(loose("box", Box([0, 0, 0], [half, half, 0.025]), [0, 0, 0.025], mass))
    law = dict(friction=rng.uniform(0.6, 1), self_contact=True, ends="flat")
    contact = Contact(Plane([0, 0, 0], [0, 0, 1]), **law)
    u = size * rng.uniform(0.4, 0.6)
    return Draw(Assembly(parts), u, size, "left.young_modulus", (contact,), duration=0.2)


@scene
def rod_pushes_a_capsule(rng):
    """It lies nearly along the rod, and so rolls."""
    size, end = rng.uniform(0.015, 0.03), np.array([0.02, rng.uniform(-0.001, 0.001), 0])
    return pushing(rng, Capsule(-end, end, size), size)


@scene
def rod_pushes_a_cylinder(rng):
    """It stands on one end, and so slides or tips."""
    size = rng.uniform(0.015, 0.03)
    return pushing(rng, Cylinder([0, 0, -size], [0, 0, size], size), size)


@functools.cache
def prism():
    """It has six sides, and stands in the cube from −1 to 1 with an edge toward the rod."""
    shape = trimesh.creation.cylinder(radius=1, height=2, sections=6)
    quarter_turn = np.array([[0, 1, 0], [-1, 0, 0], [0, 0, 1]])
    return Mesh((shape.vertices @ quarter_turn, shape.faces), resolution=0)


@scene
def rod_pushes_a_mesh(rng):
    size = rng.uniform(0.015, 0.03)
    return pushing(rng, eqx.tree_at(lambda mesh: mesh.scale, prism(), jnp.array(size)), size)
