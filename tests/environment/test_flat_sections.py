"""Rectangular and elliptical sections touch with their own shape."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from soromox.environment import Box, Contact, Plane, Sphere, Tube
from soromox.systems import (
    GVS,
    Assembly,
    GVSSegment,
    JointSpec,
    LinkSpec,
    Part,
    Site,
    StrainBasisSpec,
    SystemState,
)

A, B = 0.012, 0.003  # half the sizes along y and z
RUBBER = dict(E=1e6, nu=0.5, rho=1000, eta=1e4, L=0.1)
LINKS = {
    "rectangle": LinkSpec.rectangular(h=2 * A, w=2 * B, **RUBBER),
    "ellipse": LinkSpec.elliptical(a=A, b=B, **RUBBER),
}


def strip(kind, joint="free"):
    segment = GVSSegment(
        LINKS[kind], JointSpec(joint), StrainBasisSpec("legendre", ["kappa_y"], 0), 5
    )
    return GVS.from_segments([segment], base_pose=np.eye(7)[0], actuators=())


def deepest(obstacle, kind):
    contact = Contact(obstacle, resolution=4)
    return contact.forces(strip(kind, "fixed"), np.zeros(1)).depths.max()


@pytest.mark.parametrize("angle", [0.0, 0.3, 1.0, np.pi / 2])
def test_a_section_reaches_a_plane_as_far_as_its_outline(angle):
    y, z, depth = np.sin(angle), np.cos(angle), 3e-4
    corner = 0.1 * B * (y + z - 1)  # which its rounding takes off
    for kind, reach in dict(
        rectangle=A * y + B * z - corner, ellipse=np.hypot(A * y, B * z)
    ).items():
        normal = np.array([0, y, z])
        assert_allclose(deepest(Plane((depth - reach) * normal, normal), kind), depth, 1e-3)


@pytest.mark.parametrize("y", [0.0, 0.004, -0.008])
def test_a_ball_finds_a_flat_side_anywhere(y):
    ball = Sphere([0.06, y, B + 0.01 - 5e-4], 0.01)
    assert abs(deepest(ball, "rectangle") - 5e-4) < 0.02 * B


@pytest.mark.thorough
@pytest.mark.parametrize("kind", LINKS)
def test_a_tilted_strip_comes_to_lie_flat(kind):
    # The law is given for the ellipse, since its tilt at the end depends on its phase.
    law = dict(damping=300.0, creep_speed=1e-3) if kind == "ellipse" else {}
    contact = Contact(Plane([0, 0, -0.008], [0, 0, 1]), friction=0.5, resolution=4, **law)
    robot, start = strip(kind), SystemState(0.0, np.pad([0.3], (0, 13)))
    y = robot.rollout_to(start, save_ts=np.linspace(0.005, 3.0, 600), loads=contact).y
    if kind == "ellipse":
        amplitudes = np.abs(y[:, 0]).reshape(6, -1).max(axis=1)
        assert np.all(np.diff(amplitudes) < 0)
    q = y[-1, :7]
    pose = robot.forward_kinematics(q, 0.05)
    tilt = pose[2, 1]
    assert abs(tilt) < (1e-3 if kind == "rectangle" else 0.1)  # An ellipse rocks for long.
    assert abs(pose[2, 3] + 0.008 - np.hypot(A * tilt, B * pose[2, 2])) < 2e-5


@pytest.mark.thorough
@pytest.mark.parametrize("kind, mode", [("ellipse", jax.jacrev), ("rectangle", jax.jacfwd)])
def test_the_derivative_follows_the_deepest_disc_and_the_finer_sum(kind, mode):
    """A ball presses on the strip beside its middle, and the strip overhangs the edge of a box."""
    box = Box([0, 0, -0.01 - B + 1e-4], [0.04, 0.03, 0.01])
    contact = Contact([Sphere([0.06, 0.003, B + 0.0095], 0.01), box], resolution=4)
    robot, q = strip(kind), np.array([0.01, 1e-3, 0.02, 0, 0, 0, 0.01])
    force = jax.jit(lambda q: contact.forces(robot, q).forces.sum(axis=0))
    steps = 1e-8 * np.eye(7)
    expected = np.stack([force(q + x) - force(q - x) for x in steps], axis=1) / 2e-8
    sizes = np.abs(expected).max(axis=0)
    assert_allclose(jax.jit(mode(force))(q) / sizes, expected / sizes, atol=1e-3)


@pytest.mark.thorough
@pytest.mark.parametrize("kind", LINKS)
def test_a_strip_comes_to_rest_in_a_bore(kind):
    """Both its edges touch, and each has to keep its force when the other gets deeper."""
    contact = Contact(Tube([-1, 0, 0], [1, 0, 0], 1.3 * A), friction=0.1, resolution=4)
    start = SystemState(0.0, np.pad([0.02, 0, 0, 0, 0, -0.005], (0, 8)))
    y = strip(kind).rollout_to(start, t1=2.0, loads=contact, max_steps=20_000).y[-1]
    assert abs(y[0]) < 0.15 and np.abs(y[10:13]).max() < 1e-3


@pytest.mark.thorough
def test_two_flat_fingers_meet_face_to_face():
    above = Site("world", position=[0, 0.002, 2 * B - 1e-4])
    finger = strip("rectangle", "fixed")
    robot = Assembly(
        [Part("a", finger), Part("b", finger, on=above, joint=JointSpec.prismatic("z"))]
    )
    contact = Contact(self_contact=True, resolution=4)
    assert_allclose(contact.forces(robot, np.zeros(3)).depths.max(), 1e-4, 1e-3)
    assert not contact.forces(robot, np.array([0, 2e-4, 0])).forces.any()
