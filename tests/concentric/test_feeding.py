"""Static searches in which the servos have a long way to go, and the limit of the modes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from soromox.analysis import quasi_static, static_equilibrium
from soromox.environment import Contact, Plane
from soromox.systems import PCS, Concentric, PCSParams

pytestmark = pytest.mark.thorough

LENGTH, RADIUS, MODULUS, DENSITY = 1.0, 1e-3, 1e9, 1200.0
BENDING = MODULUS * np.pi * RADIUS**4 / 4
MASS = DENSITY * np.pi * RADIUS**2  # per length


def wire(gravity=9.81):
    params = PCSParams(
        length=[LENGTH],
        radius=[RADIUS],
        density=[DENSITY],
        young_modulus=[MODULUS],
        shear_modulus=[MODULUS / 2.6],
        material_damping_coefficient=1e6,
        reference_strain=[0, 0, 0, 1, 0, 0],
    )
    return Concentric([PCS(params)], gravity=[0, 0, -gravity])


def tip_of(robot, q):
    return robot.forward_kinematics(q, robot.length)[:3, 3]


def test_a_search_from_the_withdrawn_rod_feeds_and_turns_it():
    robot, exposed = wire(), 0.08
    rest = static_equilibrium(robot, [7.0, exposed], q0=np.zeros(robot.num_dofs))
    sag = MASS * 9.81 * exposed**4 / (8 * BENDING)
    assert_allclose(tip_of(robot, rest.q)[2], -sag, rtol=1e-4)
    assert_allclose(robot.twist(rest.q, exposed), [7.0], atol=1e-8)


def test_a_bend_that_is_too_sharp_for_the_modes_fails_aloud():
    """It would hang straight down from a bend of 3 % of its length."""
    with pytest.raises(RuntimeError, match="twice the `resolution`"):
        static_equilibrium(wire(gravity=1e4), [0.0, LENGTH])


def test_the_friction_of_a_floor_is_remembered_when_the_feed_turns_round():
    """The rod arches above its chord. Friction on its tip raises that arch while it is pushed."""
    robot = wire()
    floor = Contact(Plane([0, 0, -0.03], [0, 0, 1]), friction=0.5)
    path = quasi_static(robot, [[0, 0], [0, 0.33], [0, 0.35], [0, 0.33]], loads=floor)
    pushed, pulled = (robot.forward_kinematics(path.q[i], 0.16)[2, 3] for i in (1, 3))
    assert_allclose([tip_of(robot, q)[2] for q in path.q[1:]], RADIUS - 0.03, atol=1e-4)
    assert pushed > pulled + 1e-5
