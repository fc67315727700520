"""The transformed dynamics describe the same motion as the original ones."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import robots
from numpy.testing import assert_allclose

from soromox.control import ReferenceTrajectory
from soromox.coordinate_transformations import ActuationSpaceDynamics, OperationalSpaceDynamics
from soromox.geometry.rotations import matrix_to_rotation_vector

POSITION = [False] * 3 + [True] * 3


def assert_close(actual, expected, rtol=1e-8):
    assert_allclose(actual, expected, rtol=0, atol=rtol * np.abs(expected).max())


def acceleration(robot, q, qd, u):
    return robot.forward_dynamics(0.0, np.append(q, qd), (u,))[len(q) :]


def along(function, q, qd, qdd, h=1e-5):
    """The first two time derivatives of `function(q)`, by central differences."""
    before, now, after = (np.asarray(function(q + t * qd + t**2 / 2 * qdd)) for t in (-h, 0, h))
    return (after - before) / (2 * h), (after - 2 * now + before) / h**2


@jax.jit
def terms(space, q, qd):
    of_q = (
        "jacobian dynamically_consistent_pseudoinverse damping_matrix elastic_force potential_force"
    )
    of_both = "dynamics_terms coriolis_matrix damping_force"
    return {name: getattr(space, name)(q) for name in of_q.split()} | {
        name: getattr(space, name)(q, qd) for name in of_both.split()
    }


def test_a_tendon_robot_moves_alike_in_actuation_space():
    robot, (q, qd, u) = robots.planar_pcs(), robots.random_state("planar_pcs")
    space = ActuationSpaceDynamics(robot)
    at = terms(space, q, qd)
    M, coriolis, G = at["dynamics_terms"]
    yd, ydd = along(space.actuated_unactuated_coordinates, q, qd, acceleration(robot, q, qd, u))
    force = space.actuation_matrix(q) @ u - coriolis - at["potential_force"] - at["damping_force"]
    assert_allclose(np.linalg.solve(M, force), ydd, rtol=1e-4)
    assert_close(at["jacobian"] @ qd, yd, 1e-5)

    J, yd = np.asarray(at["jacobian"]), at["jacobian"] @ qd
    assert_close(at["dynamically_consistent_pseudoinverse"] @ J, np.eye(6))
    assert_close(at["coriolis_matrix"] @ yd, coriolis)
    assert_close(at["damping_matrix"] @ yd, at["damping_force"])
    assert_close(G + at["elastic_force"], at["potential_force"])
    # Ṁ − 2η is skew only with the J̇ term in η.
    Md = along(lambda q: terms(space, q, qd)["dynamics_terms"][0], q, qd, 0 * qd)[0]
    assert_close(at["coriolis_matrix"] + at["coriolis_matrix"].T, Md, 1e-6)


def test_the_default_unactuated_coordinates_are_out_of_the_actuators_reach():
    robot = robots.planar_pcs()
    space = ActuationSpaceDynamics(robot)
    H = np.asarray(space.H_unactuated)
    assert (space.n_actuated, space.n_unactuated) == (2, 4)
    assert_allclose(H @ robot.actuation_matrix(np.zeros(6)), 0, atol=1e-15)
    assert_allclose(H @ H.T, np.eye(4), atol=1e-15)
    assert_allclose(jax.jit(lambda robot: ActuationSpaceDynamics(robot).H_unactuated)(robot), H)
    assert ActuationSpaceDynamics(robots.pendulum()).H_unactuated.shape == (0, 2)


def test_a_converted_reference_is_consistent_in_time():
    q, qd, _ = robots.random_state("planar_pcs")
    space = ActuationSpaceDynamics(robots.planar_pcs())
    original = ReferenceTrajectory([0, 1], x_des_fn=lambda t: q + t * qd - 4 * t**2 * q)
    converted = space.convert_reference_trajectory(original)
    yd, ydd = along(space.actuated_unactuated_coordinates, q, qd, -8 * q, h=1e-4)
    assert_allclose(converted.ts, [0, 1])
    assert_allclose(converted.x_des_fn(0), space.actuated_unactuated_coordinates(q))
    assert_allclose(converted.xd_des_fn(0), yd, rtol=1e-6)
    assert_allclose(converted.xdd_des_ts[0], ydd, rtol=1e-5)


@pytest.mark.parametrize(
    "robot, H, message",
    [
        (robots.umarm, None, "overactuated"),
        (
            lambda: robots.rod_a(planar=True, actuators=robots.tendons((0, 0), (0, 0))),
            None,
            "rank 1",
        ),
        (robots.planar_pcs, np.eye(6)[:3], r"`H_unactuated`.*\(4, 6\)"),
        (robots.planar_pcs, np.eye(6)[[0, 1, 3, 4]], "singular"),
    ],
)
def test_actuation_space_needs_independent_coordinates(robot, H, message):
    with pytest.raises(ValueError, match=message):
        ActuationSpaceDynamics(robot(), H)


@pytest.mark.thorough
def test_a_tendon_robot_moves_alike_in_operational_space():
    robot, (q, qd, u) = robots.planar_pcs(), robots.random_state("planar_pcs")
    space = OperationalSpaceDynamics(robot, [0.1, 0.2], [[True, False, False], [False, True, True]])
    at = terms(space, q, qd)
    J, J_bar = np.asarray(at["jacobian"]), np.asarray(at["dynamically_consistent_pseudoinverse"])
    inertia, coriolis, _ = at["dynamics_terms"]
    xd, xdd = along(space.operational_space_coordinates, q, qd, acceleration(robot, q, qd, u))
    force = J_bar.T @ robot.actuation_matrix(q) @ u - at["potential_force"] - at["damping_force"]
    assert_allclose(np.linalg.solve(inertia, force - coriolis), xdd, rtol=1e-4)
    assert_close(J @ qd, xd, 1e-5)

    mu, N = jax.jit(lambda: (space.mu_x(q, qd), space.null_space_projector(q)))()
    assert_close(mu @ qd, coriolis)
    assert_close(mu @ J_bar, at["coriolis_matrix"])
    assert_close(J @ J_bar, np.eye(3))
    # A force in the null space does not accelerate the task.
    mobility = np.linalg.solve(robot.inertia_matrix(q), J.T).T
    assert_close(mobility @ (np.eye(6) - N.T), mobility)


@pytest.mark.parametrize(
    "form, size", [("rotation_vector", 3), ("quaternion", 4), ("rotation_matrix_6d", 6)]
)
def test_the_pose_error_is_the_same_in_every_representation(form, size):
    robot, s_ps = robots.articulated(), [0.2, 0.4]
    space = OperationalSpaceDynamics(robot, s_ps, [POSITION, [True] * 3 + [False] * 3], form)
    q, other = robots.random_state("articulated")[0], robots.random_state("articulated", 1)[0]
    g, goal = (np.asarray(robot.forward_kinematics_batched(x, s_ps)) for x in (q, other))
    turn = [matrix_to_rotation_vector(R) for R in goal[:, :3, :3] @ g[:, :3, :3].mT]
    error = np.hstack([turn, goal[:, :3, 3] - g[:, :3, 3]]).ravel()
    current, desired = space.operational_space_poses(q), space.operational_space_poses(other)
    assert_close(space.compute_pose_error(current, desired), error)
    assert_close(space.compute_task_pose_error(current, desired), error[3:9])
    assert_close(np.asarray(space.B_task).T @ error, error[3:9])
    assert_close(np.asarray(space.B_task_pose).T @ np.asarray(current), current[size:-3])
    assert (space.n_pose_dim, space.n_pose_operational_space) == (size + 3, size + 3)
    assert space.rotation_selected_per_point.tolist() == [False, True]


def test_a_planar_error_takes_the_short_way_round():
    space = OperationalSpaceDynamics(robots.pendulum(), 0.5)
    assert_allclose(space.compute_pose_error([3, 0, 1], [-3, 1, 1]), [2 * np.pi - 6, 1, 0])
    with pytest.raises(ValueError, match="`pose_desired`.*full pose"):
        space.compute_pose_error([3, 0, 1], [1, 1])
    with pytest.raises(ValueError, match="`q`"):
        space.jacobian(jnp.zeros(3))


@pytest.mark.parametrize(
    "s_ps, selector, error, message",
    [
        ([], None, ValueError, "`s_ps`"),
        ([[0.1]], None, ValueError, "`s_ps`"),
        (np.nan, None, ValueError, "`s_ps`"),
        (0.1, [0, 0, 0, 1, 1, 1], TypeError, "boolean"),
        ([0.1, 0.2], [True] * 7, ValueError, r"\(6,\) or \(2, 6\) or \(12,\)"),
        (0.1, [False] * 6, ValueError, "at least one"),
        ([0.1, 0.2], [POSITION, [True] + POSITION[1:]], ValueError, "rotations.*point 1"),
    ],
)
def test_a_bad_task_is_refused(s_ps, selector, error, message):
    with pytest.raises(error, match=message):
        OperationalSpaceDynamics(robots.articulated(), s_ps, selector)
