"""Small assemblies that several tests share, and with them their compiled code."""

from functools import cache

import numpy as np
from robots import articulated, gvs, pcs, rod_a, tendons

from soromox.actuation import Cable
from soromox.environment import Box, Capsule, Sphere
from soromox.systems import (
    GVS,
    Assembly,
    GVSSegment,
    JointSpec,
    LinkSpec,
    LoopJoint,
    Part,
    PointMass,
    RigidBody,
    Site,
    StrainBasisSpec,
)

EI, GJ = 1e6 * np.pi * 0.01**4 / 4, 1e6 / 3 * np.pi * 0.01**4 / 2  # of rod A
LENGTH, MASS_PER_LENGTH = 0.2, 1000 * np.pi * 0.01**2


def slender(order=2, stretch=False, radius=0.01, links=1, eta=1e4):
    """Rod A with only bending and twist, and perhaps stretch."""
    link = LinkSpec.circular(E=1e6, nu=0.5, rho=1000, eta=eta, L=LENGTH / links, r=radius)
    basis = StrainBasisSpec("legendre", [1, 1, 1, stretch, 0, 0], [0, order, order, 0, 0, 0])
    segment = GVSSegment(link, JointSpec.fixed(), basis, max(5, order + 3))
    return GVS.from_segments([segment] * links, base_pose=np.eye(7)[0], actuators=())


@cache
def tree():
    """A floating body with two like fingers, a rod that branches midway, payloads and a cable."""
    finger = rod_a(actuators=tendons((0.006, 0)), length=[0.1]).with_masses(PointMass(0.07, 0.01))
    body = RigidBody(Box([0.01, 0, 0], [0.03, 0.04, 0.01], 0.3), density=900)
    lump = RigidBody(Sphere([0, 0.01, 0], 0.015), mass=0.03)
    flap = RigidBody(Capsule([0, 0, 0], [0.05, 0.01, 0], 0.005), density=2000)
    parts = [
        Part("flap", flap, on=Site("left", 0.04, position=[0, 0, 0.01]), **hinge([1, 2, 2])),
        Part("body", body, on=Site("world", rotation=[0.2, 0, 0.1]), joint=JointSpec.free()),
        Part("lump", lump, on=Site("body", position=[0, 0, 0.02], rotation=[0, 0.4, 0])),
        Part("left", finger, on=Site("lump", position=[0, 0.03, 0], rotation=[0, 1, 0])),
        Part("right", finger, on=Site("body", position=[0, -0.03, 0], rotation=[0.3, 1, 0])),
    ]
    sites = Site("body", position=[0.02, 0, 0]), Site("left", 0.05), Site("right")
    assembly = Assembly(parts, actuators=Cable(sites))
    return assembly.with_masses(PointMass(Site("right"), 0.02, offset=[0, 0.01, 0]))


def hinge(axis):
    joint = JointSpec.revolute(axis, stiffness=[[0.01]])
    return dict(joint=joint, damping=1e-4, drive="force")


def four_bar(damping=None, tilt=0.4):
    """A parallelogram of hinges in a tilted plane, which swings as one pendulum."""
    bar = lambda *end: RigidBody(Capsule([0, 0, 0], end, 0.01), mass=0.1)
    pin, turn = dict(joint=JointSpec.revolute("y"), damping=damping), [0, 0, tilt]
    pivot = [0.2 * np.cos(tilt), 0.2 * np.sin(tilt), 0]
    parts = [
        Part("crank", bar(0, 0, -0.3), on=Site("world", rotation=turn), drive="force", **pin),
        Part("coupler", bar(0.2, 0, 0), on=Site("crank", position=[0, 0, -0.3]), **pin),
        Part("rocker", bar(0, 0, -0.3), on=Site("world", position=pivot, rotation=turn), **pin),
    ]
    ends = Site("coupler", position=[0.2, 0, 0]), Site("rocker", position=[0, 0, -0.3])
    return Assembly(parts, loops=[LoopJoint(*ends, JointSpec.revolute("y"))])
