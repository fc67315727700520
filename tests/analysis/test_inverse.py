"""Inputs that reach a target."""

from functools import cache

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from robots import rod_a, tendons

from soromox.actuation import MagneticActuator, ThreadlikeActuator
from soromox.analysis import inverse_statics, static_equilibrium


@cache
def arm():
    """Three tendons for two coordinates of the tip, so that one can always be spared."""
    return rod_a(planar=True, actuators=tendons((0.008, 0), (0.004, 0), (-0.008, 0)))


def place(robot, u, s=0.2):
    return robot.forward_kinematics(static_equilibrium(robot, u).q, s)[1:]


@pytest.mark.thorough
@pytest.mark.parametrize("s", [0.2, 0.1])
def test_reaches_the_target_with_the_least_effort(s):
    """The shape fixes the sum and the moment of the tensions, which leaves a linear problem."""
    u, A = np.array([6.0, 1.0, 3.0]), np.array([[1, 1, 1], [0.008, 0.004, -0.008]])
    found = inverse_statics(arm(), place(arm(), u, s), s=s)
    assert found.reached and found.error < 1e-8
    assert_allclose(found.u, np.linalg.pinv(A) @ A @ u, rtol=1e-4)
    assert_allclose(found.q, static_equilibrium(arm(), found.u).q, atol=1e-10)


def test_a_bound_moves_the_effort_to_other_tendons():
    weak = arm().update_actuator_params(0, upper_bounds=[np.inf, 1.0, np.inf])
    found = inverse_statics(weak, place(weak, [6.0, 1.0, 3.0]))
    assert found.reached and found.u[1] == 1
    assert_allclose(found.u, [6, 1, 3], rtol=1e-5)


@pytest.mark.thorough
def test_target_out_of_reach_gives_the_nearest_point():
    straight = inverse_statics(arm(), [0.3, 0.0])
    assert not straight.reached and np.all(straight.u == 0)
    assert_allclose(straight.error, 0.1)

    weak, target = arm().update_actuator_params(0, upper_bounds=[1.0] * 3), np.array([0.1, 0.12])
    found = inverse_statics(weak, target)
    assert not found.reached
    assert_allclose(found.u, [1, 1, 0])
    assert_allclose(found.error, np.linalg.norm(place(weak, found.u) - target))


@pytest.mark.thorough
def test_derivative_by_the_target():
    target, tensions = place(arm(), [6.0, 1.0, 3.0]), lambda x: inverse_statics(arm(), x).u
    slopes = [
        (tensions(target + step) - tensions(target - step)) / 2e-4 for step in 1e-4 * np.eye(2)
    ]
    assert_allclose(jax.jacfwd(tensions)(target).T, slopes, rtol=2e-3)


@pytest.mark.thorough
def test_wound_tendons_are_taken_in_from_slack():
    winches = ThreadlikeActuator.position_tendons(arm().actuators[0].routing, stiffness=1e5)
    robot, target = rod_a(planar=True, actuators=winches), place(arm(), [6.0, 1.0, 3.0])
    found = inverse_statics(robot, target)
    assert found.reached
    assert_allclose(
        robot.actuator_efforts(found.q, found.u), inverse_statics(arm(), target).u, rtol=1e-3
    )


@pytest.mark.parametrize(
    "options, message",
    [
        (dict(target=[0.1, 0, 0]), r"`target` must have shape \(2,\)"),
        (dict(target=[0.1, np.nan]), "`target` must be finite"),
        (dict(target=[0.1, 0], s=0.3), "`s` must be at most"),
        (dict(target=[0.1, 0], u0=[0.0]), "`u0`"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        inverse_statics(arm(), **options)


def pose(robot, u, s=0.2):
    return robot.forward_kinematics(static_equilibrium(robot, u).q, s)


@pytest.mark.thorough
def test_a_direction_or_an_orientation_alone_is_reached_with_the_best_lever():
    angle = pose(arm(), [4.0, 2.0, 0.0])[0]
    c, s = np.cos(angle), np.sin(angle)
    for aim in dict(direction=[3 * c, 3 * s]), dict(orientation=[[c, -s], [s, c]]):
        found = inverse_statics(arm(), **aim)
        assert found.reached and found.stable and found.angle < 1e-7
        assert_allclose(found.u, [4, 2, 0], atol=1e-4)


@pytest.mark.thorough
def test_several_places_are_reached_at_once():
    u = np.array([6.0, 1.0, 3.0])
    found = inverse_statics(arm(), [place(arm(), u, s) for s in (0.1, 0.2)], s=[0.1, 0.2])
    assert found.reached
    assert_allclose(found.q, static_equilibrium(arm(), u).q, atol=1e-6)


@pytest.mark.slow
def test_a_path_stays_on_its_branch_past_half_a_turn():
    angles = np.linspace(0.3, 5, 12)
    found = inverse_statics(
        arm(), direction=np.column_stack([np.cos(angles), np.sin(angles)]), along_path=True
    )
    assert found.reached.all() and found.u.shape == (12, 3)
    assert_allclose(0.2 * found.q[:, 0], angles, atol=1e-6)


@pytest.mark.slow
def test_a_stable_shape_is_preferred_to_one_that_buckles():
    """A straight magnetic rod points along x against a field too, but buckles from 15 mT on."""
    magnet = MagneticActuator([1e5, 0, 0], upper_bounds=[-0.03, 1, 1], lower_bounds=-1)
    robot = rod_a(planar=True, actuators=magnet)
    assert not inverse_statics(robot, direction=[1, 0], u0=[-0.03, 0, 0]).stable
    assert inverse_statics(robot, direction=[1, 0]).stable


@pytest.mark.parametrize(
    ("aim", "message"),
    [
        ({}, "Give a `target`"),
        (dict(direction=[0, 0]), "`direction` must not be zero"),
        (dict(orientation=[[1, 0], [0, 2]]), "orthonormal"),
        (dict(target=np.zeros((3, 2))), "`along_path=True`"),
        (dict(target=np.zeros((3, 2)), s=[0.1, 0.2]), "a row for each of `s`"),
        (dict(target=np.ones((3, 2)), direction=np.ones((2, 2)), along_path=True), "same rows"),
    ],
)
def test_bad_targets_are_refused_by_name(aim, message):
    with pytest.raises(ValueError, match=message):
        inverse_statics(arm(), **aim)
