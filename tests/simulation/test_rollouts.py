"""What the three rollouts return, on a damped oscillator whose motion is known in closed form."""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from robots import ROBOTS

from soromox.systems import DynamicalSystem, SystemState


class Oscillator(DynamicalSystem):
    """ẍ + 2ẋ + 101 x = u + τ."""

    def forward_dynamics(self, t, y, actuation_args=None):
        u, tau = actuation_args
        return jnp.array([y[1], u[0] + tau[0] - 2 * y[1] - 101 * y[0]])


SYSTEM = Oscillator(num_dofs=1, num_actuators=1)
REST = SystemState(0.0, np.zeros(2))


def step_response(t, stiffness=101):
    t, omega = np.maximum(t, 0), np.sqrt(stiffness - 1)
    return (1 - np.exp(-t) * (np.cos(omega * t) + np.sin(omega * t) / omega)) / stiffness


STEPPING = {
    "default": {},
    "constant": dict(solver_dt=0.01),
    "tsit5": dict(solver=diffrax.Tsit5(), solver_dt=1e-3),
    "tsit5_adaptive": dict(solver=diffrax.Tsit5(), tolerance=1e-7),
    "kvaerno5": dict(
        solver=diffrax.Kvaerno5(), stepsize_controller=diffrax.PIDController(1e-7, 1e-9)
    ),
    "kvaerno5_constant": dict(solver=diffrax.Kvaerno5(), solver_dt=0.005),
    "controller_only": dict(stepsize_controller=diffrax.PIDController(1e-6, 1e-8)),
}


@pytest.mark.thorough
@pytest.mark.parametrize("stepping", STEPPING.values(), ids=STEPPING)
def test_step_response(stepping):
    trajectory = SYSTEM.rollout_to(REST, [0.75], tau_ext=[0.25], t1=1.0, **stepping)
    assert_allclose(trajectory.y[:, 0], step_response(trajectory.t), atol=1e-7)
    assert_allclose(trajectory.u, np.full((101, 1), 0.75))


def test_the_solver_is_of_fourth_order():
    def error(dt):
        end = SYSTEM.rollout_to(REST, [1.0], t1=1.0, solver_dt=dt).y[-1, 0]
        return abs(end - step_response(1.0))

    assert error(0.02) / error(0.01) == pytest.approx(16, rel=0.15)


@pytest.mark.parametrize(
    ("t1", "save_dt", "expected"),
    [
        (0.1, 0.05, [0, 0.05, 0.1]),
        (0.1, 0.03, [0, 0.03, 0.06, 0.09, 0.1]),
        (0.1 + 0.2, 0.15, [0, 0.15, 0.3]),
        (0.0, 0.01, [0]),
    ],
)
def test_save_grid(t1, save_dt, expected):
    trajectory = SYSTEM.rollout_to(REST, [1.0], t1=t1, save_dt=save_dt)
    assert_allclose(trajectory.t, expected)
    assert_allclose(trajectory.y[:, 0], step_response(trajectory.t), atol=1e-6)


def test_saved_times_of_ones_own_and_a_traced_start():
    ts = np.array([0.013, 0.5, 0.777])
    run = lambda t0: SYSTEM.rollout_to(SystemState(t0, REST.y), [1.0], save_ts=t0 + ts).y[:, 0]
    assert_allclose(jax.jit(run)(5.0), step_response(ts), atol=1e-7)


def test_unsorted_times_fail_even_when_traced():
    run = lambda ts, throw: SYSTEM.rollout_to(REST, [1.0], save_ts=ts, throw=throw).y
    run, ts = jax.jit(run, static_argnums=1), np.array([0, 0.2, 0.1, 0.3])
    assert np.isnan(run(ts, False)).all()
    with pytest.raises(Exception, match="`save_ts` must be finite and ascending"):
        jax.block_until_ready(run(ts, True))


@pytest.mark.thorough
def test_the_semi_implicit_euler_method_keeps_a_pendulum_swinging():
    robot = ROBOTS["pendulum"]().update_params(joint_damping=np.zeros((2, 2)))
    start, method = SystemState(0.0, [0.3, 0, 0, 0]), diffrax.SemiImplicitEuler()
    found = robot.rollout_to(start, t1=0.5, solver=method, solver_dt=2e-5).y
    assert_allclose(found[:, :2], robot.rollout_to(start, t1=0.5).y[:, :2], atol=2e-3)


@pytest.mark.thorough
@pytest.mark.parametrize("stepping", ["constant", "tsit5"])
def test_a_progress_bar_does_not_renew_the_steps(stepping):
    with pytest.raises(RuntimeError, match="ran out of steps"):
        SYSTEM.rollout_to(REST, [1.0], t1=1.0, max_steps=50, progress=True, **STEPPING[stepping])


def test_a_jump_between_rows_is_found_without_being_named():
    for moment in (0.5004, 0.502, 0.507):
        late = jax.tree_util.Partial(lambda moment, t: 1.0 + (t > moment)[None], moment)
        trajectory = SYSTEM.rollout_to(REST, late, t1=1.0, tolerance=1e-6)
        expected = step_response(trajectory.t) + step_response(trajectory.t - moment)
        assert_allclose(trajectory.y[:, 0], expected, atol=2e-6)


def test_a_pulse_is_not_skipped():
    pulse = lambda t: jnp.where((t >= 0.5031) & (t < 0.5042), 1e3, 0.0)[None]
    trajectory = SYSTEM.rollout_to(REST, pulse, t1=1.0, jump_ts=[0.5031, 0.5042])
    expected = 1e3 * (step_response(trajectory.t - 0.5031) - step_response(trajectory.t - 0.5042))
    assert_allclose(trajectory.y[:, 0], expected, atol=1e-6)


def test_a_controller_and_an_environment_act_and_keep_their_states():
    controller = lambda state: (-100 * state.y[:1], {"clock": 1.0, "held": None})
    environment = lambda state: (-99 * state.y[:1], state.y[1])
    start = SystemState(0.0, REST.y, [1.0], {"clock": 0.0, "held": 3.0}, 0.0)
    trajectory = SYSTEM.rollout_closed_loop_to(
        start, controller, environment_model=environment, t1=1.0
    )
    x = trajectory.y[:, 0]
    assert_allclose(x, step_response(trajectory.t, 300), atol=1e-7)
    assert_allclose(trajectory.u[:, 0], 1 - 100 * x)
    assert_allclose(trajectory.control_state["clock"], trajectory.t)
    assert_allclose(trajectory.control_state["held"], 3)
    assert_allclose(trajectory.environment_state, x, atol=1e-9)


def test_a_sampled_input_is_held():
    counter = lambda state: (state.control_state[None], 10.0)
    start = SystemState(0.0, REST.y, control_state=1.0)
    trajectory = SYSTEM.rollout_discrete_closed_loop_to(
        start, counter, duration=0.2, control_dt=0.1, save_dt=0.05
    )
    assert_allclose(trajectory.u[:, 0], [1, 1, 1, 2, 2])
    assert_allclose(trajectory.control_state, [1, 1, 2, 2, 3])
    expected = step_response(trajectory.t) + step_response(trajectory.t - 0.1)
    assert_allclose(trajectory.y[:, 0], expected, atol=2e-6)


@pytest.mark.thorough
@pytest.mark.parametrize("stepping", ["default", "tsit5"])
def test_both_modes_of_differentiation(stepping):
    end = lambda u: SYSTEM.rollout_to(REST, u**2, t1=0.5, **STEPPING[stepping]).y[-1, 0]
    for derivative in (jax.jacfwd, jax.grad):
        assert_allclose(jax.jit(derivative(end))(np.array([3.0])), 6 * step_response(0.5), 1e-5)


def test_progress_is_shown(capfd):
    trajectory = SYSTEM.rollout_to(REST, [1.0], t1=1.0, progress=True)
    jax.effects_barrier()
    assert "100%" in capfd.readouterr().err
    assert_allclose(trajectory.y[:, 0], step_response(trajectory.t), atol=1e-7)


class Explosion(DynamicalSystem):
    """ẏ = y², which reaches infinity at t = 1 / y(0)."""

    def forward_dynamics(self, t, y, actuation_args=None):
        return y**2


def explode(y, **options):
    return Explosion(0, 0).rollout_to(SystemState(0.0, y), t1=1.0, save_dt=0.1, **options).y


def test_a_failure_says_when():
    with pytest.raises(RuntimeError, match=r"at t = 0\.(25|2499).*throw=False"):
        explode(np.array([4.0]))
    with pytest.raises(RuntimeError, match="max_steps"):
        explode(np.array([0.5]), max_steps=3)
    with pytest.raises(Exception, match=r"Rollout \[1\] of the batch"):
        jax.block_until_ready(jax.jit(jax.vmap(explode))(np.array([[0.5], [4.0]])))


def test_one_failure_spares_the_rest_of_a_batch():
    good, bad = jax.vmap(lambda y: explode(y, throw=False)[:, 0])(np.array([[0.5], [4.0]]))
    assert_allclose(good, 1 / (2 - np.linspace(0, 1, 11)), rtol=1e-4)
    assert np.isfinite(bad[:3]).all() and np.isnan(bad[3:]).all()


@pytest.mark.parametrize(
    ("options", "error", "word"),
    [
        (dict(u=[1.0, 2.0]), ValueError, "`u`"),
        (dict(u=[np.nan]), ValueError, "`u`"),
        (dict(u=lambda t: t), ValueError, "u\\(t\\)"),
        (dict(tau_ext=1.0), ValueError, "tau_ext"),
        (dict(t1=-1.0), ValueError, "t1"),
        (dict(t1=np.inf), ValueError, "t1"),
        (dict(t1=1e12), ValueError, "GB"),
        (dict(save_dt=0.0), ValueError, "save_dt"),
        (dict(save_dt=None), ValueError, "save_dt"),
        (dict(save_ts=[0.2, 0.1]), ValueError, "ascending"),
        (dict(solver_dt=-1.0), ValueError, "solver_dt"),
        (dict(tolerance=0.0), ValueError, "tolerance"),
        (dict(max_steps=0), ValueError, "max_steps"),
        (dict(solver="Tsit5"), TypeError, "solver"),
        (dict(solver=diffrax.Euler()), ValueError, "solver_dt"),
        (dict(solver=diffrax.KenCarp4()), ValueError, "several terms"),
        (dict(loads=[3.0]), TypeError, "loads"),
        (dict(environment_model=lambda s: (None, 1.0)), ValueError, "environment_state"),
    ],
)
def test_bad_arguments_are_named(options, error, word):
    with pytest.raises(error, match=word):
        SYSTEM.rollout_to(REST, **options)


def test_bad_states_and_periods_are_named():
    idle = lambda state: (jnp.zeros(1), None)
    with pytest.raises(ValueError, match="initial_state.y"):
        SYSTEM.rollout_to(SystemState(0.0, [0.0, np.nan]))
    with pytest.raises(ValueError, match="controller"):
        SYSTEM.rollout_closed_loop_to(REST, None)
    with pytest.raises(ValueError, match="whole multiple of `save_dt`"):
        SYSTEM.rollout_discrete_closed_loop_to(REST, idle, control_dt=0.025)
    with pytest.raises(TypeError, match="duration"):
        SYSTEM.rollout_discrete_closed_loop_to(REST, idle, duration=jnp.array(1.0))
    with pytest.warns(UserWarning, match="control_state"):
        SYSTEM.rollout_to(SystemState(0.0, REST.y, control_state=0.0), t1=1.0)
