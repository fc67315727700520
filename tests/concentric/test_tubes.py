"""Curved tubes on which nothing acts but their servos. All these tests share one robot's code."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from scipy.optimize import fsolve

from soromox import presets
from soromox.analysis import static_equilibrium
from soromox.systems import Site

TUBES = presets.concentric_tubes()
LENGTHS, CURVATURES = np.array([0.463, 0.3305, 0.199]), np.array([10.0, 5.0, 7.0])
BORES, DIAMETERS = np.array([1.3, 1.62, 2.06]), np.array([1.524, 1.8, 2.35])
CURVED, POISSON = 0.05, 0.3


def inputs(degrees, millimetres):
    return np.column_stack([np.radians(degrees), 1e-3 * np.array(millimetres)]).ravel()


def pose(u, robot=TUBES):
    q = static_equilibrium(robot, u).q
    return np.asarray(robot.forward_kinematics(q, np.float64(1.0)))


def shooting(u):
    """The tip and the tubes' angles at their tips, from the equations of Dupont et al. (2010)."""
    turns, exposed = np.reshape(u, (3, 2)).T
    cuts = np.unique(np.maximum([0, *exposed, *(exposed - CURVED)], 0))

    def slopes(s, y, middle):
        angles, rates, R = y[:3], y[3:6], y[6:15].reshape(3, 3)
        stiffness = (DIAMETERS**4 - BORES**4) * (middle < exposed)
        rest = 1j * CURVATURES * np.exp(1j * angles) * (np.abs(exposed - middle - 0.025) < 0.025)
        k = stiffness @ rest / stiffness.sum()
        turning = np.array([[0, -k.imag, k.real], [k.imag, 0, 0], [-k.real, 0, 0]])
        pressing = (1 + POISSON) * (rest * k.conjugate()).imag
        return np.r_[rates * (middle < exposed), pressing, (R @ turning).ravel(), R[:, 0]]

    def at_tip(rates):
        y = np.r_[turns + (LENGTHS - exposed) * rates, rates, np.eye(3).ravel(), np.zeros(3)]
        for span in zip(cuts, cuts[1:], strict=False):
            y = solve_ivp(slopes, span, y, args=(np.mean(span),), rtol=1e-9, atol=1e-11).y[:, -1]
        return y

    y = at_tip(fsolve(lambda rates: at_tip(rates)[3:6], np.zeros(3)))
    return y[15:], y[:3]


@pytest.mark.parametrize(
    ("degrees", "tip"),
    [
        ((0, 0, 0), (157.161, 34.318, 0)),
        ((0, 90, 0), (158.581, 30.232, 7.876)),
        ((0, 120, -120), (163.664, -5.614, -11.024)),
    ],
)
def test_three_tubes_have_their_known_tips(degrees, tip):
    assert_allclose(1e3 * pose(inputs(degrees, [165, 130, 100]))[:3, 3], tip, rtol=0, atol=0.05)


# The exposed lengths [mm]. At the first four, something passes something else.
PASSINGS = {
    "two tips": (130, 130, 100),
    "three tips": (70, 70, 70),
    "a tip and a border": (150, 100, 70),
    "a border and the port": (80, 50, 30),
    "a tip and the port": (90, 60, 0),
    "nothing is exposed": (0, 0, 0),
    "all is exposed": (463, 330.5, 199),
    "the inner tube is inside": (60, 120, 85),
    "the outer tube leads": (20, 0, 110),
}


@pytest.mark.parametrize("case", PASSINGS)
def test_they_agree_with_shooting_wherever_they_end(case):
    u = inputs([10, 60, -30], PASSINGS[case])
    (tip, angles), q = shooting(u), static_equilibrium(TUBES, u).q
    assert_allclose(pose(u)[:3, 3], tip, rtol=0, atol=5e-5)
    assert_allclose(TUBES.twist(q, TUBES.length), angles, rtol=0, atol=2e-3)


@pytest.mark.parametrize("case", PASSINGS)
def test_the_tip_is_continuous_as_each_tube_passes(case):
    exposed = np.array(PASSINGS[case], float)
    expected = pose(inputs([10, 60, -30], exposed))[:3, 3]
    for step in np.vstack([np.eye(3), -np.eye(3)]):
        moved = np.clip(exposed + 1e-6 * step, 0, 1e3 * LENGTHS)
        assert_allclose(pose(inputs([10, 60, -30], moved))[:3, 3], expected, rtol=0, atol=1e-8)


def test_the_feeds_need_no_further_compilation():
    pose(inputs([0, 0, 0], [165, 130, 100]))
    events = []
    listen = lambda event, *_, **__: events.append(event)
    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        for exposed in PASSINGS.values():
            pose(inputs([10, 60, -30], exposed))
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert not [event for event in events if "compile" in event]


@pytest.mark.parametrize("excess", [0.99, 1.01])
@pytest.mark.parametrize("curvatures", [(10.0, 10.0), (20.0, 4.0)])
def test_two_tubes_can_snap_only_if_they_overlap_for_long_enough(curvatures, excess):
    overlap = excess * np.pi / 2 / np.sqrt((1 + POISSON) * np.prod(curvatures))
    robot = TUBES
    for name, curvature in zip(("rod_0", "rod_1"), curvatures, strict=True):
        changes = {"length": overlap / 2, "reference_strain[:, 2]": curvature}
        robot = robot.set({f"{name}.{field}": value for field, value in changes.items()})
    opposed = static_equilibrium(robot, [0, overlap, np.pi, overlap, 0, 0])
    assert opposed.stable == (excess < 1)


def test_one_curved_tube_is_an_arc_in_its_own_frame():
    q = static_equilibrium(TUBES, inputs([90, 0, 0], [80, 0, 0])).q
    angle = CURVATURES[0] * CURVED
    tip = [0.03 + np.sin(angle) / CURVATURES[0], 0, (1 - np.cos(angle)) / CURVATURES[0]]
    # A tube that is drawn in keeps a stub of a thousandth of its radius, here about 1 µm.
    assert_allclose(TUBES.forward_kinematics(q, Site("rod_0"))[:3, 3], tip, atol=1e-6)
    assert_allclose(TUBES.strain(q, 0.01), [0, 0, 0, 1, 0, 0], atol=1e-6)
    for s in 0.05, 0.08:
        assert_allclose(TUBES.strain(q, s), [0, 0, CURVATURES[0], 1, 0, 0], atol=1e-6)


def tip_after(change):
    """`change` has the six inputs, and then each tube's curvature and the length of its curve."""
    values = {}
    for index, (curvature, length) in enumerate(change[6:].reshape(3, 2)):
        values[f"rod_{index}.reference_strain[1, 2]"] = CURVATURES[index] + curvature
        values[f"rod_{index}.length[1]"] = CURVED + length
    robot = TUBES.set(values)
    q = static_equilibrium(robot, inputs([10, 80, -40], [140, 117, 101]) + change[:6]).q
    return robot.forward_kinematics(q, robot.length)[:3, 3]


@pytest.mark.thorough
@pytest.mark.parametrize("mode", [jax.jacfwd, jax.jacrev])
def test_derivatives_by_turns_feeds_curvatures_and_lengths_are_those_of_differences(mode):
    steps = 1e-6 * np.eye(12)
    differences = np.transpose([(tip_after(h) - tip_after(-h)) / 2e-6 for h in steps])
    errors = np.abs(mode(tip_after)(jnp.zeros(12)) - differences).max(axis=0)
    assert (errors < 1e-5 * np.abs(differences).max(axis=0)).all()
