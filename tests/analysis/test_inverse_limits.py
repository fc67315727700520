"""Inverse statics with least efforts, and with a body that keeps clear of obstacles."""

import arcs
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from analysis.test_slack import (
    BENDING,
    STIFFNESS,
    least_tensions,
    routing,
    tip_of_arc,
    windings,
    wound_arm,
)
from numpy.testing import assert_allclose
from robots import rod_a
from scipy.optimize import minimize

from soromox.actuation import ThreadlikeActuator
from soromox.analysis import inverse_statics
from soromox.analysis.statics._polytope import Polytope, least_in_polytope
from soromox.environment import Box, Capsule, Contact, Plane, Sphere
from soromox.native import fuse
from soromox.systems import Assembly, JointSpec, Part, RigidBody, Site


def test_the_quadratic_program_meets_the_conditions_of_a_minimum():
    rng, solve = np.random.default_rng(0), fuse(least_in_polytope)
    for _ in range(300):
        units, A = 10 ** rng.uniform(-3, 3, 4), rng.normal(size=(4, 4))
        H, g = units[:, None] * (A @ A.T) * units, 3 * units * rng.normal(size=4)
        normals, margins = rng.normal(size=(9, 4)) * units, rng.random(9) * (rng.random(9) < 0.8)
        lower, upper = -rng.random(4) / units, rng.random(4) / units
        x, side, rows, multipliers = map(
            np.asarray, solve(H, g, Polytope(lower, upper, normals, margins))
        )
        assert (margins + normals @ x).min() > -1e-12
        assert_allclose(
            x, np.where(side == 0, np.clip(x, lower, upper), np.where(side < 0, lower, upper))
        )
        assert_allclose((margins + normals @ x)[rows] * multipliers, 0, atol=1e-10)
        slope = (g + H @ x - multipliers @ normals[rows]) / units
        assert np.all(np.where(side == 0, np.abs(slope), side * slope) < 1e-10)


@pytest.mark.thorough
def test_wound_tendons_keep_their_least_tension_round_a_circle():
    """An equal tension in all three changes no moment, so it adds to the least ones."""
    robot, u = wound_arm(), np.zeros(3)
    for heading in np.linspace(0.1, 2 * np.pi, 40):
        found = inverse_statics(robot, tip_of_arc(5.0, heading), u0=u, min_effort=2.0)
        assert found.reached and found.stable
        assert_allclose(u := found.u, windings(5.0, heading) + 2.0 / STIFFNESS, atol=1e-9)


@pytest.mark.thorough
def test_least_efforts_hold_for_each_channel_and_have_derivatives():
    robot = rod_a(structure=BENDING, actuators=ThreadlikeActuator.tendons(routing()))
    least, target = least_tensions(5.0, 0.7), tip_of_arc(5.0, 0.7)
    solve = lambda floors: inverse_statics(robot, target, min_effort=floors)
    floors = np.array([[-np.inf, 0, 1.5], [least[0] + 3, 0, 1.5]])
    assert_allclose(jax.vmap(solve)(floors).u, least + np.array([[1.5], [3.0]]), atol=1e-6)
    slopes = jax.jacrev(lambda floors: solve(floors).u)(floors[0])
    assert_allclose(slopes, [[0, 0, 1]] * 3, atol=1e-6)

    weak = robot.update_actuator_params(0, upper_bounds=[50.0, 50.0, 1.0])
    assert not inverse_statics(weak, target, min_effort=floors[0]).reached


TARGET, BALL, CLEARANCE = np.array([0.15, 0.09]), 0.015, 0.005


def gentlest_curvatures(center):
    """By SciPy, on the closed form."""
    limits = [
        dict(type="eq", fun=lambda k: 100 * (arcs.tip(k) - TARGET)),
        dict(type="ineq", fun=lambda k: 100 * (arcs.gap(k, center, BALL, 20_000) - CLEARANCE)),
    ]
    options = dict(constraints=limits, method="SLSQP", jac="3-point", tol=1e-11)
    return minimize(lambda k: k @ k / 100, np.array([3.0, 8.0, 12.0]), **options).x


def past_ball(center, **options):
    avoid = Sphere(center, BALL)
    return inverse_statics(arcs.arm(), TARGET, avoid=avoid, clearance=CLEARANCE, **options)


@pytest.mark.thorough
def test_the_body_bends_round_a_ball_with_the_least_effort():
    center, free = np.array([0.121, -0.007]), gentlest_curvatures([1.0, 1.0])
    assert arcs.gap(free, center, BALL) < CLEARANCE - 0.002
    found = past_ball(center)
    assert found.reached and found.stable
    assert_allclose(found.u / arcs.STIFFNESS, gentlest_curvatures(center), atol=2e-3)
    assert_allclose(arcs.gap(found.q, center, BALL), CLEARANCE, atol=1e-6)

    moved = [
        gentlest_curvatures(center + x) - gentlest_curvatures(center - x) for x in 2e-4 * np.eye(2)
    ]
    slopes = jax.jacrev(lambda center: past_ball(center, u0=found.u).q)(center)
    assert_allclose(slopes.T, np.array(moved) / 4e-4, rtol=5e-3)


@pytest.mark.thorough
def test_the_clearance_goes_before_the_target():
    found = past_ball(TARGET)
    assert not found.reached and found.stable
    assert_allclose(found.error, BALL + CLEARANCE + arcs.RADIUS, atol=1e-6)
    # No input takes the base out of the first ball.
    centers, u0 = np.array([[0.012, 0.0], [1.0, 1.0]]), np.zeros(3)
    assert jax.vmap(lambda x: past_ball(x, u0=u0).reached)(centers).tolist() == [False, True]


@pytest.mark.thorough
def test_a_thin_wire_is_seen_between_the_samples_of_a_cell():
    curvatures = gentlest_curvatures([1.0, 1.0])
    free, u0 = arcs.backbone(curvatures), arcs.STIFFNESS * curvatures
    for index in np.random.default_rng(0).integers(500, 800, 5):
        tangent = free[index + 1] - free[index]
        place = free[index] - 0.008j * tangent / abs(tangent)
        x, y = place.real, place.imag
        found = inverse_statics(
            arcs.arm(), TARGET, avoid=Capsule([x, y, -1], [x, y, 1], 1e-4), u0=u0
        )
        assert found.reached
        assert_allclose(arcs.gap(found.q, (x, y), 1e-4, 4000), 0, atol=1e-6)


@pytest.mark.thorough
def test_the_face_of_a_rigid_body_stops_short_of_a_small_ball():
    """The post is fixed in the floor, which is no fault of any input."""
    joint = JointSpec.prismatic("x", stiffness=[[100.0]])
    block = RigidBody(Box([0, 0, 0.2], [0.05, 0.1, 0.1]), mass=0.5)
    post = RigidBody(Sphere([-0.5, 0, 0], 0.02), mass=1.0)
    robot = Assembly([Part("post", post), Part("block", block, joint=joint, drive="force")])
    avoid = [Plane([0, 0, 0], [0, 0, 1]), Sphere([0.3, 0.01, 0.21], 0.02)]
    options = dict(s=Site("block"), avoid=avoid, clearance=0.01, u0=[0.0])
    assert inverse_statics(robot, [0.1, 0, 0], **options).reached
    found = inverse_statics(robot, [0.24, 0, 0], **options)
    assert not found.reached
    assert_allclose(found.u, 100 * (0.3 - 0.02 - 0.01 - 0.05), rtol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(min_effort=-1.0), "`min_effort` must"),
        (dict(min_effort=[1.0, np.nan, 1.0]), "`min_effort` must"),
        (dict(min_effort=[1.0, 1.0]), r"`min_effort` must be a scalar or have shape \(3,\)"),
        (dict(avoid=Sphere([0, 0, 1], 0.1), clearance=-0.01), "`clearance` must"),
        (dict(avoid=[0.1, 0.0, 0.0]), "`avoid` must be an obstacle"),
        (dict(avoid=Contact(Sphere([0, 0, 1], 0.1))), "`avoid` must be an obstacle"),
    ],
)
def test_bad_limits_are_refused_by_name(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        inverse_statics(wound_arm(), jnp.array([0.2, 0, 0]), **options)


def test_one_least_effort_needs_a_tendon():
    with pytest.raises(ValueError, match="`min_effort`.*this robot has none"):
        inverse_statics(arcs.arm(), TARGET, min_effort=1.0)
