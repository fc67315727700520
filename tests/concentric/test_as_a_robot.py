"""A `Concentric` in the analyses, in contact and in single precision."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from robots import concentric

from soromox import presets
from soromox.analysis import Markers, MeasuredPoses, fit, inverse_statics, static_equilibrium
from soromox.environment import Contact, Plane
from soromox.systems import Site

pytestmark = pytest.mark.thorough

TUBES = presets.concentric_tubes()
INPUTS = np.array(
    [
        [0.3, 0.165, 1.5, 0.13, -0.4, 0.1],
        [-2.5, 0.12, -2.0, 0.1, -3.0, 0.04],
        [1.0, 0.09, 2.0, 0.07, 0.5, 0.02],
    ]
)


def position(robot, u, s=1.0):
    return robot.forward_kinematics(static_equilibrium(robot, u).q, s)[:3, 3]


@pytest.mark.parametrize("u", INPUTS)
def test_inverse_statics_reaches_within_the_feeds_bounds(u):
    reach = inverse_statics(TUBES, position(TUBES, u))
    assert reach.reached and reach.stable
    assert_allclose(position(TUBES, reach.u), position(TUBES, u), rtol=0, atol=1e-6)


def test_a_target_that_is_too_far_gets_the_whole_inner_tube():
    reach = inverse_statics(TUBES, [0.6, 0, 0])
    assert not reach.reached and reach.u[1] == pytest.approx(0.463)
    assert 0.137 < reach.error < 0.14


@pytest.mark.slow
def test_inverse_statics_places_the_tips_of_two_tubes_at_once():
    sites = [Site("rod_0"), Site("rod_2")]
    targets = np.stack([position(TUBES, INPUTS[0], site) for site in sites])
    reach = inverse_statics(TUBES, targets, s=sites)
    assert_allclose([position(TUBES, reach.u, site) for site in sites], targets, rtol=0, atol=1e-6)


def test_a_batch_is_its_members():
    expected = [position(TUBES, u) for u in INPUTS]
    assert_allclose(jax.vmap(lambda u: position(TUBES, u))(INPUTS), expected, rtol=0, atol=1e-10)


@pytest.mark.slow
def test_a_fit_finds_a_curvature_and_a_length():
    true = {"rod_0.reference_strain[1, 2]": 11.0, "rod_1.length[1]": 0.046}
    seen = np.stack([position(TUBES.set(true), u) for u in INPUTS])
    data = MeasuredPoses(INPUTS, seen[:, None])
    result = fit(TUBES, Markers([Site("rod_0")]), data, list(true), progress=False)
    assert_allclose([result.robot.get(name) for name in true], list(true.values()), rtol=1e-5)


def test_single_precision_gives_the_known_tip():
    with jax.enable_x64(False):
        u = [0, 0.165, np.pi / 2, 0.13, 0, 0.1]
        tip = np.asarray(position(presets.concentric_tubes(), u))
    assert tip.dtype == np.float32
    assert_allclose(1e3 * tip, [158.581, 30.232, 7.876], rtol=0, atol=0.05)


@pytest.mark.parametrize(
    ("exposed", "height"),
    [((0.14, 0.08), 0.0029), ((0.05, 0.08), 0.0029), ((0.14, 0.0), 0.0019), ((0.14, 0.08), 0.0019)],
)
def test_the_outermost_rod_is_what_touches(exposed, height):
    """Straight, and above a floor. The rod has a radius of 2 mm, and its tube one of 3 mm."""
    flat = {f"{rod}.reference_strain[:, :3]": 0.0 for rod in ("rod_0", "rod_1")}
    robot = concentric().set(flat | {"base_pose": [1, 0, 0, 0, 0, 0, height]})
    q = np.pad([0, exposed[0], 0, exposed[1]], (0, robot.num_dofs - 4))
    found = Contact(Plane([0, 0, 0], [0, 0, 1])).forces(robot, q)
    touches = np.asarray(found.forces[:, 2]) > 0
    x, depths = np.asarray(found.points)[touches, 0], np.asarray(found.depths)[touches]
    is_away_from_the_round_ends = np.abs(x[:, None] - exposed).min(axis=1) > 0.003
    expected = np.where(x < exposed[1], 0.003, 0.002) - height
    assert np.abs(depths - expected)[is_away_from_the_round_ends].max() < 1e-7
    assert x.max() == pytest.approx(exposed[1] if height > 0.002 else exposed[0], abs=0.004)


def test_inverse_statics_follows_a_circle_along_a_kink():
    """For part of it, the outer tube's curve starts right at the port, where the slopes jump."""
    u = np.array([0.0, 0.165, 0.0, 0.11, 0.0, 0.05])
    for angle in 2 * np.pi / 400 * np.arange(420):
        reach = inverse_statics(TUBES, [0.16, 0.03 * np.cos(angle), 0.03 * np.sin(angle)], u0=u)
        assert reach.reached and reach.stable
        u = reach.u
    assert u[5] == pytest.approx(0.05, abs=1e-4)
