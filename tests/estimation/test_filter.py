"""The Kalman filter and its smoother."""

import jax
import numpy as np
import pytest
import scipy.linalg
import scipy.stats
from numpy.testing import assert_allclose
from oscillator import MODEL, START, matrices
from robots import ROBOTS_AND_ASSEMBLIES, random_state, rod_a, tendons

from soromox import native, presets
from soromox.analysis import Parameter
from soromox.environment import PointLoad
from soromox.estimation import ImuRate, KalmanFilter, MarkerPositions, TendonLengths
from soromox.systems import SystemState

H = np.array([[1.0, 0.0], [0.5, 2.0], [-1.0, 0.3]])
SENSOR_NOISE, PROCESS_NOISE, SPREAD = np.array([0.1, 0.3, 0.2]), np.array([0.0, 0.05]), 0.4
ROD = rod_a(planar=True, actuators=tendons((0.005, 0), (-0.005, 0)), gravity=[9.81, 0])
MARKERS = MarkerPositions([0.1, 0.2])


def linear(robot, state):
    return H @ state.y


def linear_filter(noise=SENSOR_NOISE):
    return KalmanFilter(MODEL, linear, measurement_noise=noise, process_noise=PROCESS_NOISE)


def recording(steps=6):
    rng = np.random.default_rng(0)
    us, zs = rng.normal(size=(steps, 2)), rng.normal(size=(steps, 3))
    zs[1, 0] = zs[3] = np.nan
    return us, zs


def test_it_is_the_linear_kalman_filter_and_skips_what_is_missing():
    (A, B), kalman = matrices(), linear_filter()
    belief, x, P = kalman.init(START, SPREAD), START.y, SPREAD**2 * np.eye(2)
    for u, z in zip(*recording(), strict=True):
        belief, seen = kalman.update(belief, u, z), ~np.isnan(z)
        x, P, C = A @ x + B @ u, A @ P @ A.T + np.diag(PROCESS_NOISE**2), H[seen]
        K = P @ C.T @ np.linalg.inv(C @ P @ C.T + np.diag(SENSOR_NOISE[seen] ** 2))
        x, P = x + K @ (z[seen] - C @ x), P - K @ C @ P
        assert_allclose(belief.state.y, x, 1e-8)
        assert_allclose(belief.covariance, P, 1e-8)
    assert_allclose([belief.state.t, *belief.state.u], [0.6, *u])
    assert [report.native for report in native.explain(kalman.update, belief, u, z)] == [True]


def test_the_smoother_conditions_on_the_whole_recording():
    (A, B), kalman, (us, zs) = matrices(), linear_filter(), recording()
    # Each state is its mean plus a linear map of independent standard noises.
    x, G, means, maps = START.y, SPREAD * np.eye(2, 14), [], []
    for k, u in enumerate(us):
        x, G = A @ x + B @ u, A @ G + PROCESS_NOISE[:, None] * np.eye(2, 14, 2 + 2 * k)
        means, maps = [*means, x], [*maps, G]
    x, P, seen = np.ravel(means), np.vstack(maps) @ np.vstack(maps).T, ~np.isnan(zs.ravel())
    C = scipy.linalg.block_diag(*[H] * 6)[seen]
    K = P @ C.T @ np.linalg.inv(C @ P @ C.T + np.diag(np.tile(SENSOR_NOISE, 6)[seen] ** 2))
    x, P = x + K @ (zs.ravel()[seen] - C @ x), P - K @ C @ P
    smoothed = kalman.smooth(kalman.init(START, SPREAD), us, zs)
    assert_allclose(smoothed.state.y.ravel(), x, 1e-7)
    assert_allclose(smoothed.covariance, np.einsum("kikj->kij", P.reshape(6, 2, 6, 2)), 1e-7)
    assert_allclose(smoothed.state.t, 0.1 * np.arange(1, 7))


@pytest.mark.slow
def test_an_estimate_has_the_derivative_of_its_finite_differences():
    def estimate(noise):
        kalman = linear_filter(noise * SENSOR_NOISE)
        return kalman.smooth(kalman.init(START, SPREAD), *recording()).state.y[2, 0]

    expected = (estimate(1 + 1e-5) - estimate(1 - 1e-5)) / 2e-5
    assert_allclose(jax.jacfwd(estimate)(1.0), expected, 1e-6)
    with pytest.raises(ValueError, match="Reverse-mode"):
        jax.grad(estimate)(1.0)


def waves(steps):
    return 2 + 2 * np.sin(0.02 * np.arange(steps)[:, None] * np.array([9, 14]))


def rod_filter(**options):
    options = dict(parameters="young_modulus", unknown_loads=[0.2]) | options
    return KalmanFilter(ROD.discretize(0.02), MARKERS, measurement_noise=2e-4, **options)


@pytest.mark.thorough
def test_the_normalised_error_is_consistent_with_the_covariance():
    """The truth of each run is drawn from the filter's own model, unknowns included."""
    rng, runs, noise = np.random.default_rng(1), 150, np.array([2e-2, 1e-5, 1e-5, 0.5, 1e-3, 1e-3])
    stiffness = Parameter("young_modulus", spread=3e4)
    kalman = rod_filter(process_noise=noise, parameters=stiffness, parameter_drift=0, force_drift=0)
    first, errors = kalman.init(ROD.rest_state(), noise), []
    spread = np.sqrt(np.diag(first.covariance))
    spread[-2:] = 0.01
    first = jax.tree.map(lambda x: np.diag(spread**2) if x is first.covariance else x, first)
    for _ in range(runs):
        y, (log_factor,), force = np.split(rng.normal(0, spread), [6, 7])
        robot = ROD.update_params(young_modulus=[1e6 * np.exp(log_factor)])
        plant, belief = robot.discretize(0.02, loads=PointLoad(0.2, force)), first
        for u in waves(8):
            y = np.asarray(plant.step(SystemState(0.0, y), u).y) + rng.normal(0, noise)
            z = np.asarray(MARKERS(ROD, SystemState(0.0, y))) + rng.normal(0, 2e-4, (2, 2))
            belief = kalman.update(belief, u, z)
        factor = np.asarray(belief.parameters["young_modulus"]) / 1e6
        miss = np.hstack(
            [belief.state.y - y, np.log(factor) - log_factor, belief.forces[0] - force]
        )
        errors.append(miss @ np.linalg.solve(belief.covariance, miss))
    least, greatest = scipy.stats.chi2.interval(0.999, 9 * runs)
    assert least < sum(errors) < greatest


@pytest.mark.slow
def test_with_its_defaults_it_finds_a_stiffness_and_a_force():
    us, rng, force = waves(300), np.random.default_rng(0), [0.0, 0.1]
    plant = ROD.update_params(young_modulus=[1.2e6]).discretize(0.02, loads=PointLoad(0.2, force))
    kalman, state = rod_filter(), ROD.rest_state()
    belief, forces = kalman.init(state), []
    for u in us:
        state = plant.step(state, u)
        belief = kalman.update(belief, u, MARKERS(ROD, state) + rng.normal(0, 2e-4, (2, 2)))
        forces.append(belief.forces[0, 1])
    assert_allclose(belief.parameters["young_modulus"], 1.2e6, 0.03)
    assert_allclose(np.mean(forces[150:]), 0.1, 0.1)
    model = kalman.model_for(belief)
    assert_allclose(model.robot.params.young_modulus, belief.parameters["young_modulus"])
    assert_allclose(model.loads[0].force, belief.forces[0])


def tracking_error(robot, plant, us, markers, noise):
    """The RMS error of the filter's markers, over the noise, in the second half of a run."""
    kalman = KalmanFilter(robot.discretize(0.01), markers, measurement_noise=noise)
    read = jax.jit(jax.vmap(lambda y: markers(robot, SystemState(0.0, y))))
    truth = read(plant.discretize(0.01).rollout(robot.rest_state(), us).y[1:])
    zs = truth + np.random.default_rng(0).normal(0, noise, truth.shape)
    step = lambda belief, row: (new := kalman.update(belief, *row), new.state.y)
    ys = jax.lax.scan(step, kalman.init(robot.rest_state()), (us, zs))[1]
    return np.sqrt(np.mean((read(ys) - truth)[len(us) // 2 :] ** 2)) / noise


@pytest.mark.slow
@pytest.mark.parametrize("name", ROBOTS_AND_ASSEMBLIES)
def test_on_every_family_the_defaults_beat_the_raw_readings(name):
    robot = ROBOTS_AND_ASSEMBLIES[name]()
    us = np.outer(np.sin(0.05 * np.arange(100)) ** 2, random_state(name)[2])

    def tips(robot, state):
        poses = robot.forward_kinematics_tips(state.y[: robot.num_dofs])
        return poses[:, 1:] if robot.is_planar else poses[:, :3, 3]

    assert tracking_error(robot, robot, us, tips, 0.005 * robot.length) < 0.8


@pytest.mark.slow
def test_the_default_noise_suits_a_stiff_rod_that_differs_from_its_model():
    robot = presets.nitinol_robot()
    plant = robot.update_params(young_modulus=1.2 * robot.params.young_modulus)
    us = 1.5 * np.sin(0.01 * np.arange(300)[:, None] * np.array([1.5, 2.1, 2.6])) ** 2
    assert tracking_error(robot, plant, us, MARKERS, 5e-4) < 1.2


def update_with(z, u=(0, 0), belief=None):
    kalman = linear_filter()
    return kalman.update(belief or kalman.init(START), u, z)


def on_rod(measure=MARKERS, **options):
    return KalmanFilter(ROD.discretize(0.02), measure, **dict(measurement_noise=1e-3) | options)


@pytest.mark.parametrize(
    ("call", "error", "word"),
    [
        (lambda: KalmanFilter(ROD, MARKERS, measurement_noise=1), TypeError, "`model`"),
        (lambda: on_rod(3), TypeError, "`measure`"),
        (lambda: on_rod(TendonLengths), TypeError, "`measure`"),
        (lambda: on_rod(ImuRate(0.3)), ValueError, "`s`"),
        (lambda: on_rod(measurement_noise=0), ValueError, "`measurement_noise`"),
        (lambda: on_rod(measurement_noise=np.ones(3)), ValueError, "`measurement_noise`"),
        (lambda: on_rod(process_noise=np.ones(3)), ValueError, "`process_noise`"),
        (lambda: on_rod(process_noise=-1), ValueError, "`process_noise`"),
        (lambda: on_rod(parameters="youngs_modulus"), ValueError, "young_modulus"),
        (lambda: on_rod(unknown_loads=[0.3]), ValueError, "`unknown_loads`"),
        (lambda: on_rod(unknown_loads=[0.0]), ValueError, "`unknown_loads`"),
        (lambda: on_rod(force_drift=1.0), ValueError, "`force_drift`"),
        (lambda: on_rod().init(START), ValueError, "`state.y`"),
        (lambda: update_with(np.zeros(4)), ValueError, "`z`"),
        (lambda: update_with([0, np.inf, 0]), ValueError, "`z`"),
        (lambda: update_with(np.zeros(3), [np.nan, 0]), ValueError, "`u`"),
        (lambda: update_with(np.zeros(3), belief=START), TypeError, "`belief`"),
        (
            lambda: linear_filter().smooth(None, np.zeros((2, 2)), np.zeros((3, 3))),
            ValueError,
            "`us`",
        ),
    ],
)
def test_bad_arguments_are_named(call, error, word):
    with pytest.raises(error, match=word):
        call()
