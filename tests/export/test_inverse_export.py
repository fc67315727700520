"""Inverse statics as C."""

import numpy as np
import pytest
from analysis.test_slack import STIFFNESS, tip_of_arc, windings, wound_arm
from export.test_export import DT, compiled, pytestmark  # noqa: F401
from numpy.testing import assert_allclose

from soromox import presets
from soromox.analysis import inverse_statics, static_equilibrium
from soromox.environment import Sphere
from soromox.export import to_c


def exported(robot, folder, **options):
    """A function that calls the C. It takes the target, and changes the input in place."""

    def reach(target, u):
        found = inverse_statics(robot, target, u0=u, **options)
        return found.u, (found.reached & found.stable).astype(float)

    examples = np.zeros(3), np.zeros(robot.num_actuators)
    to_c(robot, folder / "arm", dt=DT, functions={"reach": (reach, examples)})
    c, is_good = compiled(folder / "arm" / "arm_model.c"), np.zeros(1)

    def call(target, u):
        assert c.arm_reach(np.array(target).ctypes, u.ctypes, u.ctypes, is_good.ctypes) == 0
        return is_good[0] == 1

    return call


@pytest.mark.thorough
def test_wound_tendons_follow_a_circle_in_c(tmp_path):
    ball = Sphere([0.2, 0, 0], 0.01)
    reach, u = exported(wound_arm(), tmp_path, min_effort=2.0, avoid=ball), np.zeros(3)
    for heading in np.linspace(0.1, 2 * np.pi, 30):
        assert reach(tip_of_arc(5.0, heading), u)
        assert_allclose(u, windings(5.0, heading) + 2.0 / STIFFNESS, atol=1e-9)
    assert not reach([0.2, 0, 0], u)


@pytest.mark.slow
def test_tubes_reach_in_c(tmp_path):
    robot, u = presets.concentric_tubes(), np.array([0.3, 0.165, 1.5, 0.13, -0.4, 0.1])
    tip = lambda u: robot.forward_kinematics(static_equilibrium(robot, u).q, 1.0)[:3, 3]
    target = tip(u + np.array([0.2, 0.005, -0.1, 0.003, 0.1, -0.004]))
    assert exported(robot, tmp_path)(target, u)
    assert_allclose(tip(u), target, rtol=0, atol=1e-8)
