"""Known parameters come back from generated data."""

from functools import cache

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from robots import ROBOTS, rod_a, tendons

from soromox.analysis import Markers, MeasuredMotion, MeasuredPoses, Parameter, align, fit
from soromox.environment import PointLoad
from soromox.geometry.rotations import rotation_vector_to_matrix
from soromox.systems import Assembly, Part, PointMass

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


@pytest.mark.thorough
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


@pytest.mark.thorough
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


@pytest.mark.thorough
def test_a_flat_reference_strain_and_a_row_of_masses_are_fitted_by_name():
    guess = rod().with_masses(PointMass([0.1, 0.15, 0.2], 0.001))
    known = {"reference_strain[:, 0:1]": [[1.5]], "masses[0].mass": 0.002}
    exact = MeasuredPoses(INPUTS, np.zeros((8, 2, 2))).predict(guess.set(known), MARKERS)
    result = fit(guess, MARKERS, MeasuredPoses(INPUTS, exact), list(known), progress=False)
    for name, value in known.items():
        assert_allclose(result.values[name], np.array(value), rtol=1e-6, strict=True)
        assert_allclose(result.robot.get(name), result.values[name], strict=True)


@pytest.mark.thorough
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


@pytest.mark.thorough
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


def as_seen(data, angle, shift=(3.0, -4.0)):
    """From cameras whose frame is turned and shifted."""
    R = np.asarray(rotation_vector_to_matrix([0, 0, angle]))[:2, :2]
    return MeasuredPoses(data.u, data.positions @ R.T + np.array(shift))


@pytest.mark.parametrize("angle", [0.5, np.pi, -2.0])
def test_a_fit_in_the_cameras_frame_finds_the_true_modulus(angle):
    guess, data = truth().update_params(young_modulus=[1e6]), as_seen(poses(noise=0.0), angle)
    assert data.rmse(align(truth(), MARKERS, data), MARKERS) < 1e-9
    aligned = align(guess, MARKERS, data)
    result = fit(aligned, MARKERS, data, ["young_modulus", "camera_pose"], progress=False)
    assert_allclose(result.values["young_modulus"], 6e5, rtol=1e-6)
    down = 9.81 * np.array([np.sin(angle), -np.cos(angle)])
    assert_allclose(result.robot.params.gravity, down, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("is_assembly", [False, True])
def test_alignment_in_space_takes_any_orientation_and_loads(is_assembly):
    robot, u = ROBOTS["pcs"](), np.vstack([np.zeros(3), 3 * np.eye(3)])
    if is_assembly:
        robot = Assembly([Part("arm", robot)])
    markers, pull = Markers([0.1, 0.2]), PointLoad(0.2, [0.01, 0.0, 0.02])
    blank = MeasuredPoses(u, np.zeros((4, 2, 3)), loads=pull)
    for turn in ([np.pi, 0, 0], [1.0, -2.0, 0.5]):
        gravity = rotation_vector_to_matrix(turn) @ robot.params.gravity
        true = robot.set({"base_rotation": turn, "base_position": [5, 1, 2], "gravity": gravity})
        data = MeasuredPoses(u, blank.predict(true, markers), loads=pull)
        assert_allclose(align(robot, markers, data).params.gravity, gravity, atol=1e-5)
        guess = align(robot.set({"young_modulus": 5e5}), markers, data)
        result = fit(guess, markers, data, ["young_modulus", "camera_pose"], progress=False)
        assert_allclose(result.values["young_modulus"], [1e6, 8e5], rtol=1e-6)


def test_huber_withstands_swapped_markers_and_spikes():
    spoilt = np.array(poses().positions)
    spoilt[2], spoilt[5, 0] = spoilt[2, ::-1].copy(), [0.5, 0.3]
    data, clean = MeasuredPoses(INPUTS, spoilt), fitted(poses())
    robust = fitted(data, loss="huber")
    assert robust.converged
    assert np.all(np.abs(flat(robust.values) - KNOWN) < 4 * flat(robust.standard_errors))
    assert np.all(flat(robust.standard_errors) < 3 * flat(clean.standard_errors))
    with pytest.warns(UserWarning, match="tenth of the robot's size"):
        assert np.abs(flat(fitted(data).values) / KNOWN - 1).max() > 0.3
    assert_allclose(flat(fitted(poses(noise=0.0), loss="huber").values), KNOWN, rtol=1e-7)


def test_data_in_other_units_or_another_frame_do_not_pass_silently():
    in_millimetres = MeasuredPoses(INPUTS, 1000 * poses().positions)
    for refuses in (fitted, lambda data: align(rod(), MARKERS, data)):
        with pytest.raises(ValueError, match="units.*millimetres"):
            refuses(in_millimetres)
    with pytest.warns(UserWarning, match="while gravity has not.*align|fit is poor"):
        fitted(as_seen(poses(), 0.6, (0, 0)))
    with pytest.raises(ValueError, match="`loss`"):
        fitted(poses(), loss="cauchy")
    with pytest.raises(ValueError, match="parameter of `MeasuredMotion`"):
        fitted(poses(), "delay")


@pytest.mark.slow
@pytest.mark.parametrize("u", [[4.0, 0.0], np.outer(np.sin(np.linspace(0, 6, 61)) ** 2, [4, 0])])
def test_an_unknown_delay_is_found_and_leaves_the_damping_true(u):
    t, blank = np.linspace(0, 0.6, 61), np.zeros((61, 2, 2))
    true = rod().update_params(material_damping_coefficient=2e4)
    prompt = MeasuredMotion(t, blank, u).predict(true, MARKERS)
    late = MeasuredMotion(t, np.concatenate([[prompt[0]] * 5, prompt[:-5]]), u)  # by 50 ms
    assert MeasuredMotion(t, late.positions, u, delay=0.05).rmse(true, MARKERS) < 1e-6

    miss = lambda delay: MeasuredMotion(t, late.positions, u, delay=delay).rmse(true, MARKERS)
    slope = (miss(0.0231) - miss(0.0229)) / 2e-4
    assert_allclose([jax.grad(miss)(0.023), jax.jacfwd(miss)(0.023)], slope, rtol=1e-2)

    names = ["material_damping_coefficient", "delay"]
    result = fit(rod(), MARKERS, [late, MeasuredMotion(t, prompt, u)], names, progress=False)
    assert_allclose(result.values["delay"], [0.05, 0], atol=1e-5)
    assert_allclose(result.values["material_damping_coefficient"], 2e4, rtol=1e-3)
    assert result.data[0].rmse(result.robot, MARKERS) < 1e-5
