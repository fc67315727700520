"""The ready robots have the sizes and the poses that their descriptions give."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from soromox import presets


@pytest.mark.parametrize(
    ("build", "dofs", "inputs", "tip"),
    [
        (presets.tendon_arm, 12, 3, [0.6, 0, 0]),
        (presets.nitinol_robot, 12, 3, [0, 0, 0.2]),
        (presets.tentacle, 9, 2, [0, 0, -0.36]),
        (presets.isupport_arm, 12, 6, [0, 0, -0.39]),
        (presets.umarm, 12, 24, [0, 0, -1.00647985]),
    ],
)
def test_a_spatial_preset_points_as_described(build, dofs, inputs, tip):
    robot = build()
    assert (robot.num_dofs, robot.num_actuators) == (dofs, inputs)
    g = robot.forward_kinematics(np.zeros(dofs), np.sum(np.asarray(robot.segment_length)))
    assert_allclose(np.asarray(g)[:3, 3], tip, atol=1e-14)


def test_the_concentric_tubes_reach_their_known_tip():
    robot = presets.concentric_tubes()
    q = np.zeros(robot.num_dofs)
    q[:6] = [0, 0.165, 0, 0.13, 0, 0.1]  # Aligned tubes are in equilibrium without any twist.
    tip = robot.forward_kinematics(q, robot.length)[:3, 3]
    assert_allclose(tip, [0.157161, 0.034318, 0], atol=1e-6)


def test_the_catheter_is_turned_fed_and_pulled():
    robot = presets.steerable_catheter()
    assert [unit for x in robot.actuator_input_metadata for unit in x.units] == ["rad", "m", "N"]
    assert_allclose(robot.length, 1.26)


def test_the_umarms_muscles_balance_when_it_is_straight():
    arm, q = presets.umarm(), np.zeros(12)
    lengths = arm.actuators[0].effective_lengths(q)
    assert_allclose(lengths, np.repeat([0.1514, 0.1225, 0.1173], 8))
    assert_allclose(np.asarray(arm.actuation_matrix(q)).sum(axis=1), 0, atol=1e-18)


@pytest.mark.parametrize("material", ["fpu", "epu"])
def test_two_merged_hsa_rods_move_like_the_four_real_ones(material):
    real, merged = (presets.planar_hsa(f"{material}_{model}") for model in ("system_id", "control"))
    y, tau = np.array([3, 0.1, 0.2, -1, 0.3, 0.1]), np.zeros(3)
    expected = real.forward_dynamics(0.0, y, ([2, -2, 1, -1], tau))
    assert_allclose(merged.forward_dynamics(0.0, y, ([1, 2], tau)), expected, rtol=1e-11)


def test_bad_arguments_are_refused():
    with pytest.raises(ValueError, match="'fpu_control'"):
        presets.planar_hsa("fpu")
    with pytest.raises(ValueError, match="`num_segments` must be between 1 and"):
        presets.tendon_arm(0)
    with pytest.raises(TypeError, match="`num_modules` must be an int"):
        presets.isupport_arm(1.5)
