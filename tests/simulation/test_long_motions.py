"""What a motion must keep over many steps: its plane, its momentum and its energy."""

import signal
import subprocess
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from robots import loose_rod_a, rod_a

from soromox import presets
from soromox.environment import Contact, Plane, PointLoad
from soromox.systems import SystemState


def at_rest(robot, t=0.0):
    return SystemState(t, np.zeros(robot.state_size))


@pytest.mark.thorough
def test_a_symmetric_motion_stays_in_its_plane():
    robot = presets.nitinol_robot()
    for tension in (2.0, 4.0, 7.0):
        q = robot.rollout_to(at_rest(robot), [tension, 0, 0], t1=3.0).y[:, :12]
        tips = jax.vmap(robot.forward_kinematics, (0, None))(q, 0.2)[:, :3, 3]
        assert np.abs(tips[:, 0]).max() < 1e-12 < 0.05 < tips[:, 1].max()


@pytest.mark.thorough
@pytest.mark.parametrize(("joint", "size"), [("spherical", 3), ("free", 6)])
def test_past_many_turns_the_angular_momentum_is_the_impulse(joint, size):
    robot = loose_rod_a(joint, ["kappa_x", "kappa_y", "kappa_z"], order=0, gravity=0.0)

    def angular_momentum(y):
        q, qd, _ = robot.split_state(y)
        conjugate = (robot.inertia_matrix(q) @ qd)[:size]
        at_base = np.linalg.solve(robot.jacobian(q, 0.0)[:size, :size].T, conjugate)
        base = robot.forward_kinematics(q, 0.0)[:3, 3]
        return at_base[:3] + (np.cross(base, at_base[3:]) if size == 6 else 0)

    start = SystemState(0.0, 0.5 * np.eye(robot.state_size)[robot.num_dofs + 1])
    y = robot.rollout_to(start, t1=3.0, loads=PointLoad(0.0, moment=[0, 0, 5e-3])).y
    assert_allclose(angular_momentum(y[-1]) - angular_momentum(y[0]), [0, 0, 0.015], atol=1e-4)
    assert np.pi < np.linalg.norm(y[:, :3], axis=1).max() < 4


def test_a_joint_with_a_spring_keeps_its_turns():
    robot = loose_rod_a("planar", [], gravity=0.0)
    sprung = robot.update_params(joint_stiffness=1e-9 * np.eye(3)[None])
    spin = SystemState(0.0, 5 * np.eye(6)[3] - 0.5 * np.eye(6)[5])  # about the rod's middle
    angle = lambda robot: robot.rollout_to(spin, t1=1.0).y[-1, 0]
    assert_allclose([angle(robot), angle(sprung)], [5 - 2 * np.pi, 5], rtol=1e-3)


@pytest.mark.thorough
@pytest.mark.parametrize("modulus", [1e5, 3e4])
def test_an_undamped_soft_rod_keeps_its_energy(modulus):
    moduli = dict(young_modulus=[modulus] * 4, shear_modulus=[modulus / 3] * 4)
    robot = rod_a(4, material_damping_coefficient=0.0, gravity=[0, 0, -9.81], **moduli)
    q, qd, _ = robot.split_state(robot.rollout_to(at_rest(robot), t1=10.0).y)
    energy, kinetic = (jax.vmap(f)(q, qd) for f in (robot.total_energy, robot.kinetic_energy))
    assert np.abs(energy - energy[0]).max() < 0.002 * kinetic.max()


@pytest.mark.thorough
def test_single_precision_with_contact_and_a_late_start():
    def path(t0):
        robot = rod_a(planar=True, gravity=[0, -9.81])
        floor = Contact(Plane([0, -0.05], [0, 1]), friction=0.5, resolution=4)
        push = lambda t: jnp.array([4e-3 * jnp.sin(4 * (t - t0)), 0, 0])
        return robot.rollout_to(at_rest(robot, t0), push, t1=t0 + 3, save_dt=1 / 64, loads=floor).y

    double = np.asarray(path(0.0))[:, 0]
    with jax.enable_x64(False):
        for t0 in (0.0, 1024.0):
            assert_allclose(path(t0)[:, 0], double, atol=0.005 * np.abs(double).max())
        with pytest.raises(ValueError, match="single precision"):
            path(1e6)


ENDLESS = """
import jax, numpy as np
from soromox import presets
from soromox.systems import SystemState
jax.config.update("jax_enable_x64", True)
robot = presets.planar_hsa()
run = lambda dt: robot.rollout_to(
    SystemState(0.0, np.zeros(6)), [1, 2], t1=1.0, solver_dt=dt, max_steps=2 * 10**9
).y
run = jax.jit(run) if {jitted} else run
run(0.01).block_until_ready()
try:
    try:
        print("started", flush=True)
        run(1e-9).block_until_ready()
    except ValueError as error:  # from a jitted call, before Python has seen the signal
        assert {jitted} and "interrupted" in str(error)
except KeyboardInterrupt:
    print("interrupted", np.isfinite(run(0.01)).all())
"""


@pytest.mark.thorough
@pytest.mark.parametrize("jitted", [False, True])
def test_ctrl_c_stops_a_rollout_that_would_take_an_hour(jitted):
    with subprocess.Popen(
        [sys.executable, "-c", ENDLESS.format(jitted=jitted)],
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            assert process.stdout.readline() == "started\n"
            time.sleep(1)
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=60)[0] == "interrupted True\n"
        finally:
            process.kill()
