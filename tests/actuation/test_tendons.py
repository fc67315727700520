"""Friction along tendons, its hysteresis, and tendons that a motor winds."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from actuation.hosts import jointed_rod, rod, state
from numpy.testing import assert_allclose
from robots import rod_a

from soromox import native
from soromox.actuation import ThreadlikeActuator, ThreadlikeRouting
from soromox.analysis import static_equilibrium
from soromox.systems import SystemState

OFFSET, LENGTH = 0.005, 0.2
EA, EI = 1e6 * np.pi * 0.01**2, 1e6 * np.pi * 0.01**4 / 4
# How much a tendon at that offset in rod A shortens per newton.
GIVE = LENGTH * (1 / EA + OFFSET**2 / EI)


def path(last=1, offsets=(OFFSET,)):
    return ThreadlikeRouting.linear(intercept=[[0, y, 0] for y in offsets], end_segment_index=last)


def rubbing(friction=0.3, planar=True, **options):
    tendon = ThreadlikeActuator.tendons(path(), friction=friction, **options)
    return rod_a(2, planar=planar, actuators=tendon)


def wound(stiffness):
    tendon = ThreadlikeActuator.position_tendons(path(), stiffness=stiffness)
    return rod_a(2, planar=True, actuators=tendon)


def at_rest(robot):
    return SystemState(0.0, np.zeros(robot.state_size))


@pytest.mark.parametrize("planar", [True, False])
@pytest.mark.parametrize("kappa", [12.0, -12.0])
def test_tension_decays_exponentially_along_an_arc(planar, kappa):
    q = np.tile([kappa, 0, 0] if planar else [0, 0, kappa, 0, 0, 0], 2)
    rate, borders = 0.3 * abs(kappa), np.array([0, 0.1, 0.2])
    integrals = -np.diff(np.exp(-rate * borders)) / rate
    column = [OFFSET, -1, 0] if planar else [0, 0, OFFSET, -1, 0, 0]
    expected, robot = np.outer(integrals, column).ravel(), rubbing(planar=planar)
    assert_allclose(robot.actuation_force(q, [2.0]), 2 * expected, rtol=1e-10, atol=1e-15)
    assert_allclose(robot.actuation_matrix(q)[:, 0], expected, rtol=1e-10, atol=1e-15)


def test_opposite_bends_add_their_angles():
    force = rubbing().actuation_force([10, 0, 0, -10, 0, 0], [1.0])
    assert_allclose(force[4] / force[1], np.exp(-0.3), rtol=1e-10)


def test_a_corner_at_a_joint_takes_its_share():
    robot = jointed_rod(actuators=ThreadlikeActuator.tendons(path(), friction=0.3))
    straight, kinked = (robot.actuation_force(np.eye(9)[4] * a, [1.0]) for a in (0.0, 0.7))
    assert_allclose(kinked[:4], straight[:4], atol=1e-15)
    assert_allclose(kinked[5:], straight[5:] * np.exp(-0.3 * 0.7), atol=1e-15)


def test_friction_leaves_lengths_and_their_rates_alone():
    robot, smooth = rubbing(planar=False), rubbing(0.0, planar=False)
    q, qd, _ = state(robot)
    jacobian = jax.jacfwd(robot.actuator_coordinates)(q)
    assert_allclose(robot.actuator_coordinate_jacobian(q), jacobian, atol=1e-15)
    assert_allclose(smooth.actuation_matrix(q).T, jacobian, atol=1e-15)
    assert_allclose(robot.actuator_velocities(q, qd), jacobian @ qd)
    assert np.abs(robot.actuation_matrix(q).T - jacobian).max() > 1e-3


@pytest.mark.parametrize("x64", [True, False])
def test_gradients_are_finite_on_a_straight_path(x64):
    with jax.enable_x64(x64):
        robot = rubbing(planar=False)
        force = lambda robot, q: robot.actuation_force(q, [1.0]).sum()
        gradients = jax.grad(force, (0, 1))(robot, jnp.zeros(12))
        assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradients))


@pytest.mark.thorough
def test_statics_can_be_differentiated_by_the_friction():
    curvatures = lambda mu: static_equilibrium(rubbing(mu), [10.0]).q[::3]
    near, far = curvatures(0.3)
    # On the first arc EI κ is the offset times the mean tension.
    assert_allclose(EI * near, OFFSET * 10 * -np.expm1(-0.03 * near) / (0.03 * near), rtol=1e-7)
    assert_allclose(
        far * np.exp(0.03 * near) * EI, OFFSET * 10 * -np.expm1(-0.03 * far) / 0.03 / far
    )
    slope = (curvatures(0.3001) - curvatures(0.2999)) / 2e-4
    assert_allclose(jax.jacfwd(curvatures)(0.3), slope, rtol=1e-5)


def test_the_dahl_state_follows_the_sliding_and_turns_friction_round():
    robot = rubbing(hysteresis_length=1e-4)
    q, qd = np.tile([8.0, 0, 0], 2), np.tile([1.0, 0, 0], 2)
    force = lambda z: robot.actuation_force(q, [1.0], auxiliary_state=[z])
    assert_allclose(force(1.0), rubbing().actuation_force(q, [1.0]))
    assert_allclose(force(1.0), robot.actuation_force(q, [1.0]))
    assert_allclose(force(0.0), rubbing(0.0).actuation_force(q, [1.0]))
    assert force(-1.0)[3] > force(0.0)[3] > force(1.0)[3]
    rate = lambda qd: robot.forward_dynamics(0.0, robot.pack_state(q, qd, [0.25]))[-1]
    speed = OFFSET * LENGTH
    assert_allclose([rate(qd), rate(-qd)], np.array([0.75, -1.25]) * speed / 1e-4)


@pytest.mark.thorough
def test_a_slow_cycle_draws_a_loop_that_loses_energy():
    def cycle(friction):
        robot = rubbing(friction, hysteresis_length=1e-4)
        pull = lambda t: 5 * (1 - jnp.cos(jnp.array([t]) * np.pi / 20))
        path = robot.rollout_to(at_rest(robot), pull, t1=40.0, save_dt=0.2)
        q, _, z = robot.split_state(path.y)
        taken_in = jax.vmap(robot.actuator_coordinates)(q)[:, 0]
        return np.trapezoid(path.u[:, 0], taken_in), z

    (loss, z), (viscous, _) = cycle(0.3), cycle(0.0)
    assert loss > 10 * viscous > 0
    assert_allclose([z.min(), z.max()], [-1, 1], atol=1e-3)


@pytest.mark.thorough
@pytest.mark.parametrize("stiffness", [500.0, 1e6])
def test_a_wound_tendon_is_a_spring_in_series_with_the_rod(stiffness):
    robot, tension = wound(stiffness), 0.01 / (1 / stiffness + GIVE)
    q = static_equilibrium(robot, [0.01]).q
    assert_allclose(q, np.tile([tension * OFFSET / EI, -tension / EA, 0], 2), atol=1e-8)
    assert_allclose(robot.actuator_efforts(q, [0.01]), [tension], rtol=1e-6)


def test_a_slack_tendon_exerts_nothing():
    robot, bent = wound(1e6), np.tile([5.0, 0, 0], 2)
    for q, u in [(0 * bent, -1e-3), (bent, 0.0), (bent, 0.0049)]:
        assert not np.any(robot.actuation_force(q, [u]))
        assert not np.any(robot.actuator_efforts(q, [u]))
    assert_allclose(robot.actuator_efforts(bent, [0.0051]), [100.0])


@pytest.mark.thorough
@pytest.mark.parametrize("solver_dt", [None, 0.01])
def test_steel_needs_no_smaller_step(solver_dt):
    robot = wound(1e6)
    winding = lambda t: 0.01 * jnp.tanh(jnp.array([5 * t]))
    path = robot.rollout_to(at_rest(robot), winding, t1=6.0, solver_dt=solver_dt, max_steps=800)
    q = robot.split_state(path.y[-1])[0]
    assert_allclose(q[::3], 0.01 / (1e-6 + GIVE) * OFFSET / EI, rtol=1e-3)


def test_all_of_it_runs_in_one_kernel():
    tendons = ThreadlikeActuator.position_tendons(
        path(offsets=(OFFSET, -OFFSET)), stiffness=1e6, friction=[0.1, 0.2], hysteresis_length=1e-4
    )
    robot = rod(actuators=tendons)
    assert robot.state_size == 26
    reports = native.explain(robot.forward_dynamics, 0.0, np.zeros(26), (np.zeros(2),))
    assert [report.native for report in reports] == [True]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        (dict(friction=-0.1), ValueError, "`friction` must be non-negative"),
        (dict(friction=[0.1, 0.2]), ValueError, "`friction` must be a scalar or have shape"),
        (dict(friction=np.nan), ValueError, "`friction` must be finite"),
        (dict(hysteresis_length=0.0), ValueError, "`hysteresis_length` must be positive"),
        (dict(hysteresis_length=True), TypeError, "`hysteresis_length` must be a distance"),
        (dict(stiffness=-1.0), ValueError, "`stiffness` must be non-negative"),
    ],
)
def test_bad_values_are_refused(options, error, message):
    with pytest.raises(error, match=message):
        ThreadlikeActuator.position_tendons(path(), **dict(stiffness=1.0) | options)


def test_an_update_cannot_change_the_states_or_the_meaning_of_the_input():
    tendon = rubbing().actuators[0]
    with pytest.raises(ValueError, match="reconstruct"):
        tendon.update_params(stiffness=[1e3])
    with pytest.raises(ValueError, match="reconstruct"):
        tendon.transmission.update_params(hysteresis_length=[1e-4])
