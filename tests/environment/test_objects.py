"""Rigid objects, and contact between the parts of an assembly."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sweep.scenes import Material, loose, rod

from soromox import load, presets, save
from soromox.environment import Box, Capsule, Contact, Plane, Sphere
from soromox.systems import (
    GVS,
    Assembly,
    GVSSegment,
    JointSpec,
    LinkSpec,
    Part,
    PointMass,
    RigidBody,
    Site,
    StrainBasisSpec,
    SystemState,
)

G, MU, ORIGIN = 9.81, 0.5, [0, 0, 0]
FLOOR = Plane(ORIGIN, [0, 0, 1])
BALL, BRICK = Sphere(ORIGIN, 0.02), Box(ORIGIN, [0.04, 0.03, 0.02])
STICKING = Contact(FLOOR, friction=MU, creep_speed=0)
ROD = rod(Material(1e6, 1e3, 0.01, 1e4), (), segments=1, base_pose=np.eye(7)[0])


def on_incline(shape, angle):
    """It stands on the floor, and gravity is tilted towards x."""
    gravity = G * np.array([np.sin(angle), 0, -np.cos(angle)])
    return Assembly([loose("object", shape, [0, 0, 0.02], 0.1)], gravity=gravity)


def run(robot, contact, times, qd=None):
    start = SystemState(0.0, np.append(np.zeros(robot.num_dofs), qd or np.zeros(robot.num_dofs)))
    return robot.rollout_to(start, save_ts=np.array(times), loads=contact)


def travel(robot, path):
    """Of the last part, along x."""
    place = lambda y: robot.forward_kinematics(y[: robot.num_dofs], Site(robot.parts[-1].name))
    return np.array([place(y)[0, 3] for y in path.y])


def acceleration(robot, contact):
    return np.diff(travel(robot, run(robot, contact, [0.1, 0.2, 0.3])), 2)[0] / 0.1**2


@pytest.mark.thorough
def test_a_ball_rolls_down_an_incline():
    assert_allclose(acceleration(on_incline(BALL, 0.3), STICKING), 5 / 7 * G * np.sin(0.3), 3e-3)


@pytest.mark.thorough
def test_a_box_slides_above_the_friction_angle():
    expected = G * (np.sin(0.6) - MU * np.cos(0.6))
    assert_allclose(acceleration(on_incline(BRICK, 0.6), STICKING), expected, 1e-3)


@pytest.mark.parametrize("share", [0.5, 0.95])
def test_a_box_stays_below_the_friction_angle(share):
    robot = on_incline(BRICK, np.arctan(share * MU))
    assert abs(np.diff(travel(robot, run(robot, STICKING, [0.1, 0.2, 10.2])))[1]) < 1e-5


def test_a_thrown_box_stops_where_coulomb_says_and_a_continued_rollout_agrees():
    robot = on_incline(BRICK, 0.0)
    path = run(robot, STICKING, [0.02, 0.05, 1.0], [0, 0, 0, 0.5, 0, 0])
    assert_allclose(travel(robot, path)[-1], 0.5**2 / (2 * MU * G), 2e-3)
    middle = jax.tree.map(lambda x: x[1], path)
    continued = robot.rollout_to(middle, save_ts=np.array([0.1, 0.5, 1.0]), loads=STICKING)
    assert_allclose(travel(robot, continued)[-1], travel(robot, path)[-1], 1e-3)


@pytest.mark.parametrize("stiffness", [1e8, 1e10])
def test_a_box_slides_on_a_hard_floor_without_chatter(stiffness):
    """It sinks in by nanometres. With `damping=300`, it would hop."""
    robot = on_incline(BRICK, 0.0)
    contact = Contact(FLOOR, friction=0.7, creep_speed=0, stiffness=stiffness)
    path = run(robot, contact, [0.01, 0.02, 0.03], [0, 0, 0, 0.1, 0.5, 0])
    for q, qd in zip(*robot.split_state(path.y)[:2], strict=True):
        assert_allclose(contact.forces(robot, q, qd).on("object")[2], 0.1 * G, 1e-3)


@pytest.mark.thorough
def test_a_flat_rod_slides_without_chatter():
    link = LinkSpec.rectangular(E=1e6, nu=0.4, rho=1e3, eta=100, L=0.1, h=0.02, w=0.01)
    basis = StrainBasisSpec("legendre", [1, 1, 1, 0, 0, 0], [0] * 6)
    bar = GVS.from_segments([GVSSegment(link, JointSpec.fixed(), basis, 5)])
    on_floor = Site("world", position=[0, 0, 0.005])
    robot = Assembly([Part("bar", bar, on=on_floor, joint=JointSpec.free())])
    contact = Contact(FLOOR, friction=0.7, creep_speed=0, resolution=4)
    path = run(robot, contact, [0.02, 0.03, 0.04], [0, 0, 0, 0.1, 0.5, 0, 0, 0, 0])
    for q, qd in zip(*robot.split_state(path.y)[:2], strict=True):
        assert_allclose(contact.forces(robot, q, qd).on("bar")[2], 0.02 * G, 1e-3)


def test_a_box_that_starts_inside_the_floor_gets_out():
    robot, sunk = on_incline(BRICK, 0.0), np.array([0, 0, 0, 0, 0, -1e-3])
    contact = Contact(FLOOR, friction=0.7, creep_speed=0, stiffness=1e8)
    start = SystemState(0.0, np.append(sunk, np.zeros(6)))
    path = robot.rollout_to(start, save_ts=np.array([0.1, 0.3, 0.6]), loads=contact)
    assert abs(path.y[-1, 5]) < 1e-6


def test_a_given_damping_holds_for_a_box_on_a_hard_floor():
    robot, sunk = on_incline(BRICK, 0.0), np.array([0, 0, 0, 0, 0, -1e-6])
    contact = Contact(FLOOR, friction=0.7, creep_speed=0, stiffness=1e8, damping=300)
    at_rest, sinking = (contact.forces(robot, sunk, x * sunk).on("object")[2] for x in (0, 1e4))
    assert_allclose(sinking / at_rest, 1 + 300 * 0.01)


@pytest.mark.thorough
def test_the_stopping_distance_has_the_derivative_of_coulombs_law():
    robot = on_incline(BRICK, 0.0)

    def distance(friction):
        contact = Contact(FLOOR, friction=friction, creep_speed=0)
        return run(robot, contact, [0.3], [0, 0, 0, 0.5, 0, 0]).y[-1, 3]

    assert_allclose(jax.grad(distance)(MU), -(0.5**2) / (2 * MU**2 * G), 0.02)


@pytest.mark.thorough
def test_colliding_bodies_keep_their_momentum():
    pill = Capsule([0, -0.03, 0], [0, 0.03, 0.01], 0.01)
    parts = [loose("brick", BRICK, ORIGIN, 0.3), loose("pill", pill, [0.07, 0.02, 0.01], 0.1)]
    robot = Assembly(parts, gravity=ORIGIN)
    contact = Contact(self_contact=True, friction=MU, damping=1.0)
    q, qd, _ = robot.split_state(run(robot, contact, [0, 0.2], [0, 0, 1, 0.5] + [0] * 8).y)
    assert qd[1, 9] > 0.1
    assert_allclose(robot.momentum(q[1], qd[1]), robot.momentum(q[0], qd[0]), atol=5e-5)


@pytest.mark.thorough
def test_balls_that_fly_side_by_side_collide_in_a_batch_as_they_do_alone():
    """They close by up to five diameters between two rows, and each pair at a time of its own."""
    balls = [loose(name, BALL, [x, 0, 0], 0.1) for name, x in (("left", 0.0), ("right", 0.3))]
    robot, contact = Assembly(balls, gravity=np.zeros(3)), Contact(self_contact=True)

    def last_rates(speed):
        qd = jnp.zeros(12).at[np.array([3, 4, 10])].set(jnp.stack([speed, 50.0, 50.0]))
        start = SystemState(0.0, jnp.append(np.zeros(12), qd))
        return robot.rollout_to(start, t1=0.2, loads=contact).y[-1, 12:]

    speeds = np.linspace(2, 20, 9)
    together = jax.vmap(last_rates)(speeds)
    assert_allclose(together, [*map(jax.jit(last_rates), speeds)], atol=1e-6)
    assert_allclose(together[:, 9], speeds / 2, rtol=0.02)


@pytest.mark.thorough
def test_a_box_stands_on_an_equal_one_and_on_a_post():
    parts = [loose("lower", BRICK, [0, 0, 0.02], 0.2), loose("upper", BRICK, [0, 0, 0.06], 0.1)]
    robot, post = Assembly(parts), Box([0, 0, -0.05], [0.01, 0.01, 0.05])
    contact = Contact(post, friction=MU, self_contact=True)
    q, qd, _ = robot.split_state(run(robot, contact, [0.5]).y[-1])
    assert np.abs(q).max() < 2e-4
    forces = contact.forces(robot, q, qd)
    assert_allclose(
        [forces.on("lower"), forces.on("upper")], G * np.outer([0.2, 0.1], [0, 0, 1]), atol=1e-3
    )


@pytest.mark.thorough
def test_a_hand_lifts_a_ball_and_holds_it():
    ball = loose("ball", Sphere(ORIGIN, 0.025), [0, 0, 0.11], 0.02)
    robot = Assembly([*presets.hand().parts, ball])
    table = Plane([0, 0, 0.085], [0, 0, 1])
    contact = Contact(table, friction=0.8, self_contact=True, creep_speed=0)

    def u(t):
        tension = 4 * jnp.tanh(5 * t)
        return jnp.array([0.05 * jnp.sin(jnp.clip(t - 0.5, 0, np.pi / 2)) ** 2, *[tension] * 3])

    path = robot.rollout_to(robot.rest_state(), u, save_ts=np.array([3.0, 13.0]), loads=contact)
    q, qd, _ = robot.split_state(path.y)
    assert q[0, -1] > 0.045 and abs(q[1, -1] - q[0, -1]) < 1e-5
    forces = contact.forces(robot, q[1])
    on_fingers = sum(forces.on(f"finger_{i}") for i in range(3))
    assert_allclose(forces.on("ball"), -on_fingers, atol=1e-12)
    assert np.linalg.norm(forces.on("finger_0")) > 0.05 and not forces.on("palm").any()


def crossed_rods(depth):
    across = Site("world", position=[0.1, 0.02 - depth, 0.1], rotation=[0, np.pi / 2, 0])
    return Assembly([Part("a", ROD), Part("b", ROD, on=across, joint=JointSpec.prismatic("y"))])


@pytest.mark.thorough
def test_a_rod_meets_another_as_it_meets_a_capsule():
    robot, law = crossed_rods(1e-3), dict(stiffness=1e6, resolution=8)
    found = Contact(self_contact=True, **law).forces(robot, np.zeros(13))
    bar = Capsule([0.1, 0.019, 0.1], [0.1, 0.019, -0.1], 0.01)
    expected = Contact(bar, **law).forces(ROD, np.zeros(6)).on("backbone")
    assert_allclose([found.on("a"), -found.on("b")], [expected] * 2, 1e-4, 1e-6)
    assert len(found.points) == len(found.forces) == len(found.depths) == len(found.parts)


@pytest.mark.thorough
def test_ignored_pairs_do_not_meet():
    wall = Plane([0, 0.025, 0], [0, -1, 0])
    contact = Contact(wall, self_contact=True, ignore=[("b", "a"), ("b", "world")], resolution=4)
    assert not contact.forces(crossed_rods(1e-3), np.zeros(13)).forces.any()


@pytest.mark.thorough
def test_parts_do_not_meet_where_they_are_joined():
    hinge = dict(joint=JointSpec.revolute("z"))
    parts = [
        Part("palm", RigidBody(Sphere(ORIGIN, 0.06), mass=1.0), **hinge),
        Part("link", RigidBody(BRICK, mass=0.1), on=Site("palm"), **hinge),
        Part("stem", ROD, on=Site("palm", position=[0.05, 0, 0])),
        Part("next", ROD.with_masses(PointMass(0.2, 0.1, shape=BALL)), on=Site("stem")),
        Part("branch", ROD, on=Site("stem", 0.1, rotation=[0, 0, 0.3])),
    ]
    robot = Assembly(parts)
    contact = Contact(self_contact=True, resolution=8)
    assert not contact.forces(robot, np.zeros(robot.num_dofs)).forces.any()


@pytest.mark.thorough
def test_a_payload_touches_with_its_shape_and_is_saved(tmp_path):
    save(tmp_path / "rod.npz", ROD.with_masses(PointMass(0.2, 0.1, shape=BALL)))
    robot, depth = load(tmp_path / "rod.npz"), 1e-4
    contact = Contact(Plane([0, 0, depth - 0.02], [0, 0, 1]), stiffness=1e6, resolution=4)
    push = 1e6 * 4 / 3 * depth * np.sqrt(2 * 0.02 * depth)
    assert_allclose(contact.forces(robot, np.zeros(6)).on("masses[0]"), [0, 0, push], 1e-6, 1e-12)
    expected = push * robot.jacobian(np.zeros(6), 0.2)[5]
    assert_allclose(contact(robot, 0.0, np.zeros(6)), expected, 1e-6, 1e-12)


def test_bad_pairs_are_refused_by_name():
    with pytest.raises(TypeError, match="list of pairs"):
        Contact(ignore=("a", "b"))
    with pytest.raises(ValueError, match="no part 'c'"):
        Contact(ignore=[("a", "c")]).forces(crossed_rods(0), np.zeros(13))
    with pytest.raises(ValueError, match="parts of an Assembly"):
        Contact(ignore=[("a", "b")]).forces(ROD, np.zeros(6))
