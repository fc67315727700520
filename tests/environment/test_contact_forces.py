"""The forces of contact in a given state."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from robots import ROBOTS, random_state, rod_a

from soromox import native
from soromox.environment import Box, Capsule, Contact, Plane, Sphere, Tube

K, RADIUS, DEPTH = 1e7, 0.01, 1e-4
ROD, PLANAR_ROD, STRAIGHT = rod_a(2), rod_a(2, planar=True), np.zeros(12)


def total(contact, robot=ROD, q=None, qd=None):
    q = np.zeros(robot.num_dofs) if q is None else q
    return np.asarray(contact.forces(robot, q, qd).forces).sum(axis=0)


def rows(contact, robot, q):
    found = jax.device_get(contact.forces(robot, q))
    return found.points, found.forces, found.depths


def point_force(distance, depth=DEPTH):
    """Of something convex whose centre is that far from the backbone when it just touches.

    The integral of the pressure along a straight rod, to the second term in depth / distance.
    """
    return K * 4 / 3 * depth * np.sqrt(2 * distance * depth) * (1 - 0.55 * depth / distance)


def tip_force(radius):
    """Head on: that of the round end, and that of the backbone just behind it."""
    return K * DEPTH * (2 / 3 * np.sqrt(2 * radius * DEPTH) + DEPTH / 2)


def wire(x, y=-RADIUS - 1e-5 + DEPTH):
    return Capsule([x, y, -1], [x, y, 1], 1e-5)


@pytest.mark.thorough
@pytest.mark.parametrize("name", ROBOTS)
def test_every_family_is_pushed_where_a_ball_dents_it(name):
    robot, q = ROBOTS[name](), 0.3 * random_state(name)[0]
    s = 0.3 * np.sum(robot.segment_length)
    poses = np.array([robot.forward_kinematics(q, s + ds) for ds in (0, 1e-6)])
    here, ahead = np.pad(poses[:, 1:], ((0, 0), (0, 1))) if robot.is_planar else poses[:, :3, 3]
    side = np.cross(ahead - here, [0, 0, 1])
    side /= np.linalg.norm(side)
    radius = np.asarray(robot.cross_section_geometry(q, s)[1])[0]
    contact = Contact(Sphere(here - 1.49 * radius * side, radius / 2))
    (points, forces, depths), tau = rows(contact, robot, q), np.asarray(contact(robot, 0, q))
    d, force = points.shape[1], forces.sum(axis=0)
    assert d == (2 if robot.is_planar else 3)
    assert_allclose(depths.max(), 0.01 * radius, rtol=0.1)
    assert_allclose(force / np.linalg.norm(force), side[:d], atol=0.04)
    assert np.abs(points[depths > 0] - (here - radius * side)[:d]).max() < 0.15 * radius
    expected = force @ np.asarray(robot.jacobian(q, s))[-d:]
    assert_allclose(tau, expected, atol=0.02 * np.abs(expected).max())
    assert all(report.native for report in native.explain(contact, robot, 0, q))


@pytest.mark.parametrize("resolution", [None, 1])
def test_a_thin_wire_meets_the_same_force_everywhere(resolution):
    for x in [0.1, 0.1004, *np.linspace(0.02, 0.195, 23)]:
        force = total(Contact(wire(x), stiffness=K, resolution=resolution))
        assert_allclose(force, [0, point_force(RADIUS), 0], atol=2e-3 * point_force(RADIUS))


def test_the_force_on_a_bent_rod_converges_with_the_resolution():
    bend, angle = 0.04, 1.9
    center = [0, bend] + (bend + RADIUS + 0.005 - DEPTH) * np.array([np.sin(angle), -np.cos(angle)])
    q = np.tile([1 / bend, 0, 0], 2)
    force = lambda n: total(
        Contact(Sphere(center, 0.005), stiffness=K, resolution=n), PLANAR_ROD, q
    )
    angles = np.linspace(-0.2, 0.2, 100_001)
    offsets = bend * np.exp(1j * angles) - (bend + RADIUS + 0.005 - DEPTH)
    pressure = K * np.maximum(RADIUS + 0.005 - np.abs(offsets), 0)
    exact = -np.trapezoid(pressure * np.cos(np.angle(offsets)), bend * angles)
    errors = [abs(np.linalg.norm(force(n)) / exact - 1) for n in (2, None)]
    assert errors[1] < 1e-3 < errors[0] / 10


@pytest.mark.parametrize("lift", [2e-5, 9e-5, 1.1e-4, 2e-4])
def test_a_cell_that_arches_over_a_face_presses_at_both_its_ends(lift):
    """The second cell's ends lie `DEPTH` and `DEPTH - lift` deep, and its middle is clear."""
    curvature, length = 1.0, 0.1
    slope = curvature * length / 2 + lift / length
    normal = np.array([slope, -1]) / np.hypot(slope, 1)
    start = np.array([length, 0])
    wall = Plane(start + (DEPTH - RADIUS) * normal, normal)
    contact = Contact(wall, stiffness=K, resolution=1)
    points, forces, _ = rows(contact, PLANAR_ROD, np.array([0, 0, 0, curvature, 0, 0]))
    x = np.linspace(0, length, 100_001)
    backbone = np.array([np.sin(curvature * x), 1 - np.cos(curvature * x)]) / curvature
    expected = K * np.trapezoid(np.maximum(DEPTH - normal @ backbone, 0), x)
    along = (points + RADIUS * normal - start)[:, 0]
    is_between = (along > 1e-6) & (along < backbone[0, -1] - 1e-6)
    assert_allclose(forces[is_between].sum(axis=0), expected * normal, rtol=0.01)


def test_the_force_does_not_jump_where_two_patches_merge():
    """The cell's arch is pressed onto the wall while it turns, so the damping varies along it."""
    curvature, length = 1.0, 0.1
    normal = np.array([np.sin(curvature * length / 2), -np.cos(curvature * length / 2)])
    q, qd = np.array([0, 0, 0, curvature, 0, 0]), np.array([0, 0, 0, -5.0, 0.1, 0])
    height = curvature * length**2 / 8

    def push(depth):
        wall = Plane(np.array([length, 0]) + (depth - RADIUS) * normal, normal)
        contact = Contact(wall, stiffness=K, damping=300.0, resolution=1)
        return contact.forces(PLANAR_ROD, q, qd).forces.sum(axis=0) @ normal

    depths = np.linspace(0.9, 1.02, 4001) * height
    forces, slopes = jax.jit(jax.vmap(lambda x: jax.jvp(push, (x,), (1.0,))))(depths)
    gains = (slopes[1:] + slopes[:-1]) / 2 * np.diff(depths)
    assert_allclose(np.diff(forces), gains, atol=2e-4 * forces.max())


def test_the_tip_is_round_and_a_mounted_base_may_stand_on_a_wall():
    walls = Plane([0.2 + RADIUS - DEPTH, 0, 0], [-1, 0, 0]), Plane([0, 0, 0], [1, 0, 0])
    points, forces, depths = rows(Contact(walls, stiffness=K), ROD, STRAIGHT)
    assert_allclose(forces.sum(axis=0), [-tip_force(RADIUS), 0, 0], atol=1e-12)
    assert_allclose(points[depths.argmax()], [0.21, 0, 0], atol=DEPTH)


def test_a_face_and_a_bore_push_in_proportion_to_the_length_that_they_touch():
    box = Box([0.1, -0.02 + DEPTH, 0], [0.03, 0.01, 1])
    tube = Tube([0.07, 0.01 + DEPTH, 0], [0.13, 0.01 + DEPTH, 0], 0.02)
    for obstacle in box, tube:
        expected = [0, K * DEPTH * 0.06 + point_force(RADIUS), 0]
        assert_allclose(total(Contact(obstacle, stiffness=K)), expected, atol=0.2)


def test_a_function_is_an_obstacle_like_any_other():
    center = np.array([0.15, -0.0299, 0])
    by_function = total(Contact(lambda x: jnp.linalg.norm(x - center) - 0.02, stiffness=K))
    assert_allclose(by_function[1], point_force(0.03), rtol=2e-3)


def test_a_planar_robot_meets_the_slice_of_an_obstacle():
    ball = lambda y, z, radius: total(
        Contact(Sphere([0.15, y, z], radius), stiffness=K), PLANAR_ROD
    )
    assert_allclose(ball(-0.0399, 0.04, 0.05), ball(-0.0399, 0, 0.03), rtol=1e-3, atol=1e-6)
    assert_allclose(ball(-0.0399, 0, 0.03)[1], point_force(0.04), rtol=2e-3)
    assert not ball(-0.004, 0.003, 0.002).any()


def test_friction_acts_on_the_surface_and_damping_never_pulls():
    contact, push = (
        Contact(wire(0.15), stiffness=K, friction=0.5),
        total(Contact(wire(0.15), stiffness=K))[1],
    )
    twisting, shearing = np.eye(12)[[0, 4]]
    assert_allclose(total(contact, qd=1e3 * twisting), [0, push, push / 2], atol=5e-3 * push)
    assert_allclose(contact(ROD, 0, STRAIGHT, 1e3 * twisting)[0], -0.1 * RADIUS * push / 2, 5e-3)
    assert_allclose(total(contact, qd=-0.01 * shearing)[1], 1.3 * push, rtol=5e-3)
    assert not total(contact, qd=shearing).any()


def test_a_moving_obstacle_drags_the_robot_along():
    slab = Box(lambda t: jnp.array([0.1 + t, -0.02 + DEPTH, 0]), [1, 0.01, 1])
    force = total(Contact(slab, friction=0.5))
    assert_allclose(force, [force[1] / 2, force[1], 0], rtol=1e-6)
    assert force[1] > 0


class TestSelfContact:
    robot, contact = (
        rod_a(2, length=[0.1, 0.15]),
        Contact(self_contact=True, friction=0.5, stiffness=K),
    )

    def test_a_rod_that_is_only_bent_does_not_touch_itself(self):
        for q in STRAIGHT, np.array([0, 0, 0, -0.2, 0, 0] * 2), np.eye(12)[2] * 35:
            assert not np.any(self.contact.forces(self.robot, q).depths)

    def test_a_curled_tip_pushes_the_body_and_is_pushed_back(self):
        kappa = 2 * np.pi * 0.75 / 0.15  # three quarters of a circle, and then down on the rod
        radius = (1 / kappa + DEPTH) / 2
        robot = self.robot.update_params(radius=[radius, radius])
        q, qd = np.eye(12)[8] * kappa, np.random.default_rng(0).normal(size=12) * 1e-3
        points, forces, depths = rows(self.contact, robot, q)
        assert_allclose(depths.max(), DEPTH, rtol=0.02)
        assert_allclose(points[depths.argmax()], [0.1 - 1 / kappa, radius, 0], atol=2 * DEPTH)
        assert_allclose([forces.sum(axis=0), np.cross(points, forces).sum(axis=0)], 0, atol=1e-12)
        push = np.abs(forces[:, 1]).sum() / 2
        assert_allclose(push, tip_force(radius), rtol=0.01)
        s = 0.1 - 1 / kappa
        parting = robot.jacobian(q, 0.25)[4] - robot.jacobian(q, s)[4]
        elastic = self.contact(robot, 0, q)
        assert_allclose(elastic, push * parting, atol=2e-3 * np.abs(elastic).max())
        assert (self.contact(robot, 0, q, qd) - elastic) @ qd < 0

    def test_a_tip_wedged_between_two_places_of_its_body_is_pushed_by_both(self):
        """A thin rod spirals inward, and its thick end lies between the legs of its first bend."""
        thin, tip = RADIUS / 5, 0.03
        bend = RADIUS + thin - DEPTH
        lengths = [0.15, np.pi * bend, 0.12, np.pi * bend / 2, 0.03, tip]
        robot = rod_a(6, planar=True, length=lengths, radius=[thin] * 5 + [RADIUS])
        q = np.kron([0, 1 / bend, 0, 2 / bend, 0, 0], [1, 0, 0])
        points, forces, _ = rows(self.contact, robot, q)
        for is_on_leg in points[:, 1] < bend, points[:, 1] > bend:
            push = np.abs(forces[is_on_leg, 1]).sum() / 2
            assert_allclose(push, K * DEPTH * tip + point_force(RADIUS) / 2, rtol=0.01)
