"""A rope of many coordinates moves alike on all joints that allow its motion."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from soromox.environment import Contact
from soromox.native import explain
from soromox.systems import PCS, Assembly, JointSpec, Part, PCSParams, Site

SEGMENTS = 17
ROPE = PCS(
    PCSParams.horizontal(
        length=[1 / SEGMENTS] * SEGMENTS,
        radius=[0.004] * SEGMENTS,
        density=[1000] * SEGMENTS,
        young_modulus=[2e6] * SEGMENTS,
        shear_modulus=[7e5] * SEGMENTS,
        material_damping_coefficient=3e3,
        reference_strain=[0, 0, 0, 1, 0, 0] * SEGMENTS,
    ),
    actuators=(),
)


def tip_path(joint):
    robot = Assembly([Part("rope", ROPE, joint=joint)])
    q = robot.rollout_to(robot.rest_state(), t1=0.3, max_steps=2000).y[:, : robot.num_dofs]
    return jax.vmap(lambda q: robot.forward_kinematics(q, Site("rope"))[:3, 3])(q)


def test_it_swings_on_a_ball_joint_as_on_a_hinge():
    assert_allclose(tip_path(JointSpec.spherical()), tip_path(JointSpec.revolute("y")), atol=1e-3)


@pytest.mark.thorough
@pytest.mark.parametrize("joint", [JointSpec.free(), JointSpec.planar("xz")])
def test_it_falls_freely(joint):
    fall = np.outer((0.01 * np.arange(31)) ** 2 / 2, [0, 0, -9.81])
    assert_allclose(tip_path(joint), [1, 0, 0] + fall, atol=1e-6)


@pytest.mark.thorough
def test_ropes_that_can_touch_each_other_stay_in_a_kernel():
    pairs = [(f"rope_{k}", Site("world", position=[0, 0.01 * k, 0])) for k in range(3)]
    ropes = Assembly([Part(name, ROPE, on=site) for name, site in pairs])
    run = lambda: ropes.rollout_to(ropes.rest_state(), t1=0.1, loads=Contact(self_contact=True)).y
    assert ropes.num_dofs > 300 and all(report.native for report in explain(run))
