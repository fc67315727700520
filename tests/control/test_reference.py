"""Reference trajectories and the PID law, which need no robot."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from soromox.control import BaseController, PIDControl, PIDControllerState, ReferenceTrajectory
from soromox.geometry import rotations
from soromox.native import explain, fuse

TS = [0.0, 1.0, 3.0]
SAMPLES = [[0.0, 1.0], [2.0, 1.0], [0.0, 5.0]]


def wave(t):
    return jnp.array([jnp.sin(t), t**3])


@pytest.mark.parametrize(
    "t, position, velocity",
    [
        (-1, [0, 1], [0, 0]),
        (0, [0, 1], [2, 0]),
        (0.25, [0.5, 1], [2, 0]),
        (1, [2, 1], [2, 0]),
        (2, [1, 3], [-1, 2]),
        (3, [0, 5], [-1, 2]),
        (4, [0, 5], [0, 0]),
    ],
)
def test_samples_are_joined_by_lines_and_held_outside(t, position, velocity):
    reference = ReferenceTrajectory(TS, SAMPLES)
    assert_allclose(reference.x_des_fn(t), position)
    assert_allclose(reference.xd_des_fn(t), velocity)
    assert_allclose(reference.xdd_des_fn(t), [0, 0])


def test_a_repeated_time_is_a_step_and_one_sample_is_a_constant():
    step = ReferenceTrajectory([0, 1, 1], SAMPLES)
    assert_allclose([step.x_des_fn(1), step.x_des_fn(1.001)], SAMPLES[1:])
    assert_allclose(step.xd_des_fn(2), 0)
    constant = ReferenceTrajectory([0], [[3, 4]])
    assert_allclose([constant.x_des_fn(-5), constant.xd_des_fn(0)], [[3, 4], [0, 0]])


def test_a_function_is_sampled_and_differentiated():
    reference, t = ReferenceTrajectory(TS, x_des_fn=wave), np.array(TS)
    assert reference.x_des_fn is wave
    assert_allclose(reference.x_des_ts.T, [np.sin(t), t**3])
    assert_allclose(reference.xd_des_ts.T, [np.cos(t), 3 * t**2])
    assert_allclose(reference.xdd_des_ts.T, [-np.sin(t), 6 * t])


def test_what_is_given_is_kept_and_the_next_level_derives_from_it():
    reference = ReferenceTrajectory(TS, SAMPLES, wave, xd_des_ts=SAMPLES)
    assert_allclose(reference.x_des_ts, SAMPLES)
    assert_allclose(reference.x_des_fn(2.0), wave(2.0))
    assert_allclose(reference.xd_des_fn(2.0), [1, 3])
    assert_allclose(reference.xdd_des_fn(2.0), [-1, 2])


def test_samples_are_leaves_of_a_native_kernel():
    ts = np.linspace(0, 1, 500)
    reference = ReferenceTrajectory(ts, np.stack([ts**2, -ts], axis=1))
    height = fuse(lambda reference, t: reference.x_des_fn(t)[0])
    assert all(report.native for report in explain(height, reference, 0.5))
    assert_allclose(height(reference, 0.5), np.interp(0.5, ts, ts**2))
    slope = jax.jit(jax.grad(height))(reference, 0.5).x_des_ts
    assert_allclose(slope[249:251, 0], 0.5)
    assert np.count_nonzero(slope) == 2


@pytest.mark.parametrize("form", ["rotation_vector", "quaternion", "rotation_matrix_6d"])
def test_the_velocity_of_a_pose_is_in_world_axes(form):
    write = {
        "rotation_vector": rotations.matrix_to_rotation_vector,
        "quaternion": rotations.matrix_to_quaternion,
        "rotation_matrix_6d": lambda turn: turn.T[:2].ravel(),
    }[form]
    omega, v, tilt = np.array([0.3, -1.0, 0.5]), np.array([1.0, 2, 3]), np.array([0.9, 0.2, -0.4])
    turn = lambda vector: np.asarray(rotations.rotation_vector_to_matrix(vector))
    pose = lambda t, k: np.asarray(write(turn(k * t * omega) @ turn(tilt)))
    ts = [-1e-6, 1e-6]
    poses = [[*pose(t, 1), *(t * v), *pose(t, 2), *(-t * v)] for t in ts]
    reference = ReferenceTrajectory(ts, poses, rotation_representation=form, n_points=2)
    assert_allclose(reference.xd_des_fn(0), [*omega, *v, *(2 * omega), *-v], atol=1e-8)


@pytest.mark.parametrize(
    "arguments, error, message",
    [
        (dict(), ValueError, "neither"),
        (dict(ts=[0, 2, 1], x_des_ts=SAMPLES), ValueError, "`ts`.*ascending.*index 2"),
        (dict(ts=[], x_des_fn=wave), ValueError, "at least one"),
        (dict(x_des_ts=SAMPLES[:2]), ValueError, r"`x_des_ts`.*\(3, dim\)"),
        (dict(x_des_ts=np.full((3, 2), np.nan)), ValueError, "finite"),
        (dict(x_des_fn=jnp.sin), ValueError, r"`x_des_fn\(t\)`"),
        (dict(x_des_fn=SAMPLES), TypeError, "`x_des_ts`"),
        (dict(x_des_fn=wave, xd_des_ts=np.ones((3, 1))), ValueError, "`xd_des_ts`.*2 entries"),
        (dict(x_des_fn=wave, rotation_representation="quaternion"), ValueError, "7 entries"),
        (dict(x_des_fn=wave, rotation_representation="euler"), ValueError, "'quaternion'"),
    ],
)
def test_a_bad_reference_is_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        ReferenceTrajectory(**dict(ts=TS) | arguments)


def test_gains_are_scalars_vectors_or_matrices():
    pid = PIDControl(2, [1, 3], [[0, 1], [1, 0]])
    assert pid.Kp.shape == pid.gamma.shape == (1,)
    assert_allclose(pid([1, 2], [10, 20], [100, 200]), [[122, 614], [1, 2]])
    updated = pid.update_gains({"Ki": 0, "Kd": 0.5})
    assert_allclose(updated([1, 2], [10, 20], [100, 200])[0], [7, 14])
    assert_allclose(pid.Ki, [1, 3])
    assert_allclose(BaseController._apply_gain([[1, 2]], [3, 4]), [11])
    assert_allclose(PIDControllerState.zero(3).integral_error, np.zeros(3))


def test_saturation_limits_only_what_is_integrated():
    e, zero, gamma = np.array([0.01, -50.0]), np.zeros(2), np.array([[2.0, 0.5], [0.5, 1.0]])
    rate = lambda *options: PIDControl(1, 1, 1, *options)(e, zero, zero)[1]
    assert_allclose(PIDControl(1, 1, 1, "tanh")(e, zero, zero)[0], e)
    assert_allclose(rate("identity"), e)
    assert_allclose(rate("tanh", 4), [np.tanh(0.04) / 4, -0.25])
    assert_allclose(gamma @ rate("tanh", gamma), np.tanh(gamma @ e))
    clipped = PIDControl(1, 1, 1, lambda e: jnp.clip(e, -1, 1))
    assert_allclose(jax.jit(lambda pid: pid(e, zero, zero)[1])(clipped), [0.01, -1])


@pytest.mark.parametrize(
    "action, error, message",
    [
        (lambda: PIDControl(1, 1, 1, "clip"), ValueError, "`saturation_fn`"),
        (lambda: PIDControl(1, np.nan, 1), ValueError, "`Ki`.*finite"),
        (lambda: PIDControl(np.ones((2, 3)), 1, 1), ValueError, "`Kp`.*square"),
        (lambda: PIDControl(1, 1, 1, "tanh", 0), ValueError, "`gamma`.*positive"),
        (lambda: PIDControl(1, 1, 1, "tanh", [[1, 2], [0, 1]]), ValueError, "symmetric"),
        (lambda: PIDControl(1, 1, 1, "tanh", [[1, 2], [2, 1]]), ValueError, "definite"),
        (lambda: PIDControl(1, 1, 1, "tanh", [1, 2])([1], [1], [1]), ValueError, "`gamma`"),
        (lambda: PIDControl(1, 1, 1)([1, 2], [1], [1, 2]), ValueError, "`ed`"),
        (lambda: PIDControl(1, 1, 1).update_gains({"kp": 1}), KeyError, "kp"),
        (lambda: BaseController._apply_gain(2.0, np.ones(2)), ValueError, "1-D"),
        (lambda: BaseController._apply_gain(np.ones(3), np.ones(2)), ValueError, r"\(3,\)"),
    ],
)
def test_a_bad_pid_is_refused(action, error, message):
    with pytest.raises(error, match=message):
        action()
