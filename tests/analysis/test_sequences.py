"""Slow sequences: the friction of contact, jumps, and their derivatives."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from robots import rod_a
from scipy.optimize import brentq
from scipy.special import ellipk

from soromox import presets
from soromox.actuation import ThreadlikeActuator, ThreadlikeRouting
from soromox.analysis import quasi_static
from soromox.environment import Box, Capsule, Contact, Plane, PointLoad, Sphere
from soromox.systems import (
    Assembly,
    Concentric,
    JointSpec,
    LoopJoint,
    Part,
    PCSStructure,
    RigidBody,
    Site,
)

L, R, E, G, MASS = 0.2, 0.01, 1e6, 9.81, 0.1
EI = E * np.pi * R**4 / 4
FLOOR = Plane([0, 0, 0], [0, 0, 1])
SPRING = 20.0  # [N/m]


def passive(segments, strains, **fields):
    """A rod with only these strains, and without inputs."""
    structure = PCSStructure(strain_selector=np.tile(np.isin(np.arange(6), strains), segments))
    return rod_a(segments, structure=structure, actuators=(), **fields)


def loose(shape, height, **options):
    """A body that may move freely, and rests on the floor."""
    on = Site("world", position=[0, 0, height])
    body = Part("body", RigidBody(shape, mass=MASS), on=on, joint=JointSpec.free())
    return Assembly([body], **options)


def block(**options):
    return loose(Box([0, 0, 0], [0.03, 0.02, 0.01]), 0.01, **options)


def there_and_back(robot, t, q, qd):
    """A spring on the body, whose other end goes 0.1 m along x and returns at t = 2."""
    return jnp.zeros(6).at[3].set(SPRING * (0.1 * t * (2 - t) - q[3]))


def pulled(friction, ts):
    loads = Contact(FLOOR, friction=friction), there_and_back
    return quasi_static(block(), np.zeros((len(ts), 0)), ts=ts, loads=loads)


def slowly(robot, us, loads, seconds):
    """The same rows from a rollout, which takes that long for each and then waits as long."""
    us, ts = np.asarray(us, float), 2.0 * seconds * np.arange(1, len(us) + 1)
    times = np.column_stack([ts - seconds, ts]).ravel()
    columns = np.repeat(us, 2, axis=0).T
    u = lambda t: jnp.stack([jnp.interp(t, times, column) for column in columns])
    path = robot.rollout_to(
        robot.rest_state(), u, save_ts=np.append(0, ts), loads=loads, max_steps=200_000
    )
    return path.y[1:, : robot.num_dofs]


def places(robot, qs, place):
    return np.array([robot.forward_kinematics(q, place)[:3, 3] for q in qs])


def test_a_block_sticks_slides_and_lags_on_its_return():
    ts = np.linspace(0, 2, 21)
    found, lag, expected = pulled(0.5, ts), 0.5 * MASS * G / SPRING, [0.0]
    for end in 0.1 * ts[1:] * (2 - ts[1:]):
        expected.append(np.clip(expected[-1], end - lag, end + lag))
    assert_allclose(found.q[:, 3], expected, atol=1e-6)
    assert found.stable.all() and found.residual.max() < 1e-5 * MASS * G


@pytest.mark.thorough
def test_two_rows_give_what_many_do():
    assert_allclose(pulled(0.5, [0.0, 2.0]).q[1, 3], 0.5 * MASS * G / SPRING, atol=1e-6)


@pytest.mark.thorough
def test_the_lag_has_its_derivative_and_its_batch():
    place = lambda friction: pulled(friction, [0.0, 1.0, 2.0]).q[1:, 3]
    slope = np.array([-1, 1]) * MASS * G / SPRING
    assert_allclose(jax.jacfwd(place)(0.5), slope, 1e-4)
    assert_allclose(jax.jit(jax.jacrev(place))(0.5), slope, 1e-4)
    frictions = np.array([0.0, 0.2, 0.5])
    found = jax.jit(jax.vmap(place))(frictions)
    assert_allclose(found, [0.1, 0] + frictions[:, None] * slope, atol=1e-6)
    with pytest.raises(RuntimeError, match="only first derivatives"):
        jax.jacfwd(jax.jacfwd(place))(0.5)


@pytest.mark.thorough
def test_a_slope_holds_a_block_up_to_the_angle_of_friction():
    def on_slope(tangent):
        robot = block(gravity=G * np.array([tangent, 0, -1]) / np.hypot(tangent, 1))
        loads = Contact(FLOOR, friction=0.5)
        return quasi_static(robot, np.zeros((200, 0)), loads=loads)

    held = on_slope(0.49)
    assert abs(held.q[0, 3]) < 1e-6
    assert_array_equal(held.q[-1], held.q[0])
    with pytest.raises(RuntimeError, match="friction hold"):
        on_slope(0.51)


@pytest.mark.thorough
def test_a_ball_rolls_on_a_floor_that_moves():
    """Its centre is tied to one place, and it turns more than once."""
    belt = Plane(lambda t: jnp.array([t, 0, 0]), [0, 0, 1])
    tie = lambda robot, t, q, qd: -SPRING * q * np.array([0, 0, 0, 1, 1, 0])
    robot, loads = loose(Sphere([0, 0, 0], R), R), (Contact(belt, friction=0.5), tie)
    ts = np.array([0, 1, 8]) * R
    q = quasi_static(robot, np.zeros((3, 0)), ts=ts, loads=loads).q
    # It is dented by a hundredth of its radius, so it rolls a little off the ideal.
    assert_allclose(q[1:, 1] - np.array([0, 2 * np.pi]), [-1, -8], 0.003)


@pytest.mark.thorough
def test_a_rope_on_a_drum_follows_the_capstan_law():
    """A servo draws it along the drum, one way and then back. Its stretch tells its tension."""
    n, drum, r, angle, pull, mu = 12, 0.1, 2e-4, 3.0, 0.01, 0.3
    values = dict(length=[drum * angle / n] * n, radius=[r] * n, young_modulus=[1e8] * n)
    curved = [0, 0, 1 / drum, 1, 0, 0] * n
    rope = passive(n, strains=(2, 3), reference_strain=curved, **values)
    crank = RigidBody(Sphere([0, 0, 0], 0.01), mass=0.1)
    parts = [
        Part("crank", crank, joint=JointSpec.revolute("z"), drive="position"),
        Part("rope", rope, on=Site("crank", position=[0, -drum, 0])),
    ]
    robot = Assembly(parts, gravity=[0, 0, 0])
    wall = Capsule([0, 0, -1], [0, 0, 1], drum - r)
    loads = (
        Contact(wall, friction=mu, ignore=[("crank", "world")], stiffness=1e5),
        PointLoad(Site("rope"), [pull, 0, 0], frame="body"),
    )
    q = quasi_static(robot, [[0.0], [-0.1], [0.0]], loads=loads).q
    tensions = 1e8 * np.pi * r**2 * q[1:, robot.coordinates("rope")][:, 1::2]
    to_tip = angle * (1 - (np.arange(n) + 0.5) / n)
    expected = pull * np.exp(np.outer([mu, -mu], to_tip))
    assert_allclose(tensions[:, 1:], expected[:, 1:], 0.01)  # The clamp holds the first segment.


@pytest.mark.thorough
def test_a_shaft_between_two_jaws_winds_up():
    """Each jaw resists its spin with the torque μ k δ r per length."""
    n, stiffness, depth, mu = 8, 1e5, 1e-4, 0.2
    shaft = passive(n, strains=(0,))
    robot = Assembly([Part("shaft", shaft, joint=JointSpec.revolute("x"), drive="position")])
    clamp = [Plane([0, side * (depth - R), 0], [0, side, 0]) for side in (1, -1)]
    contact = Contact(clamp, friction=mu, stiffness=stiffness)
    q = quasi_static(robot, [[0.0], [1.0], [-1.0]], loads=contact).q
    to_tip = L * (1 - (np.arange(n) + 0.5) / n)
    twist = 2 * mu * stiffness * depth * R * to_tip / (2 * EI / 3)
    assert_allclose(np.diff(q[1:, 2:]), np.outer([-1, 1], np.diff(twist[1:])), 0.01)


def swinging(segments=2, **fields):
    rod = passive(segments, strains=(0, 1, 2), **fields)
    return Part("rod", rod, joint=JointSpec.revolute("z"), drive="position")


@pytest.mark.thorough
def test_a_rod_does_not_pass_through_a_wire_between_two_rows():
    robot = Assembly([swinging(4)], gravity=[0, 0, 0])
    wire = Capsule([0.1, 0.04, -1], [0.1, 0.04, 1], 1e-4)
    q = quasi_static(robot, [[0.0], [0.8]], loads=Contact(wire, friction=0.2)).q
    frictionless = quasi_static(robot, np.linspace(0, 0.8, 40)[:, None], loads=Contact(wire)).q
    tips = places(robot, [q[-1], frictionless[-1]], Site("rod"))
    assert_allclose(tips[0], tips[1], atol=3e-3)
    assert tips[0, 1] < 0.4 * tips[0, 0]


@pytest.mark.thorough
def test_a_rod_whips_past_a_peg_and_does_not_come_back():
    robot = Assembly([swinging(4)], gravity=[0, 0, 0])
    peg = Contact(Capsule([0.19, 0.03, -1], [0.19, 0.03, 1], 0.005), friction=0.3)
    found = quasi_static(robot, [[0.0], [0.3], [1.5], [0.3]], loads=peg)
    bends = found.q[:, robot.coordinates("rod")][:, 3]
    assert bends[1] < -1 and found.stable.all()
    assert_allclose(bends[2:], 0, atol=1e-6)


def arm_on_floor(friction=0.5):
    return presets.tendon_arm(), Contact(Plane([0, 0, -0.06], [0, 0, 1]), friction=friction)


CYCLE = np.array([[0, 0, 0], [0, 0, 12.0], [0, 0, 3], [15.0, 0, 0], [2, 4, 0]])


@pytest.mark.thorough
def test_an_arm_on_a_floor_has_derivatives_by_inputs_and_params():
    def tips(x):
        robot, contact = arm_on_floor(0.5 * x[0])
        robot = robot.update_params(young_modulus=x[1] * robot.params.young_modulus)
        q = quasi_static(robot, x[2] * CYCLE, loads=contact).q
        return jax.vmap(lambda q: robot.forward_kinematics(q, robot.length)[:3, 3])(q)

    tips, x = jax.jit(tips), np.ones(3)
    differences = [(tips(x + 1e-6 * dx) - tips(x - 1e-6 * dx)) / 2e-6 for dx in np.eye(3)]
    expected = np.stack(differences, axis=-1)
    assert_allclose(jax.jacrev(tips)(x), expected, atol=1e-3 * np.abs(expected).max())


@pytest.mark.thorough
def test_a_rod_that_is_dragged_over_another_moves_as_in_a_slow_rollout():
    rod = passive(2, strains=(0, 1, 2), density=[100] * 2)
    across = Site("world", position=[0.12, -0.12, -0.021], rotation=[0, 0, np.pi / 2])
    robot = Assembly([swinging(), Part("other", rod, on=across)], gravity=[0, 0, -G])
    us, rubbing = [[0.0], [0.3], [-0.3], [0.0]], dict(self_contact=True, friction=0.5)
    found = quasi_static(robot, us, loads=Contact(**rubbing)).q
    slow = slowly(robot, us, Contact(**rubbing, creep_speed=0), 20.0)
    for name in ("rod", "other"):
        assert_allclose(
            places(robot, found, Site(name))[1:], places(robot, slow, Site(name))[1:], atol=5e-4
        )


@pytest.mark.thorough
def test_a_hand_lifts_a_ball():
    ball = RigidBody(Sphere([0, 0, 0], 0.025), mass=0.02)
    on_table = Site("world", position=[0, 0, 0.11])
    robot = presets.hand().with_parts(Part("ball", ball, on=on_table, joint=JointSpec.free()))
    table = Plane([0, 0, 0.085], [0, 0, 1])
    contact = Contact(table, friction=0.8, self_contact=True, creep_speed=0)
    us = [[0, 0, 0, 0], [0, 4, 4, 4], [0.05, 4, 4, 4], [0.05, 0, 0, 0]]
    found, slow = quasi_static(robot, us, loads=contact).q, slowly(robot, us[:3], contact, 10.0)
    heights = found[:, robot.coordinates("ball")][:, 5]
    assert_allclose(heights[:3], slow[:, robot.coordinates("ball")][:, 5], atol=2e-4)
    assert heights[2] > 0.04 and abs(heights[3]) < 1e-3


def tied_rods():
    """Two rods on a cart, whose tips are pinned together."""
    rod = passive(2, strains=(0, 1, 2))
    cart = RigidBody(Sphere([0, 0, 0], 0.005), mass=0.1)
    beside = lambda y: Site("cart", position=[0, y, 0])
    parts = [
        Part("cart", cart, joint=JointSpec.prismatic("y"), drive="position"),
        Part("left", rod, on=beside(0.03)),
        Part("right", rod, on=beside(-0.03)),
    ]
    pin = LoopJoint(Site("left"), Site("right", position=[0, 0.03, 0]), JointSpec.spherical())
    return Assembly(parts, loops=[pin], gravity=[0, 0, -G])


@pytest.mark.thorough
def test_a_loop_stays_shut_while_it_is_dragged():
    robot = tied_rods()
    contact = Contact(Plane([0, 0, -0.03], [0, 0, 1]), friction=0.5, creep_speed=0)
    us = [[0.0], [0.05], [0.0]]
    found = places(robot, quasi_static(robot, us, loads=contact).q, Site("left"))
    slow = places(robot, slowly(robot, us, contact, 20.0), Site("left"))
    assert_allclose(found[1:], slow[1:], atol=2e-4)
    assert found[2, 1] > found[0, 1] + 1e-3


def column(segments=12):
    """The time is the multiple of its critical load that presses on it."""
    rod = passive(segments, strains=(1, 2))
    critical = np.pi**2 * EI / (2 * L) ** 2
    return rod, PointLoad(L, lambda t: jnp.array([-critical * t, 0.0, 0.0]))


@pytest.mark.parametrize("rubs", [False, True])
@pytest.mark.thorough
def test_a_straight_column_buckles(rubs):
    rod, load = column()
    far = Contact(Plane([0, 0, -1], [0, 0, 1]), friction=0.5)
    ts = np.array([0.5, 0.9, 1.3])
    found = quasi_static(rod, np.zeros((3, 0)), ts=ts, loads=[load, *[far] * rubs])
    assert found.stable.all()
    sideways = np.linalg.norm(places(rod, found.q, L)[:, 1:], axis=1)
    assert_allclose(sideways[:2], 0, atol=1e-9)
    # Euler's elastica, whose tip turns by 2 asin √m, needs (2 K(m) / π)² times the critical load.
    m = brentq(lambda m: (2 * ellipk(m) / np.pi) ** 2 - 1.3, 0, 0.9)
    assert_allclose(sideways[2], 2 * np.sqrt(m) / ellipk(m) * L, 0.005)


def test_times_must_rise_and_match_the_rows():
    with pytest.raises(ValueError, match="`ts` must have shape"):
        quasi_static(block(), np.zeros((3, 0)), ts=[0, 1])
    with pytest.raises(ValueError, match="rising"):
        quasi_static(block(), np.zeros((2, 0)), ts=[1, 0])


@pytest.mark.thorough
def test_a_servo_and_a_loop_pass_on_derivatives():
    robot = tied_rods()

    def tip(x):
        contact = Contact(Plane([0, 0, -0.03], [0, 0, 1]), friction=x[0])
        q = quasi_static(robot, x[1] * np.array([[0.0], [1.0], [0.2]]), loads=contact).q
        return robot.forward_kinematics(q[-1], Site("left"))[:2, 3]

    tip, x = jax.jit(tip), np.array([0.5, 0.05])
    differences = [(tip(x + 1e-5 * dx) - tip(x - 1e-5 * dx)) / 2e-5 for dx in np.eye(2)]
    assert_allclose(jax.jacrev(tip)(x), np.transpose(differences), 1e-3, 1e-6)


@pytest.mark.thorough
def test_tendons_remember_in_increments_as_they_do_without():
    guides = ThreadlikeRouting.linear(intercept=[0, 0.008, 0]).with_guides(np.linspace(0, L, 5))
    tendon = ThreadlikeActuator.tendons(guides, friction=0.5, hysteresis_length=5e-4)
    rod = rod_a(structure=PCSStructure(strain_selector=np.arange(6) == 2), actuators=tendon)
    far = Contact(Plane([0, 0, -1], [0, 0, 1]), friction=0.5)
    us = [[0.0], [4.0], [8.0], [4.0]]
    found = quasi_static(rod, us, loads=far).q
    assert_allclose(found, quasi_static(rod, us).q, atol=1e-3)
    assert found[3, 0] > 1.2 * found[1, 0]


@pytest.mark.thorough
def test_tubes_that_are_bent_against_each_other_snap():
    """Symmetry alone would keep them in their plane."""
    curved = dict(strains=(0, 1, 2), reference_strain=[0, 0, 12, 1, 0, 0], wall_thickness=1e-4)
    robot = Concentric([passive(1, radius=[r], **curved) for r in (8e-4, 1e-3)])
    found = quasi_static(robot, [[0, L, 0, L], [np.pi, L, 0, L]])
    cold = quasi_static(robot, [[np.pi, L, 0, L]])
    assert found.stable.all() and cold.stable.all()
    between = [np.diff(robot.twist(q, L))[0] for q in (found.q[1], cold.q[0])]
    assert_allclose(np.cos(between[0]), np.cos(between[1]), atol=1e-6)
    assert np.cos(between[0]) > 0
