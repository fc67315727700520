"""Pendulums and articulated robots against Pinocchio, and the UMArm's file."""

import dataclasses

import jax
import numpy as np
import pinocchio as pin
import pytest
from numpy.testing import assert_allclose
from robots import ROBOTS, articulated, pendulum, random_state, umarm

from soromox import presets
from soromox.systems import (
    ArticulatedSoftRobotParams,
    McKibbenActuatedUMArm,
    McKibbenActuatedUMArmParams,
)

ANGULAR_FIRST = [3, 4, 5, 0, 1, 2]


def shift(position):
    return pin.SE3(np.eye(3), np.asarray(position, dtype=float))


def pinocchio_model(robot):
    """With the frames `tip i` and `com i`."""
    p, model = jax.tree.map(np.array, robot.params), pin.Model()
    if robot.is_planar:
        joints, offsets = [pin.JointModelRZ() for _ in p.mass], [np.eye(4) for _ in p.mass]
        tips, centers = (np.outer(x, [1, 0, 0]) for x in (p.length, p.center_of_mass_length))
        inertias = np.multiply.outer(p.moment_inertia, np.eye(3))
        parent = pin.SE3(pin.rpy.rotate("z", p.base_pose[0]), np.append(p.base_pose[1:], 0))
        model.gravity.linear = np.append(p.gravity, 0)
    else:
        joints = [pin.JointModelRZ(), pin.JointModelPX(), pin.JointModelHY(0.02)]
        offsets, tips, centers = (
            p.parent_to_joint_transform,
            p.tip_position,
            p.center_of_mass_position,
        )
        inertias = p.center_of_mass_inertia
        parent = pin.SE3(pin.Quaternion(*p.base_pose[:4]).normalized(), p.base_pose[4:])
    for i, joint in enumerate(joints):
        model.addJoint(i, joint, parent * pin.SE3(offsets[i]), f"joint {i}")
        model.appendBodyToJoint(
            i + 1, pin.Inertia(p.mass[i], centers[i], inertias[i]), shift([0] * 3)
        )
        for name, position in (("tip", tips[i]), ("com", centers[i])):
            model.addFrame(pin.Frame(f"{name} {i}", i + 1, shift(position), pin.FrameType.OP_FRAME))
        parent = shift(tips[i])
    model.armature = getattr(p, "joint_armature", np.zeros(len(joints)))
    return model


@pytest.mark.parametrize("name", ["pendulum", "articulated", "umarm"])
def test_dynamics_agree_with_pinocchio(name):
    robot, (q, qd, u) = ROBOTS[name](), random_state(name)
    model, p = pinocchio_model(robot), jax.tree.map(np.asarray, robot.params)
    data = model.createData()
    assert_allclose(robot.inertia_matrix(q), pin.crba(model, data, q), atol=1e-14)
    assert_allclose(robot.gravitational_force(q), pin.computeGeneralizedGravity(model, data, q))
    C = pin.computeCoriolisMatrix(model, data, q, qd)
    assert_allclose(robot.coriolis_matrix(q, qd), C, atol=1e-14)
    springs = p.joint_stiffness @ (q - p.joint_rest_configuration) + p.joint_damping @ qd
    qdd = pin.aba(model, data, q, qd, np.asarray(robot.actuation_force(q, u)) - springs)
    assert_allclose(robot.forward_dynamics(0.0, [*q, *qd], (u, 0 * q)), [*qd, *qdd], rtol=1e-11)


@pytest.mark.parametrize("name", ["pendulum", "articulated"])
@pytest.mark.parametrize("place", ["tip", "com"])
def test_frames_agree_with_pinocchio(name, place):
    robot, (q, _, _) = ROBOTS[name](), random_state(name)
    model = pinocchio_model(robot)
    data = model.createData()
    poses = np.asarray(getattr(robot, f"forward_kinematics_{place}s")(q))
    jacobians = np.asarray(getattr(robot, f"jacobian_{place}s")(q))
    for i in range(robot.num_links):
        frame = model.getFrameId(f"{place} {i}")
        J = pin.computeFrameJacobian(model, data, q, frame, pin.LOCAL_WORLD_ALIGNED)[ANGULAR_FIRST]
        pin.framesForwardKinematics(model, data, q)
        g = data.oMf[frame].homogeneous
        if robot.is_planar:
            g, J = [np.arctan2(g[1, 0], g[0, 0]), *g[:2, 3]], J[2:5]
        assert_allclose(poses[i], g, atol=1e-14)
        assert_allclose(jacobians[i], J, atol=1e-14)


def test_a_pendulums_joint_has_the_angle_of_its_link():
    robot, q = pendulum(), np.array([4.0, 3.0])
    expected = [[3.6, 0.02, -0.01], [6.6, 0.02 + 0.3 * np.cos(3.6), -0.01 + 0.3 * np.sin(3.6)]]
    assert_allclose(robot.forward_kinematics_joints(q), expected)
    assert_allclose(np.asarray(robot.jacobian_joints(q))[:, 0], [[1, 0], [1, 1]])


def test_an_articulated_joint_is_reported_before_its_own_motion():
    robot, (q, _, _) = articulated(), random_state("articulated")
    parents = np.array([robot.base_transform, *np.asarray(robot.forward_kinematics_tips(q))[:-1]])
    expected = parents @ np.asarray(robot.params.parent_to_joint_transform)
    assert_allclose(robot.forward_kinematics_joints(q), expected, atol=1e-15)
    moved_by = np.asarray(robot.jacobian_joints(q)).any(axis=1)
    assert moved_by.tolist() == np.tri(3, k=-1, dtype=bool).tolist()


def test_links_of_zero_length_are_picked_only_beyond_the_ends():
    robot = articulated().update_params(tip_position=[[0, 0, 0], [0.1, 0, 0], [0, 0, 0]])
    q = random_state("articulated")[0]
    for s, link in [(-1, 0), (0, 0), (0.1, 1), (0.2, 2)]:
        expected = np.asarray(robot.forward_kinematics_tips(q))[link]
        assert_allclose(robot.forward_kinematics(q, s), expected, atol=1e-15)
    slope = jax.grad(lambda tips: robot.update_params(tip_position=tips).length)
    assert_allclose(slope(robot.params.tip_position), [[0, 0, 0], [1, 0, 0], [0, 0, 0]])


def cache_of(robot, **changes):
    arrays = lambda params, prefix="": {
        prefix + field.name: np.asarray(getattr(params, field.name))
        for field in dataclasses.fields(params)
    }
    return (
        arrays(robot.params) | arrays(robot.actuators[0].params.transmission, "mckibben_") | changes
    )


def test_a_cache_file_holds_a_whole_arm(tmp_path):
    arm, path = presets.umarm(), tmp_path / "arm.npz"
    fields = cache_of(arm)
    fields["armature"] = fields.pop("joint_armature")
    np.savez(path, **fields)
    loaded = McKibbenActuatedUMArm.from_cached_parameters(path)
    assert (loaded.num_links, loaded.num_mckibben_groups, loaded.num_segments) == (12, 6, 3)
    assert_allclose(loaded.base_pose, [1, 0, 0, 0, 0, 0, 0])
    # The file holds neither the mounting nor the working pressure.
    hung = loaded.update_params(base_pose=arm.base_pose)
    hung = hung.update_actuator_params(0, upper_bounds=np.full(24, 150e3))
    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-15), hung, arm)
    del fields["armature"]
    np.savez(path, **fields)
    with pytest.raises(KeyError, match="`joint_armature` or `armature`"):
        McKibbenActuatedUMArm.from_cached_parameters(path)


@pytest.mark.parametrize(
    ("tip", "turn"),
    [
        ([0, 2, 0], [[0, 1, 0], [-1, 0, 0], [0, 0, 1]]),
        ([-1, 0, 0], np.diag([-1, 1, -1])),
        ([1, 0, 0], np.eye(3)),
    ],
)
def test_loading_turns_the_first_link_to_x_by_the_shortest_way(tmp_path, tip, turn):
    joints = np.tile(shift([1, 2, 3]).homogeneous, (3, 1, 1))
    tips = np.array([[0, 0, 0], tip, [0, 0, 1]])
    np.savez(
        tmp_path / "arm.npz",
        **cache_of(umarm(), parent_to_joint_transform=joints, tip_position=tips),
    )
    loaded = McKibbenActuatedUMArmParams.from_cached_npz(tmp_path / "arm.npz")
    joints[0, :3] = np.column_stack([turn, np.zeros(3)])
    assert_allclose(loaded.parent_to_joint_transform, joints, atol=1e-15)


@pytest.mark.parametrize(
    ("robot", "updates", "message"),
    [
        (pendulum, dict(mass=[1, -1]), "`mass` must be non-negative"),
        (pendulum, dict(moment_inertia=[1, -1]), "`moment_inertia` must be non-negative"),
        (pendulum, dict(joint_stiffness=[[1, 1], [0, 1]]), "symmetric"),
        (articulated, dict(joint_screw=np.zeros((3, 6))), "must not be zero"),
        (articulated, dict(parent_to_joint_transform=[np.diag([1, 1, -1, 1])] * 3), "proper"),
        (articulated, dict(parent_to_joint_transform=[np.diag([1, 1, 1.001, 1])] * 3), "rigid"),
        (articulated, dict(center_of_mass_inertia=[np.diag([1, 1, -1])] * 3), "semi-definite"),
        (umarm, dict(joint_armature=[0, 0, -1]), "`joint_armature` must be non-negative"),
    ],
)
def test_impossible_bodies_are_refused(robot, updates, message):
    with pytest.raises(ValueError, match=message):
        robot().update_params(**updates)


def test_wrong_kinds_of_argument_are_refused():
    with pytest.raises(TypeError, match="ArticulatedMcKibbenActuator"):
        McKibbenActuatedUMArm(umarm().params, actuator=articulated().actuators[0])
    with pytest.raises(TypeError, match="positional"):
        ArticulatedSoftRobotParams(np.ones(3))
