"""Inverse kinematics with strains switched off."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import expm
from scipy.optimize import least_squares

from soromox import presets
from soromox.systems import (
    PCS,
    PCSParams,
    PCSStructure,
    PlanarHSA,
    PlanarHSAStructure,
    PlanarPCS,
    PlanarPCSParams,
    PlanarPCSStructure,
)

NO_SHEAR, BENDING = [True] * 4 + [False] * 2, [False, True, True, False, False, False]
COUNT = 6


def numbers(count, length):
    each = np.ones(count)
    moduli = dict(young_modulus=1e6 * each, shear_modulus=4e5 * each)
    sizes = dict(length=length / count * each, radius=0.01 * length * each)
    return dict(density=1e3 * each, material_damping_coefficient=0.0, **moduli, **sizes)


def rod(strains, count=COUNT, length=1.0):
    straight = [0, 0, 0, 1, 0, 0] * count
    params = PCSParams.hanging(reference_strain=straight, **numbers(count, length))
    return PCS(params, PCSStructure(strain_selector=strains * count))


def poses_of(robot, strains):
    """Of the segments' ends, for any strains, by matrix exponentials."""
    pose, poses = np.asarray(robot.base_transform), []
    for length, strain in zip(np.asarray(robot.L), np.reshape(strains, (-1, 6)), strict=True):
        twist = np.zeros((4, 4))
        twist[:3] = np.column_stack([np.cross(np.eye(3), strain[:3]), strain[3:]])
        poses.append(pose := pose @ expm(length * twist))
    return np.array(poses)


def sheared(robot, shear=0.02, stretch=1.0):
    """A curved shape whose shear makes the segments' own strains miss by centimetres a metre."""
    s, length = np.linspace(0, 1, robot.num_segments), float(robot.length)
    curvatures = np.column_stack([0 * s, 2 * np.sin(3 * s), 1 - s]) / length
    return poses_of(robot, np.column_stack([curvatures, np.tile([stretch, shear, 0], (len(s), 1))]))


def distance(robot, q, poses):
    return np.linalg.norm((poses_of(robot, robot.strain(q)) - poses)[:, :3, 3], axis=1).max()


@pytest.mark.parametrize(("strains", "lever"), [(NO_SHEAR, 1 / 36), (BENDING, 0.1)])
def test_the_shape_is_the_least_squares_fit(strains, lever):
    robot = rod(strains)
    poses, weights = sheared(robot), np.array([lever / np.sqrt(2)] * 3 + [1])
    misses = lambda q: ((poses_of(robot, robot.strain(q)) - poses) * weights).ravel()
    best = least_squares(misses, np.zeros(robot.num_dofs), "3-point", xtol=1e-14, gtol=1e-14).x
    assert_allclose(robot.inverse_kinematics(poses), best, atol=1e-5)


@pytest.mark.parametrize("length", [1e-5, 1.0, 1e3])
def test_misses_do_not_add_up_along_a_rod_of_any_size(length):
    robot = rod(NO_SHEAR, length=length)
    poses = sheared(robot)
    assert distance(robot, robot.inverse_kinematics(poses), poses) < 1.5e-3 * length


@pytest.mark.thorough
def test_a_fine_rod_is_fitted_in_single_precision():
    with jax.enable_x64(False):
        robot = rod(NO_SHEAR, count=200)
        poses = sheared(robot)
        assert distance(robot, robot.inverse_kinematics(poses), poses) < 5e-4


@pytest.mark.parametrize("turn", [0.0, 0.5, 3.0, 4.0, 6.0])
def test_a_shape_that_the_rod_can_take_is_found_up_to_a_full_turn_a_segment(turn):
    robot = rod(NO_SHEAR)
    q = np.tile([0, 0.6 * turn * COUNT, 0.8 * turn * COUNT, 0.1], COUNT)
    assert_allclose(robot.inverse_kinematics(poses_of(robot, robot.strain(q))), q, atol=1e-10)


def test_poses_that_are_far_off_raise_also_under_transformations():
    robot = rod(BENDING)
    near, far = sheared(robot), sheared(robot, stretch=1.2)
    twisted = poses_of(robot, np.tile([1.0, 0, 0, 1, 0, 0], COUNT))
    for poses in (far, twisted):
        with pytest.raises(ValueError, match="cannot take the poses.*`tolerance`"):
            robot.inverse_kinematics(poses)
    assert distance(robot, robot.inverse_kinematics(far, tolerance=0.3), far) < 0.2
    batched = jax.jit(jax.vmap(robot.inverse_kinematics))
    assert_allclose(batched(np.stack([near, near]))[1], robot.inverse_kinematics(near), atol=1e-9)
    with pytest.raises(Exception, match=r"member \[1\] of the batch"):
        batched(np.stack([near, far])).block_until_ready()
    with pytest.raises(Exception, match="cannot take the poses"):
        jax.jit(robot.inverse_kinematics)(far).block_until_ready()


@pytest.mark.thorough
def test_derivatives_are_those_of_the_fit_and_keep_its_check():
    robot = rod(BENDING)
    poses = sheared(robot, stretch=1.01)

    def bending(x):
        moved = jnp.asarray(poses).at[:, :3, 3].multiply(1 + x[0])
        return robot.update_params(length=robot.L + x[1]).inverse_kinematics(moved).sum()

    slope, steps = jax.jit(jax.grad(bending)), 1e-6 * np.eye(2)
    expected = [(bending(step) - bending(-step)) / 2e-6 for step in steps]
    assert_allclose(slope(np.zeros(2)), expected, rtol=1e-5)
    with pytest.raises(Exception, match="cannot take the poses"):
        slope(np.array([0.3, 0.0])).block_until_ready()


def test_a_planar_rod_is_fitted_as_a_spatial_one_is():
    params = PlanarPCSParams(
        reference_strain=[0, 1, 0] * COUNT, base_pose=[0.7, 1, 2], **numbers(COUNT, 1.0)
    )
    full = PlanarPCS(params)
    robot = PlanarPCS(params, PlanarPCSStructure(strain_selector=[True, True, False] * COUNT))
    q = robot.inverse_kinematics(full.forward_kinematics_tips(np.tile([8.0, 0, 0.02], COUNT)))
    spatial = rod(NO_SHEAR)
    poses = poses_of(spatial, np.tile([0, 0, 8.0, 1, 0.02, 0], COUNT))
    assert_allclose(q, spatial.inverse_kinematics(poses).reshape(-1, 4)[:, 2:].ravel(), atol=1e-9)
    with pytest.raises(ValueError, match="cannot take"):
        robot.inverse_kinematics(full.forward_kinematics_tips(np.tile([0, 0, 1.0], COUNT)))


def test_the_rigid_pieces_of_isupport_stay_rigid():
    arm = presets.isupport_arm(1)
    q = np.array([1.0, 3.0, -2.0, 0.1, 0.02, 0.0])
    poses = poses_of(arm, arm.strain(q))
    assert_allclose(arm.inverse_kinematics(poses), q, atol=1e-10)
    poses[-1, 0, 3] += 1e-3  # The cap and the module's end then share the miss.
    assert distance(arm, arm.inverse_kinematics(poses), poses) < 6e-4
    poses[-1, 0, 3] += 0.05
    with pytest.raises(ValueError, match="cannot take"):
        arm.inverse_kinematics(poses)


def test_an_hsa_without_shear_bends_towards_a_sheared_pose():
    full = presets.planar_hsa()
    robot = PlanarHSA(full.params, PlanarHSAStructure(strain_selector=[True, False, True]))
    pose = full.forward_kinematics_end_effector(np.array([5.0, 0.05, 0.1]))
    miss = lambda q: np.linalg.norm((robot.forward_kinematics_end_effector(q) - pose)[1:])
    assert miss(robot.inverse_kinematics_end_effector(pose)) < 0.1 * miss(np.array([5.0, 0.1]))
    with pytest.raises(ValueError, match="cannot take"):
        robot.inverse_kinematics_end_effector(pose + np.array([0, 0.04, 0]))
