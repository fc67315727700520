"""Closed forms for a rod in a tube that are loaded. All change one robot, and share its code."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from robots import concentric

from soromox.analysis import compliance, static_equilibrium, vibration_modes
from soromox.environment import PointLoad
from soromox.systems import Site

pytestmark = pytest.mark.thorough

E, RADIUS, DENSITY, LENGTH, EXPOSED = 2e9, 0.002, 1100.0, 0.26, 0.17
EI, MASS = E * np.pi * RADIUS**4 / 4, DENSITY * np.pi * RADIUS**2
GJ = 2 * EI / 2.8
TUBE_EI = E * np.pi * (0.003**4 - 0.0022**4) / 4
ALONE = np.array([0, EXPOSED, 0, 0, 0])  # The tube is drawn in.


def straight(gravity=1e-12):
    """Uniform, and along +x. With no gravity at all, statics would compile anew."""
    values = {"base_pose": np.eye(7)[0], "gravity": [0, 0, -gravity], "rod_0.masses[0].mass": 1e-12}
    for rod in "rod_0", "rod_1":
        values |= {f"{rod}.young_modulus": E, f"{rod}.shear_modulus": E / 2.8}
        values[f"{rod}.reference_strain[:, :3]"] = 0.0
    return concentric().set(values)


def on_tip(force=(0, 0, 0), moment=(0, 0, 0)):
    return PointLoad(Site("rod_0"), force, moment)


def tip_of(robot, u, load):
    rest = static_equilibrium(robot, u, loads=load)
    return np.asarray(robot.forward_kinematics(rest.q, Site("rod_0")))


@pytest.mark.parametrize("exposed", [0.03, EXPOSED, LENGTH])
def test_it_sags_as_a_cantilever_of_the_exposed_length(exposed):
    tip = tip_of(straight(gravity=1.0), [0.7, exposed, 0, 0, 0], on_tip())
    assert_allclose(-tip[2, 3], MASS * exposed**4 / (8 * EI), rtol=1e-3)


def test_a_torque_twists_its_whole_length():
    robot, torque = straight(), 0.02
    q = static_equilibrium(robot, ALONE, loads=on_tip(moment=[torque, 0, 0])).q
    assert_allclose(robot.twist(q, robot.length), [torque * LENGTH / GJ, 0], rtol=1e-5, atol=1e-9)


@pytest.mark.parametrize("covered", [0.0, 0.11, 0.14, 0.15])
def test_a_tendon_bends_its_own_segment_and_what_covers_that(covered):
    """The tendon runs through the last 60 mm. At 0.11, the tube ends just where it starts."""
    tension, in_tube = 50.0, max(covered - 0.11, 0)
    tip = tip_of(straight(), [0, EXPOSED, tension, 1.0, covered], on_tip())
    angle = tension * 0.0015 * (in_tube / (EI + TUBE_EI) + (0.06 - in_tube) / EI)
    assert_allclose(np.arctan2(tip[2, 0], tip[0, 0]), angle, rtol=1e-3)


def test_a_tendon_that_is_partly_behind_the_port_bends_only_what_is_exposed():
    tip = tip_of(straight(), [np.pi / 2, 0.025, 50.0, 0, 0], on_tip())
    curvature = 50.0 * 0.0015 / EI
    assert_allclose(tip[1:3, 3], [(np.cos(0.025 * curvature) - 1) / curvature, 0], 1e-3, 1e-9)


def modes_under(thrust, exposed=EXPOSED):
    """The straight rod is in equilibrium under any thrust."""
    q = np.pad([0, exposed], (0, concentric().num_dofs - 2))
    return vibration_modes(straight(), q, q[:5], loads=on_tip([-thrust, 0, 0]))


@pytest.mark.parametrize("exposed", [EXPOSED, LENGTH])
def test_it_vibrates_as_a_cantilever_of_the_exposed_length(exposed):
    """Each frequency comes twice. The sections' rotary inertia lowers the second by 0.06 %."""
    roots = np.repeat([1.875104, 4.694091], 2)
    expected = roots**2 * np.sqrt(EI / MASS) / (2 * np.pi * exposed**2)
    assert_allclose(modes_under(0.0, exposed).frequencies[:4], expected, rtol=1e-3)


@pytest.mark.parametrize("excess", [0.995, 1.005])
def test_it_buckles_at_eulers_load_for_the_exposed_length(excess):
    modes = modes_under(excess * np.pi**2 * EI / (4 * EXPOSED**2))
    assert modes.stable.all() == (excess < 1)


@pytest.mark.slow
def test_its_tip_gives_as_that_of_a_cantilever():
    q = np.pad([0, EXPOSED], (0, concentric().num_dofs - 2))
    found = np.diag(compliance(straight(), q, Site("rod_0"), ALONE))
    bending = np.repeat([EXPOSED, EXPOSED**3 / 3], 2) / EI
    assert_allclose(found, np.insert(bending, [0, 2], [LENGTH / GJ, 0]), rtol=1e-4, atol=1e-9)
