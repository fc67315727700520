"""Derivatives of rollouts, with default arguments, where they are hardest to get right."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from robots import ROBOTS, loose_rod_a, rod_a, tendons

from soromox import presets
from soromox.environment import Contact, Plane
from soromox.geometry import se3
from soromox.native import explain
from soromox.systems import DynamicalSystem, SystemState


def at_rest(robot):
    return SystemState(0.0, np.zeros(robot.state_size))


def final_position(robot, trajectory, s):
    return robot.forward_kinematics(trajectory.y[-1, : robot.num_dofs], s)[:3, 3]


def both_modes(f):
    return jax.jit(jax.jacfwd(f)), jax.jit(jax.grad(f))


def difference(f, x, step):
    return (f(x + step) - f(x - step)) / (2 * step)


def test_through_the_whip_of_a_nitinol_rod():
    robot = presets.nitinol_robot()

    def tip_y(tension):
        u = tension * np.array([1, 0.3, 0])
        return final_position(robot, robot.rollout_to(at_rest(robot), u, t1=0.3), 0.2)[1]

    for derivative in both_modes(tip_y):
        found = [derivative(tension) for tension in (0.0, 3.0, 4.0, 5.0, 7.0)]
        # At zero nothing moves, so the steps that suit the motion are too long for its derivative.
        assert_allclose(found, [0.02549, 0.02620, 0.02459, 0.01939, 0.00183], atol=4e-5)


@pytest.mark.thorough
def test_of_an_arm_that_falls_on_a_floor():
    robot, floor = presets.tendon_arm(), Contact(Plane([0, 0, -0.15], [0, 0, 1]), friction=0.5)

    def tip_y(u0):
        path = robot.rollout_to(at_rest(robot), jnp.array([u0, 2, 0]), t1=0.5, loads=floor)
        return final_position(robot, path, 0.6)[1]

    converged = 0.00155024  # by central differences of rollouts at a tolerance of 1e-9
    for derivative in both_modes(tip_y):
        assert_allclose(derivative(8.0), converged, rtol=2e-4)


@pytest.mark.thorough
@pytest.mark.parametrize("strains", [[], ["kappa_y", "sigma_x"]], ids=["rigid", "flexible"])
def test_through_an_impact_with_friction(strains):
    robot, floor = loose_rod_a("free", strains), Contact(Plane([0, 0, 0], [0, 0, 1]), friction=0.3)
    pose = np.array(se3.exp(np.array([0, -0.3, 0, 0, 0, 0])))
    pose[2, 3] = 0.03
    q = np.pad(se3.log(pose), (0, robot.num_dofs - 6))

    @jax.jit
    def height(speed, tolerance=1e-4):
        start = SystemState(0.0, robot.pack_state(q, speed * np.eye(len(q))[5]))
        path = robot.rollout_to(start, t1=0.09, loads=floor, tolerance=tolerance)
        return final_position(robot, path, 0.1)[2]

    speeds = (0.0, -0.1, -0.5 if strains else -0.2)  # the last slaps the flexible rod flat
    expected = [difference(lambda v: height(v, 1e-10), speed, 1e-5) for speed in speeds]
    assert np.abs(expected).min() > 0.01
    for derivative in both_modes(height):
        assert_allclose([derivative(speed) for speed in speeds], expected, rtol=0.02)


PLANAR = ROBOTS["planar_pcs"]()


def bend(u, **options):
    return PLANAR.rollout_to(at_rest(PLANAR), u * np.array([1, 0.2]), **options).y[-1, 0]


@pytest.mark.thorough
def test_with_constant_steps_it_is_that_of_those_steps():
    """Steps of 1 ms between two rows go back through two levels of checkpoints."""
    f = jax.jit(lambda u, dt: bend(u, save_ts=[0.033, 0.05, 1.2], solver_dt=dt, tolerance=1e-9))
    for derivative in both_modes(f):
        for dt in (0.001, 0.07):
            expected = difference(lambda u, dt=dt: f(u, dt), 2.0, 1e-4)
            assert_allclose(derivative(2.0, dt), expected, 1e-6)


@pytest.mark.thorough
def test_reverse_mode_is_one_kernel_after_the_rollout_and_batches():
    f = lambda u: bend(u, t1=0.2)
    reports = [r for r in explain(jax.grad(f), 1.0) if "rollout" in r.name]
    assert [(r.name, r.native) for r in reports] == [("rollout", True), ("vjp(rollout)", True)]
    inputs = np.linspace(0, 30, 11)
    batch, one = jax.jit(jax.vmap(jax.grad(f)))(inputs), jax.jit(jax.grad(f))
    assert_allclose(batch, list(map(one, inputs)), rtol=1e-6)


class Oscillator(DynamicalSystem):
    """ẍ = −u x + sin t."""

    def forward_dynamics(self, t, y, actuation_args=None):
        return jnp.array([y[1], -actuation_args[0][0] * y[0] + jnp.sin(t)])


def swing(stiffness, t0=0.0, t1=1.0, **options):
    start = SystemState(t0, np.array([1.0, 0.0]))
    u, ts = jnp.reshape(stiffness, 1), jnp.stack([t0, t1])
    return Oscillator(1, 1).rollout_to(start, u, save_ts=ts, **options).y[-1, 0]


def exact_swing(stiffness, t0=0.0, t1=1.0):
    omega, gain = jnp.sqrt(stiffness), 1 / (stiffness - 1)
    cosine, sine = jnp.cos(omega * (t1 - t0)), jnp.sin(omega * (t1 - t0)) / omega
    return gain * jnp.sin(t1) + (1 - gain * jnp.sin(t0)) * cosine - gain * jnp.cos(t0) * sine


@pytest.mark.thorough
@pytest.mark.parametrize("mode", [jax.jacfwd, jax.jacrev])
def test_by_the_first_and_the_last_time(mode):
    found, expected = (mode(f, (1, 2))(9.0, 0.3, 1.104) for f in (swing, exact_swing))
    assert_allclose(found, expected, rtol=1e-5)


@pytest.mark.thorough
def test_second_derivatives():
    expected = jax.hessian(exact_swing)(9.0)
    assert_allclose(jax.jit(jax.hessian(swing))(9.0), expected, rtol=1e-5)


class Cusp(DynamicalSystem):
    """ẏ = √|y| + u, which rests at zero, where its slope is infinite."""

    def forward_dynamics(self, t, y, actuation_args=None):
        return jnp.sqrt(jnp.abs(y)) + actuation_args[0]


@pytest.mark.parametrize("mode", [jax.jacfwd, jax.jacrev])
def test_a_derivative_that_cannot_be_found_fails_aloud(mode):
    def end(u, throw):
        return Cusp(0, 1).rollout_to(SystemState(0.0, [0.0]), u, t1=0.1, throw=throw).y[-1, 0]

    assert end(np.zeros(1), True) == 0
    assert np.isnan(mode(end)(np.zeros(1), False)).all()
    with pytest.raises(Exception, match="derivative of a rollout failed"):
        jax.block_until_ready(mode(end)(np.zeros(1), True))


def test_rows_before_a_failure_keep_their_derivatives():
    def row(stiffness, index):
        start = SystemState(0.0, np.array([1.0, 0.0]))
        options = dict(save_ts=[0.1, 1.0], max_steps=30, throw=False)
        return Oscillator(1, 1).rollout_to(start, stiffness[None], **options).y[index, 0]

    slope = jax.jit(jax.grad(row))
    assert_allclose(slope(jnp.array(9.0), 0), jax.grad(exact_swing)(9.0, 0.0, 0.1), rtol=1e-5)
    assert np.isnan(slope(jnp.array(9.0), 1))


@pytest.mark.thorough
def test_in_single_precision():
    def slope():
        robot = rod_a(planar=True, actuators=tendons((0.005, 0)), gravity=[0, -9.81])
        floor = Contact(Plane([0, -0.03], [0, 1]), friction=0.3, resolution=4)
        end = lambda u: robot.rollout_to(at_rest(robot), u, t1=0.15, loads=floor).y[-1, 0]
        return jax.jit(jax.grad(end))(jnp.ones(1))

    double = np.asarray(slope())
    with jax.enable_x64(False):
        assert_allclose(slope(), double, rtol=0.02)
