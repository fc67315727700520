"""Inputs that reach a target."""

from functools import cache

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from robots import rod_a, tendons

from soromox.actuation import ThreadlikeActuator
from soromox.analysis import inverse_statics, static_equilibrium


@cache
def arm():
    """Three tendons for two coordinates of the tip, so that one can always be spared."""
    return rod_a(planar=True, actuators=tendons((0.008, 0), (0.004, 0), (-0.008, 0)))


def place(robot, u, s=0.2):
    return robot.forward_kinematics(static_equilibrium(robot, u).q, s)[1:]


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


def test_target_out_of_reach_gives_the_nearest_point():
    straight = inverse_statics(arm(), [0.3, 0.0])
    assert not straight.reached and np.all(straight.u == 0)
    assert_allclose(straight.error, 0.1)

    weak, target = arm().update_actuator_params(0, upper_bounds=[1.0] * 3), np.array([0.1, 0.12])
    found = inverse_statics(weak, target)
    assert not found.reached
    assert_allclose(found.u, [1, 1, 0])
    assert_allclose(found.error, np.linalg.norm(place(weak, found.u) - target))


def test_derivative_by_the_target():
    target, tensions = place(arm(), [6.0, 1.0, 3.0]), lambda x: inverse_statics(arm(), x).u
    slopes = [
        (tensions(target + step) - tensions(target - step)) / 2e-4 for step in 1e-4 * np.eye(2)
    ]
    assert_allclose(jax.jacfwd(tensions)(target).T, slopes, rtol=2e-3)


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
