"""A few fixed draws of the solver's sweep. `make sweep` runs all its scenes, with many more."""

import jax
import numpy as np
import pytest
from sweep import trial

from soromox.systems import Site, SystemState

SCENES = [
    "pcs_wound_tendons",
    "planar_sampled_feedback",
    "gvs_tumbling",
    "pcs_on_a_floor",
    "pulsed_tendons",
    "floating_servos",
    "linkage_through_flat_poses",
    "cable_over_rough_pins",
    "rope_on_a_spherical_joint",
    pytest.param("tips_pass_each_other", marks=pytest.mark.slow),
]


@pytest.mark.thorough
@pytest.mark.parametrize("scene", SCENES)
def test_default_arguments_give_the_converged_motion_and_derivatives(scene):
    results = [trial.run(scene, seed) for seed in range(2 if "rope" in scene else 4)]
    assert not [result for result in results if result.is_silently_wrong or result.failed_aloud]
    assert sum(result.is_unsettled for result in results) <= 1


@pytest.mark.thorough
def test_a_thin_rod_that_starts_to_spin_about_its_axis_has_the_right_derivatives():
    assert max(error or 0 for error in trial.run("gvs_spherical_joint", 7003).errors) < 0.01


@pytest.mark.thorough
def test_a_rod_that_slaps_down_on_a_floor_has_the_right_derivatives():
    """Two patches of one cell merge in that impact."""
    result = trial.run("gvs_dropped", 11002)
    assert result.forward < 0.01 and result.reverse < 0.01


@pytest.mark.thorough
def test_a_rod_that_vibrates_as_it_rubs_on_itself_has_the_right_path():
    """It takes 2,000 steps, in each of which the law of contact is solved only roughly."""
    scene = "planar_self_contact"
    draw = trial.SCENES[scene](np.random.default_rng([21001, *scene.encode()]))
    draw = draw._replace(qd=0 * draw.q)
    path = lambda tolerance: trial.tip_path(np.zeros(2 + len(draw.u)), draw, np.array(tolerance))
    true = path(1e-7)
    for tolerance in 0.8e-4, 1e-4, 1.2e-4:
        error = trial.largest(path(tolerance) - true)
        assert error < trial.TRAJECTORY_BOUND / 2 * trial.largest(true - true[0])


@pytest.mark.thorough
def test_a_cylinder_that_wobbles_as_it_is_pushed_has_the_right_reverse_derivative():
    """It passes thousands of kinks of the force, in steps too short to show their errors."""
    scene = "rod_pushes_a_cylinder"
    draw = trial.SCENES[scene](np.random.default_rng([8000, *scene.encode()]))
    rest = np.zeros(draw.robot.num_dofs)
    draw = draw._replace(q=rest, qd=rest, duration=0.04)  # The wobble is over by then.
    last_tendon, nudge = np.eye(5)[4], trial.NUDGES[1]
    tip = lambda x: trial.tip_path(x * last_tendon, draw, np.array(trial.CONVERGED))[-1]
    expected = (tip(nudge) - tip(-nudge)) / (2 * nudge)
    size, weights = np.linalg.norm(expected), np.outer(np.eye(5)[-1], expected)
    found = trial.reverse(weights / size, last_tendon, draw)
    assert abs(found / size - 1) < trial.DERIVATIVE_BOUND


@pytest.mark.thorough
def test_the_rate_of_that_wobble_has_about_the_right_derivative(monkeypatch):
    """The cylinder is then tilted by 0.04 mrad, and has rolled round its rim five times.

    This is not settled in the sweep's sense: differences at two sizes disagree by 2.4 %, and the
    derivative scatters by as much with the steps. Steps that ignore the rattling are 12 % off.
    """
    monkeypatch.setattr(trial, "MAX_STEPS", 1_000_000)
    scene = "rod_pushes_a_cylinder"
    draw = trial.SCENES[scene](np.random.default_rng([8000, *scene.encode()]))
    rest = np.zeros(draw.robot.num_dofs)
    draw, last_tendon, nudge = draw._replace(q=rest, qd=rest, duration=0.02), np.eye(5)[4], 3e-5
    tilt_rate = lambda x, *tolerance: trial.motion(x * last_tendon, draw, *tolerance)[0].y[-1, -6]
    above, below = (tilt_rate(x, np.array(1e-10)) for x in (nudge, -nudge))
    expected = (above - below) / (2 * nudge)
    assert abs(jax.grad(tilt_rate)(0.0) / expected - 1) < 0.05


@pytest.mark.thorough
def test_the_forces_on_a_box_between_flat_fingers_have_a_finite_gradient():
    draw = trial.SCENES["flat_fingers_lift_a_box"](np.random.default_rng(0))
    robot, rest = draw.robot, np.zeros(draw.robot.num_dofs)
    support = jax.jit(lambda q: draw.loads[0].forces(robot, q, rest).forces[:, 2].sum())
    sunk = rest - 1e-5 * np.eye(len(rest))[-1]  # The last coordinate is the height of the box.
    gradient, nudge = jax.grad(support)(sunk), 1e-3 * sunk
    assert np.isfinite(gradient).all()
    difference = (support(sunk + nudge) - support(sunk - nudge)) / 2
    np.testing.assert_allclose(gradient @ nudge, difference, rtol=1e-4)
    assert difference != 0


@pytest.mark.thorough
def test_the_path_is_checked_where_the_differences_do_not_settle(monkeypatch):
    monkeypatch.setattr(trial, "NUDGES", (1.0, 0.3))
    result = trial.run("cable_over_rough_pins", 0)
    assert result.is_unsettled and not result.is_silently_wrong
    assert 0 < result.trajectory < trial.TRAJECTORY_BOUND
    assert 0 < result.single < trial.TRAJECTORY_BOUND


# A part, an axis, and how far [m] that part's end must move along it, which only contact makes it.
EFFECTS = {
    "catheter_in_a_vessel": ("rod", 1, 0.004),
    "flat_fingers_lift_a_box": ("box", 2, 0.003),
    "rod_pushes_a_capsule": ("object", 1, 0.02),
    "rod_pushes_a_cylinder": ("object", 1, 0.02),
    "rod_pushes_a_mesh": ("object", 1, 0.02),
}


@pytest.mark.thorough
@pytest.mark.parametrize("scene", EFFECTS)
def test_a_scene_of_contact_does_what_its_name_says(scene):
    draw = trial.SCENES[scene](np.random.default_rng([0, *scene.encode()]))
    robot, (part, axis, distance) = draw.robot, EFFECTS[scene]
    start = SystemState(0.0, robot.rest_state().y, draw.u)
    y = robot.rollout_to(start, t1=draw.duration, loads=draw.loads, max_steps=5000).y
    first, last = (robot.forward_kinematics(y[k, : robot.num_dofs], Site(part)) for k in (0, -1))
    assert (last - first)[axis, 3] > distance
