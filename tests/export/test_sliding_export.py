"""A `Concentric` as C and as an FMU, held against Python."""

import fmpy
import numpy as np
import pytest
from export.test_export import DT, assert_matches, assert_steps_alike, compiled, pytestmark  # noqa: F401
from fmpy.validation import validate_fmu
from numpy.testing import assert_allclose

from soromox import presets
from soromox.export import to_c, to_fmu


@pytest.mark.slow
def test_tubes_in_c_match_python(tmp_path):
    robot, u = presets.concentric_tubes(), np.array([0.0, 0.165, 0.5, 0.13, -0.3, 0.1])
    q, qd = 0.01 * np.random.default_rng(0).normal(size=(2, robot.num_dofs))
    q[:6] = [0, 0.16, 0.4, 0.135, -0.2, 0.098]
    to_c(robot, tmp_path / "arm", dt=DT)
    c = compiled(tmp_path / "arm" / "arm_model.c")
    run = assert_steps_alike(c, robot, robot.pack_state(q, qd), u)
    assert_allclose(run.y[-1, :6], u, atol=1e-6)
    for s in (0.07, 0.463):
        assert_matches(c.arm_forward_kinematics, (q, s), robot.forward_kinematics(q, s))
    assert_matches(c.arm_jacobian, (q, 0.463), robot.jacobian(q, 0.463))
    assert_matches(c.arm_dynamics_terms, (q, qd), robot.dynamics_terms(q, qd))
    assert_matches(c.arm_elastic_force, (q,), robot.elastic_force(q))


@pytest.mark.slow
def test_the_fmu_of_a_catheter_is_fed_from_rest_as_in_python(tmp_path):
    robot, path, steps = presets.steerable_catheter(), str(tmp_path / "catheter.fmu"), 100
    to_fmu(robot, path, dt=DT)
    assert validate_fmu(path) == []
    ts = DT * np.arange(steps + 1)
    us = np.outer(ts / ts[-1], [1.0, 0.08, 0.5])
    signals = np.rec.fromarrays([ts, *us.T], names=["time", "u[1]", "u[2]", "u[3]"])
    run = fmpy.simulate_fmu(path, stop_time=ts[-1], output_interval=DT, input=signals)
    y = robot.discretize(DT).rollout(robot.rest_state(), us[:-1]).y[-1]
    tip = robot.forward_kinematics(y[: robot.num_dofs], robot.length)[:3, 3]
    assert_allclose([run[f"tip_{axis}"][-1] for axis in "xyz"], tip, atol=1e-8)
    assert tip[0] > 0.07 and tip[1] < -0.003
