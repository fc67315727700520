"""Known parameters come back from generated data."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose
from robots import ROBOTS, rod_a, tendons

from soromox.analysis import Markers, MeasuredMotion, MeasuredPoses, Parameter, fit
from soromox.systems import PointMass

NOISE = 2e-4
MARKERS = Markers([0.1, 0.2], [[0.0, 0.01], [0.005, 0.0]])
INPUTS = np.array([[0, 0], [1, 0], [2, 0], [4, 1], [0, 1], [0, 3], [2, 2], [6, 0]])


@cache
def rod():
    return rod_a(planar=True, actuators=tendons((0.008, 0), (-0.008, 0)), gravity=[0, -9.81])


@cache
def truth():
    return rod().update_params(young_modulus=[6e5], density=[1200.0], base_pose=[0.05, 0, 0])


def poses(seed=0, noise=NOISE):
    exact = MeasuredPoses(INPUTS, np.zeros((8, 2, 2))).predict(truth(), MARKERS)
    return MeasuredPoses(INPUTS, exact + np.random.default_rng(seed).normal(0, noise, exact.shape))


NAMES = ["young_modulus", "density", "base_rotation", "markers.offset[0, 1]"]
KNOWN = np.array([6e5, 1200.0, 0.05, 0.01])
GUESS = Markers(MARKERS.s, [[0.0, 0.013], [0.005, 0.0]])


def fitted(data, parameters=NAMES, robot=None, **options):
    return fit(
        rod() if robot is None else robot, GUESS, data, parameters, progress=False, **options
    )


def flat(table):
    return np.hstack(list(table.values()))


def test_exact_poses_give_the_exact_parameters():
    far_off = rod().update_params(young_modulus=[2e7])
    result = fitted(poses(noise=0.0), robot=far_off)
    assert result.converged and result.rmse < 1e-10 and not result.indistinguishable
    assert_allclose(flat(result.values), KNOWN, rtol=1e-7)
    assert_allclose(result.robot.base_pose, truth().base_pose, atol=1e-9)
    assert_allclose(result.rmse_before, poses(noise=0.0).rmse(far_off, GUESS))


def test_standard_errors_match_the_scatter_of_repeated_experiments():
    results = [fitted(poses(seed)) for seed in range(40)]
    scores = np.array([(flat(r.values) - KNOWN) / flat(r.standard_errors) for r in results])
    assert np.all(np.abs(scores.mean(axis=0)) < 0.5)
    assert_allclose(scores.std(axis=0), 1, atol=0.35)


def test_missing_samples_are_skipped():
    spoilt = np.array(poses(noise=0.0).positions)
    spoilt[0], spoilt[3, 1] = np.nan, [np.nan, 5.0]
    result = fitted(MeasuredPoses(INPUTS, spoilt))
    assert_allclose(flat(result.values), KNOWN, rtol=1e-7)


def test_bounds_hold_and_a_spread_pulls_toward_the_first_guess():
    bounded = fitted(poses(), [Parameter("young_modulus", bounds=(7e5, None)), *NAMES[1:]])
    assert_allclose(bounded.values["young_modulus"], 7e5)
    known = fitted(poses(), [*NAMES[:3], Parameter(NAMES[3], spread=1e-6)], noise=NOISE)
    assert_allclose(known.values[NAMES[3]], 0.013, atol=1e-5)
    assert_allclose(known.standard_errors[NAMES[3]], 1e-6, rtol=0.01)


def test_parameters_that_scale_together_are_named():
    names = ["joint_stiffness", "mass", "routing_matrix"]
    robot, markers = ROBOTS["pendulum"](), Markers([0.3, 0.5])
    exact = MeasuredPoses(5 * INPUTS, np.zeros((8, 2, 2))).predict(robot, markers)
    data = MeasuredPoses(5 * INPUTS, exact + np.random.default_rng(0).normal(0, NOISE, exact.shape))
    parameters = [names[0], Parameter(names[1], shared=True), names[2], "radius[0]", "base_pose"]
    with pytest.warns(UserWarning, match="do not determine"):
        result = fit(robot, markers, data, parameters, progress=False)
    scaling, unseen = result.indistinguishable
    assert {label.partition("[")[0] for label in scaling} == set(names) and unseen == ("radius[0]",)
    assert np.isinf(result.standard_errors["mass"]).all()
    assert np.all(result.standard_errors["base_position"] < 0.01)
    assert_allclose(result.robot.params.joint_stiffness, result.robot.params.joint_stiffness.T)
    assert "Not determined by the data: radius[0]" in str(result)


def test_a_flat_reference_strain_and_a_row_of_masses_are_fitted_by_name():
    guess = rod().with_masses(PointMass([0.1, 0.15, 0.2], 0.001))
    known = {"reference_strain[:, 0:1]": [[1.5]], "masses[0].mass": 0.002}
    exact = MeasuredPoses(INPUTS, np.zeros((8, 2, 2))).predict(guess.set(known), MARKERS)
    result = fit(guess, MARKERS, MeasuredPoses(INPUTS, exact), list(known), progress=False)
    for name, value in known.items():
        assert_allclose(result.values[name], np.array(value), rtol=1e-6, strict=True)
        assert_allclose(result.robot.get(name), result.values[name], strict=True)


def test_many_undetermined_entries_are_counted_rather_than_listed():
    # Poses cannot show the rotational inertia of a payload.
    robot = ROBOTS["pendulum"]().with_masses(PointMass([0.4] * 40, 0.001, inertia=[1e-6] * 40))
    markers = Markers([0.3, 0.5])
    exact = MeasuredPoses(INPUTS, np.zeros((8, 2, 2))).predict(robot, markers)
    data = MeasuredPoses(INPUTS, exact + np.random.default_rng(0).normal(0, NOISE, exact.shape))
    with pytest.warns(UserWarning, match=r"\(40 entries of masses\[0\].inertia\)"):
        result = fit(robot, markers, data, "masses[0].inertia", progress=False)
    assert len(result.indistinguishable) == 40
    assert "40 of 40 entries are not determined" in repr(result)
    assert len(str(result).splitlines()) == 3


def test_trajectories_give_damping_and_inertia(capsys):
    robot, markers, t = ROBOTS["pendulum"](), Markers([0.3, 0.5]), np.linspace(0, 1.5, 76)
    u = np.column_stack([10 * np.sin(4 * t) ** 2, 2 * t])
    exact = MeasuredMotion(t, np.zeros((76, 2, 2)), u, u0=[0, 20]).predict(robot, markers)
    noisy = exact + np.random.default_rng(0).normal(0, NOISE, exact.shape)
    p = robot.params
    guess = robot.update_params(joint_damping=2 * p.joint_damping, mass=[0.6, 0.25])
    parameters = [Parameter("joint_damping", shared=True), "mass"]
    result = fit(guess, markers, MeasuredMotion(t, noisy, u, u0=[0, 20]), parameters)
    for name, found in result.values.items():
        assert np.all(np.abs(found - getattr(p, name)) < 3 * result.standard_errors[name])
        assert np.all(result.standard_errors[name] < 0.02 * found)
    assert "RMSE" in capsys.readouterr().err


@pytest.mark.parametrize(
    "parameters, error, message",
    [
        ("youngs_modulus", ValueError, "Did you mean 'young_modulus'"),
        ("density[3]", IndexError, r"has shape \(1,\)"),
        ("density[a]", ValueError, "integers and slices"),
        ("base_pose[0]", ValueError, "as a whole"),
        ("friction", ValueError, "not set in this robot"),
        ("intercept[:, 0]", ValueError, "no entry that can change"),
        (["density", "density[0]"], ValueError, "twice"),
        (Parameter("density", bounds=(2000, None)), ValueError, "within its bounds"),
        (Parameter("density", spread=[1, 2]), ValueError, "`spread` must have shape"),
        ([], ValueError, "at least one"),
        ([1.0], TypeError, "`parameters`"),
    ],
)
def test_bad_parameters_are_named(parameters, error, message):
    with pytest.raises(error, match=message):
        fitted(poses(), parameters)


@pytest.mark.parametrize(
    "data, message",
    [
        (lambda: MeasuredPoses(INPUTS, np.zeros((8, 2, 3))), r"`positions` .* \(8, 2, 2\)"),
        (lambda: MeasuredPoses(INPUTS[:, :1], np.zeros((8, 2, 2))), r"`u` .* \(8, 2\)"),
        (lambda: MeasuredPoses(INPUTS, np.full((8, 2, 2), np.nan)), "at least one marker"),
        (lambda: MeasuredPoses(INPUTS, np.full((8, 2, 2), np.inf)), "`positions` must be finite"),
        (lambda: MeasuredMotion([0, 1, 1], np.zeros((3, 2, 2))), "`t` must be rising"),
        (lambda: MeasuredMotion([0, 1], np.zeros((2, 2, 2)), y0=[0]), "`y0`"),
        (lambda: MeasuredMotion([0, 1], np.zeros((2, 2, 2)), solver_dt=np.nan), "`solver_dt`"),
    ],
)
def test_bad_data_are_named(data, message):
    with pytest.raises(ValueError, match=message):
        fitted(data())
