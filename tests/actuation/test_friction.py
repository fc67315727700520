"""Friction of cables and tendons in motion: it opposes the sliding, holds, and gives no energy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from actuation.hosts import jointed_rod
from numpy.testing import assert_allclose
from robots import ROBOTS, rod_a

from soromox.actuation import Cable, FirstOrderLag, ThreadlikeActuator, ThreadlikeRouting
from soromox.analysis import static_equilibrium
from soromox.environment import Sphere
from soromox.systems import (
    Assembly,
    JointSpec,
    Part,
    PCSStructure,
    RigidBody,
    Site,
    SystemState,
)

G, MASS, OFFSET, LENGTH = 9.81, 0.5, 0.005, 0.2
EI = 1e6 * np.pi * 0.01**4 / 4
ROUTING = ThreadlikeRouting.linear(intercept=[0, OFFSET, 0])


def slider(name, axis, size=1.0, mass=MASS, **options):
    ball = RigidBody(Sphere([0, 0, 0], 0.02 * size), mass=mass)
    return Part(name, ball, joint=JointSpec.prismatic(axis), **options)


def hoist(friction=0.3, size=1.0, mass=MASS, **options):
    """A cable turns through a right angle on its way to a hanging mass."""
    motor, pin = (Site("world", position=[x, 0, size]) for x in (size, 0))
    cable = Cable([motor, pin, Site("mass")], friction=friction, **options)
    return Assembly([slider("mass", "z", size, mass)], actuators=cable)


def bender(**options):
    """A rod with one curvature."""
    tendon = ThreadlikeActuator.tendons(ROUTING, friction=0.3, **options)
    return rod_a(structure=PCSStructure(strain_selector=np.arange(6) == 2), actuators=tendon)


def tension_to_bend(curvature, direction):
    """EI κ is the offset times the mean tension. The tendon turns as far as the rod."""
    wrap = direction * 0.3 * curvature * LENGTH
    return EI * curvature / OFFSET * wrap / -np.expm1(-wrap)


@pytest.mark.parametrize(("size", "mass"), [(1.0, MASS), (1e-3, 1e-9), (30.0, 1e4)])
@pytest.mark.parametrize("friction", [0.3, 2.0])
def test_a_capstan_holds_within_its_limits_and_slides_beyond_them(friction, size, mass):
    robot, ratio = hoist(friction, size, mass), np.exp(friction * np.pi / 2)

    def height(weights, t1):
        path = robot.rollout_to(robot.rest_state(), [weights * mass * G], t1=t1, save_dt=t1 / 2)
        return path.y[-1, 0] / size

    for weights in 1.0, 0.99 * ratio, 1.01 / ratio:
        assert abs(height(weights, 1000.0)) < 3e-5
    fall = G * 0.2**2 / 2
    assert_allclose(height(1.2 * ratio, 0.2 * size**0.5), 0.2 * fall, 1e-5)
    assert_allclose(height(0.8 / ratio, 0.2 * size**0.5), -0.2 * fall, 1e-5)


def test_a_thrown_mass_stops_where_friction_has_taken_its_energy():
    robot, ratio = hoist(), np.exp(0.3 * np.pi / 2)

    def stop(speed):
        start = SystemState(0.0, jnp.array([0.0, speed]))
        return robot.rollout_to(start, [MASS * G], t1=1.0, save_dt=0.5).y[-1, 0]

    for speed, braking in (1.0, G * (1 - 1 / ratio)), (-1.0, G * (ratio - 1)):
        assert_allclose(jax.jvp(stop, (speed,), (1.0,)), [speed / 2 / braking, 1 / braking], 1e-3)


def test_a_discrete_model_holds_and_slides():
    robot, ratio = hoist(), np.exp(0.3 * np.pi / 2)
    model = robot.discretize(0.02)
    for weights, acceleration in (1.5, 0.0), (0.7, 0.0), (0.5, G * (0.5 * ratio - 1)):
        path = model.rollout(robot.rest_state(), np.full((25, 1), weights * MASS * G))
        assert_allclose(path.y[-1, 0], acceleration * 0.5**2 / 2, 1e-5, 1e-7)


def test_each_pin_opposes_the_sliding_past_itself():
    """The motor's carriage nears the pin faster than the mass sinks, so the cable is wound in."""
    carriage = slider("carriage", "x", on=Site("world", position=[1, 0, 1]))
    sites = [Site("carriage"), Site("world", position=[0, 0, 1]), Site("mass")]
    robot = Assembly([carriage, slider("mass", "z")], actuators=Cable(sites, friction=0.3))
    ratio = np.exp(0.3 * np.pi / 2)
    assert_allclose(robot.actuation_force([0, 0], [1.0], [-2, -1]), [-1, ratio])
    assert_allclose(robot.actuation_force([0, 0], [1.0], [2, 1]), [-1, 1 / ratio])
    assert_allclose(robot.actuation_force([0, 0], [1.0]), [-1, 1 / ratio])


def test_an_undamped_oscillator_comes_to_rest_and_stays_there():
    """Each swing takes twice the friction off the amplitude. The solver must not chatter then."""
    joint = JointSpec.prismatic("z", stiffness=[[200.0]])
    mass = Part("mass", RigidBody(Sphere([0, 0, 0], 0.02), mass=MASS), joint=joint)
    robot, ratio = Assembly([mass], actuators=hoist().actuators), np.exp(0.3 * np.pi / 2)
    rising, sinking = MASS * G * (1 / ratio - 1) / 200, MASS * G * (ratio - 1) / 200
    for height in np.linspace(0.02, 0.2, 40):
        start, expected = SystemState(0.0, np.array([height, 0.0])), height
        while not rising <= expected <= sinking:  # It swings about one of these two heights.
            expected = 2 * (sinking if expected > sinking else rising) - expected
        path = robot.rollout_to(start, [MASS * G], t1=3.0, save_dt=0.5, max_steps=3000)
        assert_allclose(path.y[-1, 0], expected, atol=5e-3 * height)
        assert abs(path.y[-1, 1]) < 3e-8


def with_tendons(name, guided):
    """The "long" rod has so many Gauss nodes that they stick and slide in groups."""
    long = lambda: rod_a(2, structure=PCSStructure(num_gauss_points=14))
    body = (ROBOTS | dict(jointed=jointed_rod, long=long))[name]()
    routing = ThreadlikeRouting.linear(
        intercept=[[0, OFFSET, 0], [0, -OFFSET, 0], [0, OFFSET, 0]],
        slope=[0, -0.01, 0],
        start_segment_index=[0, 0, 1],
        end_segment_index=[1, 0, 1],
    )
    routing = routing.with_guides(body.length * np.linspace(0.1, 1, 5)) if guided else routing
    return type(body)(
        body.params, body.structure, ThreadlikeActuator.tendons(routing, friction=0.4)
    )


@pytest.mark.parametrize(
    ("name", "guided"),
    [("pcs", False), ("planar_pcs", True), ("gvs", False), ("jointed", False), ("long", False)],
)
def test_friction_takes_power_in_any_motion_and_under_any_tension(name, guided):
    robot, rng = with_tendons(name, guided), np.random.default_rng(0)
    q, qd = 0.3 * rng.normal(size=(2, 200, robot.num_dofs))
    u = rng.normal(size=(200, 3)) * np.eye(3)[rng.integers(3, size=200)]
    force = jax.vmap(robot.actuation_force)
    received = np.sum(force(q, u, qd) * qd, axis=1)
    given = np.sum(jax.vmap(robot.actuator_velocities)(q, qd) * u, axis=1)
    assert (given - received).min() > -1e-15 and np.median(given - received) > 1e-6
    # Without sliding, the tension is the same all along.
    lossless = np.einsum("bc,bcd->bd", u, jax.vmap(robot.actuator_coordinate_jacobian)(q))
    assert_allclose(force(q, u, 0 * qd), lossless, atol=1e-14)


@pytest.mark.parametrize(("name", "guided"), [("pcs", False), ("pcs", True), ("long", False)])
def test_a_tendon_that_is_pulled_in_has_the_force_of_statics(name, guided):
    robot = with_tendons(name, guided)
    q, shortening = np.array([1, 3, 9, 0, 0.1, 0, -2, 6, -7, 0, 0, 0.1]), -np.eye(6)[[3, 3]].ravel()
    u = [1.0, 2.0, 3.0]
    assert_allclose(robot.actuation_force(q, u, shortening), robot.actuation_force(q, u), 1e-10)


def pull_and_release(t):
    """It bends to κ = 8, eases off without sliding, and then lets go to κ = 4."""
    high, between, low = tension_to_bend(8, 1), tension_to_bend(8.1, -1), tension_to_bend(4, -1)
    tensions = np.array([0, high, high, between, between, low, low])
    eased = t / 5 - jnp.sin(2 * np.pi * t / 5) / (2 * np.pi)  # Friction would keep any overshoot.
    return jnp.interp(eased, np.arange(7.0), tensions)[None]


def test_a_tendon_follows_the_capstan_equation_both_ways_and_holds_between():
    robot = bender()
    path = robot.rollout_to(robot.rest_state(), pull_and_release, t1=30.0, save_dt=10.0)
    assert robot.state_size == 2
    assert_allclose(path.y[1:, 0], [8, 8, 4], 3e-4)
    assert_allclose(static_equilibrium(robot, pull_and_release(10.0)).q, [8], 1e-8)


@pytest.mark.thorough
def test_it_does_so_in_the_parts_of_an_assembly_and_under_feedback():
    finger = bender().with_effort_model(0, FirstOrderLag(0.01))
    robot = Assembly([Part("a", finger), Part("b", finger)], gravity=[0, 0, 0])
    law = lambda state: (pull_and_release(state.t) * np.array([1.0, 0.0]), None)
    path = robot.rollout_closed_loop_to(
        robot.rest_state(), law, t1=30.0, save_dt=10.0, max_steps=1000
    )
    assert_allclose(path.y[1:, :2], [[8, 0], [8, 0], [4, 0]], 3e-4, 1e-9)
    assert_allclose(static_equilibrium(robot, [tension_to_bend(8, 1), 0]).q, [8, 0], atol=1e-7)


@pytest.mark.thorough
def test_derivatives_pass_through_sticking_and_slipping():
    def heights(friction, tolerance=None):
        robot, wind = hoist(friction, stiffness=1e3), lambda t: 0.05 * jnp.sin(9 * t)[None]
        return robot.rollout_to(robot.rest_state(), wind, t1=1.0, tolerance=tolerance).y[::25, 0]

    slope = (heights(0.3001, 1e-10) - heights(0.2999, 1e-10)) / 2e-4
    assert_allclose(jax.jacfwd(heights)(0.3), slope, atol=1e-3 * np.abs(slope).max())
    # Reverse mode places the moment at which a stuck cable breaks away only to within a step.
    assert_allclose(jax.jacrev(heights)(0.3), slope, atol=1e-2 * np.abs(slope).max())


def test_a_cable_is_given_friction_without_changing_the_state():
    smooth = hoist(0.0)
    rough = smooth.set({"friction": 0.3})
    assert smooth.actuators[0].params.friction is None and rough.state_size == smooth.state_size
    assert_allclose(rough.actuation_force([0.0], [1.0], [-1.0]), [np.exp(0.3 * np.pi / 2)])


def test_hysteresis_opposes_the_sliding_of_a_tendon_that_pushes():
    robot = bender(hysteresis_length=1e-5)
    path = robot.rollout_to(robot.rest_state(), lambda t: -pull_and_release(t), t1=30.0)
    assert_allclose(path.y[-1, 0], -4, 1e-3)
