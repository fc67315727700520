"""The Lie groups against their definitions: matrix exponentials, brackets and round trips."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import expm
from scipy.spatial.transform import Rotation

from soromox.geometry import poses, rotations, se2, se3, so3

ANGLES = [0.0, 1e-12, 1e-6, 1e-3, 0.39, 0.4, 1.0, 2.5, np.pi - 1e-7]
GROUPS = pytest.mark.parametrize("group", [se2, se3], ids=["se2", "se3"])


def rotation_vectors():
    axes = np.vstack([np.random.default_rng(0).normal(size=(4, 3)), np.eye(3), -np.eye(3)])
    return [angle * axis / np.linalg.norm(axis) for angle in ANGLES for axis in axes]


def twists(group):
    rng = np.random.default_rng(1)
    if group is se2:
        return [np.append(sign * a, rng.normal(size=2)) for a in ANGLES for sign in (1, -1)]
    return [np.append(omega, rng.normal(size=3)) for omega in rotation_vectors()[::3]]


def test_skew_is_the_cross_product_and_vee_undoes_it():
    assert_allclose(so3.skew([1, 2, 3]) @ np.array([4, 5, 7]), np.cross([1, 2, 3], [4, 5, 7]))
    assert_allclose(so3.vee(so3.skew([1, 2, 3])), [1, 2, 3])


def test_rotations_agree_with_scipy():
    for omega in rotation_vectors():
        rotation = Rotation.from_rotvec(omega)
        R, q = rotation.as_matrix(), rotation.as_quat(scalar_first=True)
        assert_allclose(so3.exp(omega), R, atol=3e-15)
        assert_allclose(so3.log(R), omega, rtol=1e-14, atol=1e-15 * np.linalg.norm(omega))
        assert_allclose(rotations.matrix_to_quaternion(R), q, atol=1e-15)
        assert_allclose(rotations.rotation_vector_to_quaternion(omega), q, atol=1e-15)
        assert_allclose(rotations.quaternion_to_matrix(-3 * q), R, atol=3e-15)
        assert_allclose(rotations.quaternion_to_rotation_vector(-3 * q), omega, atol=3e-15)


def test_long_rotations_come_back_short():
    assert_allclose(so3.log(so3.exp([0, 0, 4.0])), [0, 0, 4 - 2 * np.pi], atol=1e-14)
    assert rotations.rotation_vector_to_quaternion(np.array([0, 0, 4.0]))[0] > 0
    assert_allclose(np.abs(so3.log(np.diag([-1.0, 1, -1]))), [0, np.pi, 0])


@GROUPS
def test_exp_is_the_matrix_exponential_and_log_undoes_it(group):
    for xi in twists(group):
        g = group.exp(xi)
        assert_allclose(g, expm(np.asarray(group.hat(xi))), atol=1e-14)
        assert_allclose(group.log(g), xi, atol=1e-14)
        assert_allclose(group.inverse(g), np.linalg.inv(g), atol=1e-14)


@GROUPS
def test_adjoints_are_conjugation_and_the_bracket(group):
    a, b = twists(group)[-5], twists(group)[-3]
    g, A, B = group.exp(a), group.hat(a), group.hat(b)
    assert_allclose(group.hat(group.adjoint(g) @ b), g @ B @ np.linalg.inv(g), atol=1e-14)
    assert_allclose(group.hat(group.small_adjoint(a) @ b), A @ B - B @ A, atol=1e-14)
    assert_allclose(group.coadjoint(a), -group.small_adjoint(a).T)


@GROUPS
def test_tangent_is_the_integral_of_the_adjoint(group):
    for xi in twists(group):
        n = len(xi)
        augmented = np.block(
            [[np.asarray(group.small_adjoint(xi)), np.eye(n)], [np.zeros((n, 2 * n))]]
        )
        assert_allclose(group.tangent(xi), expm(augmented)[:n, n:], atol=1e-14)


@pytest.mark.thorough
@GROUPS
def test_log_undoes_exp_to_second_order_through_zero(group):
    def round_trip(xi):
        return group.log(group.exp(xi))

    derivatives = jax.jit(
        jax.vmap(lambda x: (jax.jacrev(round_trip)(x), jax.hessian(round_trip)(x)))
    )
    first, second = derivatives(np.array(twists(group)))
    assert_allclose(first, np.broadcast_to(np.eye(first.shape[1]), first.shape), atol=1e-13)
    assert_allclose(second, 0, atol=1e-11)


def test_the_6d_form_is_two_columns_made_orthonormal_in_order():
    R = np.asarray(so3.exp([0.3, -1.0, 2.0]))
    assert_allclose(rotations.matrix_to_rotation_6d(R), [*R[:, 0], *R[:, 1]])
    skewed = np.concatenate([2 * R[:, 0], 0.7 * R[:, 0] + 3 * R[:, 1]])
    assert_allclose(rotations.rotation_6d_to_matrix(skewed), R, atol=1e-15)


def test_the_geodesic_error_is_in_world_axes():
    current, turn = so3.exp([1.0, 0.5, -0.2]), np.array([0.0, 0.3, 0.4])
    assert_allclose(rotations.geodesic_error(so3.exp(turn) @ current, current), turn, atol=1e-15)


def test_angles_wrap_into_a_half_open_interval():
    angles = np.array([np.pi, -np.pi, 3 * np.pi, 1e-20, 7.0, -7.0, np.nextafter(np.pi, 0)])
    expected = [-np.pi, -np.pi, -np.pi, 1e-20, 7 - 2 * np.pi, 2 * np.pi - 7, angles[-1]]
    assert_allclose(rotations.wrap_angle(angles), expected, rtol=1e-15)


def test_poses_round_trip():
    g = poses.planar_pose_to_transform([np.pi / 2, 1, 2])
    assert_allclose(g, [[0, -1, 1], [1, 0, 2], [0, 0, 1]], atol=1e-16)
    assert_allclose(poses.transform_to_planar_pose(g), [np.pi / 2, 1, 2])
    g = poses.quaternion_pose_to_transform([-2, 0, 0, -2, 1, 2, 3])
    assert_allclose(g, [[0, -1, 0, 1], [1, 0, 0, 2], [0, 0, 1, 3], [0, 0, 0, 1]], atol=1e-16)
    assert_allclose(poses.transform_to_quaternion_pose(g), [0.5**0.5, 0, 0, 0.5**0.5, 1, 2, 3])
    assert_allclose(poses.quaternion_pose_to_transform(jnp.zeros(7)), np.eye(4))


def test_representations_are_named_in_lower_case():
    values = [member.value for member in rotations.RotationRepresentation]
    assert values == ["rotation_vector", "quaternion", "rotation_matrix_6d"]


def test_a_wrong_shape_is_refused():
    with pytest.raises(ValueError, match=r"`twist` must have shape \(6,\).*got \(2, 6\)"):
        se3.exp(np.zeros((2, 6)))
