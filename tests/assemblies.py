"""Small assemblies that several tests share, and with them their compiled code."""

import numpy as np

from soromox.environment import Capsule
from soromox.systems import (
    GVS,
    Assembly,
    GVSSegment,
    JointSpec,
    LinkSpec,
    LoopJoint,
    Part,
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
