"""Controllers and tasks on robots that M q̈ + h = A u does not describe, and at singular poses."""

import jax
import numpy as np
import pytest
from assemblies import four_bar
from numpy.testing import assert_allclose
from robots import isupport, pendulum

from soromox import control, presets
from soromox.analysis import static_equilibrium
from soromox.control import PIDControl, ReferenceTrajectory
from soromox.coordinate_transformations import ActuationSpaceDynamics, OperationalSpaceDynamics
from soromox.environment import Sphere
from soromox.geometry import rotations
from soromox.systems import Assembly, JointSpec, Mimic, Part, RigidBody, Site, SystemState

pytestmark = pytest.mark.filterwarnings("ignore:.*(underactuated|stability proof)")

LINKAGE, SWING = four_bar(tilt=0.0), np.array([1.0, -1, 1])
# The linkage swings as one pendulum: two bars turn, and the coupler only translates.
INERTIA = 2 * LINKAGE["crank"]._inertia().rotational[1, 1] + 0.1 * 0.3**2
WEIGHT_MOMENT = 0.1 * 9.81 * 0.6
ALONG_X = [False] * 3 + [True, False, False]


def holding_inputs(robot, q):
    """The model terms of both spaces, for a robot that rests at its set-point."""
    arguments = ReferenceTrajectory([0.0], [q]), PIDControl(0.0, 0.0, 0.0)
    controllers = (
        control.ConfigurationSpacePotentialCompensationRegulator(robot, *arguments),
        control.ActuationSpacePotentialCancellationRegulator(
            ActuationSpaceDynamics(robot), *arguments
        ),
    )
    return [controller(SystemState(0.0, np.r_[q, 0 * q]))[0] for controller in controllers]


def test_one_motor_holds_a_whole_linkage():
    assert_allclose(holding_inputs(LINKAGE, 0.7 * SWING), WEIGHT_MOMENT * np.sin(0.7), 1e-9)


def test_a_motor_also_holds_the_joint_that_mimics_it():
    weight, hinge = RigidBody(Sphere([0.1, 0, 0], 0.01), mass=0.5), JointSpec.revolute("y")
    geared = Assembly(
        [
            Part("leader", weight, joint=hinge, drive="force"),
            Part("follower", weight, joint=hinge, drive=Mimic("leader", 2.0, 0.0)),
        ]
    )
    torque = -0.5 * 9.81 * 0.1 * (np.cos(0.3) + 2 * np.cos(0.6))
    assert_allclose(holding_inputs(geared, np.array([0.3, 0.6])), torque, 1e-9)


def test_a_task_on_a_linkage_obeys_the_pendulums_equation():
    angle, rate = 0.7, 3.0
    task = OperationalSpaceDynamics(LINKAGE, Site("coupler"), ALONG_X)
    # The coupler is at x = −0.3 sin θ.
    slope, bend = -0.3 * np.cos(angle), 0.3 * np.sin(angle)
    inertia, coriolis, gravity = task.dynamics_terms(angle * SWING, rate * SWING)
    assert_allclose(inertia, INERTIA / slope**2, 1e-9)
    assert_allclose(coriolis, -INERTIA / slope**2 * bend * rate**2, 1e-9)
    assert_allclose(gravity, WEIGHT_MOMENT * np.sin(angle) / slope, 1e-9)


def test_a_task_that_a_loop_forbids_has_no_inertia():
    x_and_z = OperationalSpaceDynamics(LINKAGE, Site("coupler"), [False] * 3 + [True, False, True])
    assert np.isnan(x_and_z.inertia_matrix(0.7 * SWING)).all()


def test_a_straight_arm_has_no_inertia_along_itself():
    robot = pendulum()
    task = OperationalSpaceDynamics(robot, 0.5, [False, True, True])
    straight = np.zeros(robot.num_dofs)
    assert np.isnan(task.inertia_matrix(straight)).all()
    assert np.all(np.linalg.eigvalsh(task.inertia_matrix(straight + 1e-3)) > 0)
    # Rounding leaves the row of y just short of zero in an arm that hangs.
    hanging = robot.update_params(base_pose=[-np.pi / 2, 0, 0])
    along = OperationalSpaceDynamics(hanging, 0.5, [False, False, True])
    assert np.isnan(along.inertia_matrix(straight)).all()


def test_a_task_larger_than_the_robot_has_no_inertia():
    task = OperationalSpaceDynamics(LINKAGE, Site("coupler"))
    with pytest.raises(ValueError, match="6 components.*3 coordinates"):
        jax.jit(task.inertia_matrix)(SWING)


def test_the_model_term_of_an_hsa_gives_the_angles_that_hold_it():
    robot, angles = presets.planar_hsa("fpu_control"), np.array([3.0, 2.0])
    for found in holding_inputs(robot, static_equilibrium(robot, angles).q):
        assert_allclose(found, angles, 1e-5)


@pytest.mark.parametrize("angles", [(3.0, 2.0), (1.0, 1.2), (4.5, 4.5)])
def test_so_it_does_for_rods_that_are_limp_until_they_are_twisted(angles):
    robot = presets.planar_hsa("epu_control")
    q = static_equilibrium(robot, angles).q
    controller = control.ConfigurationSpacePotentialCompensationRegulator(
        robot, ReferenceTrajectory([0.0], [q]), PIDControl(0.0, 0.0, 0.0)
    )
    assert_allclose(controller(SystemState(0.0, np.r_[q, 0 * q]))[0], angles, 1e-5)


def test_chambers_that_balloon_are_refused():
    robot = isupport().set({"wall_compliance": 1e-6})
    reference = ReferenceTrajectory([0.0], [np.zeros(robot.num_dofs)])
    with pytest.raises(ValueError, match="balloon"):
        control.ConfigurationSpacePotentialCompensationRegulator(
            robot, reference, PIDControl(1.0, 0.0, 0.0)
        )


@pytest.mark.parametrize("form", ["rotation_vector", "quaternion"])
def test_sampled_orientations_pass_through_half_a_turn(form):
    axis, ts = np.array([1.0, 2, 2]) / 3, np.array([3.1, 3.2])
    matrices = [rotations.rotation_vector_to_matrix(t * axis) for t in ts]
    poses = [np.r_[getattr(rotations, f"matrix_to_{form}")(R), 0, 0, 0] for R in matrices]
    reference = ReferenceTrajectory(ts, poses, rotation_representation=form)
    midway = getattr(rotations, f"{form}_to_matrix")(reference.x_des_fn(3.15)[:-3])
    assert_allclose(midway, rotations.rotation_vector_to_matrix(3.15 * axis), atol=1e-12)
    assert_allclose(reference.xd_des_fn(3.15)[:3], axis, 1e-3)


@pytest.mark.parametrize("ends", [(-2.0, 2.0), (0.0, 2 * np.pi)])
def test_a_long_turn_between_two_rotation_vectors_is_kept(ends):
    poses = np.outer(ends, np.eye(6)[2])
    reference = ReferenceTrajectory([0.0, 1.0], poses, rotation_representation="rotation_vector")
    assert_allclose(reference.x_des_fn(0.5), poses.mean(axis=0), atol=1e-12)
