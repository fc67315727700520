"""Effort laws: limits, lags, states of a user's own, and chains of them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from actuation.hosts import pendulum, rod
from numpy.testing import assert_allclose

from soromox.actuation import (
    ArticulatedTendonActuator,
    DirectEffort,
    EffortChain,
    EffortModel,
    FirstOrderLag,
    IdentityActuator,
    Saturation,
    StatefulEffortModel,
    ThreadlikeActuator,
    ThreadlikeRouting,
)
from soromox.analysis import static_equilibrium
from soromox.systems import SystemState

Q = np.array([0.1, -0.2])


class Servo(EffortModel):
    def effort(self, control, coordinate, velocity):
        return 10 * (control - coordinate) - velocity


class Fatigue(StatefulEffortModel):
    """All channels weaken together, by one state that follows the total input."""

    def num_states(self, num_channels):
        return 1

    def dynamics(self, control, coordinate, velocity, state):
        return control / (1 + state), control.sum() - state

    def steady_state(self, control, coordinate):
        return control.sum(keepdims=True)


def driven(*laws):
    return pendulum(actuators=IdentityActuator(2).with_effort_model(EffortChain(*laws)))


def test_saturation_takes_the_bounds_of_its_channels_as_they_are_now():
    tendons = ArticulatedTendonActuator.from_routing([[1, 0], [1, 1]], upper_bounds=[2, 3])
    robot = pendulum(actuators=tendons).with_effort_model(0, Saturation())
    assert_allclose(robot.actuator_efforts(Q, [-1, 5]), [0, 3])
    assert_allclose(robot.actuation_force(Q, [5, 1]), [3, 1])
    raised = robot.update_actuator_params(0, upper_bounds=[2, 4])
    assert_allclose(raised.actuator_efforts(Q, [-1, 5]), [0, 4])
    assert_allclose(jax.jacfwd(robot.actuator_efforts, 1)(Q, np.array([0.0, 5])), np.diag([1, 0]))
    assert_allclose(
        robot.with_effort_model(0, DirectEffort()).actuator_efforts(Q, [-1, 5]), [-1, 5]
    )


def test_laws_apply_in_their_order():
    u, qd = np.array([1.0, -0.25]), np.array([0.5, 0.0])
    assert_allclose(driven(Servo(), Saturation(-2, 2)).actuation_force(Q, u, qd), [2, -0.5])
    assert_allclose(driven(Saturation(-0.3, 0.3), Servo()).actuation_force(Q, u, qd), [1.5, -0.5])


def test_a_lag_approaches_its_input_exponentially_however_fast_it_is():
    time_constants = np.array([0.2, 1e-7])
    robot = driven(Saturation(upper_bounds=2), FirstOrderLag(time_constants))
    path = robot.rollout_to(SystemState(0.0, np.zeros(6)), [1, 5], t1=1.0, max_steps=300)
    expected = -np.expm1(-np.asarray(path.t)[:, None] / time_constants) * [1, 2]
    assert_allclose(robot.split_state(path.y)[2], expected, atol=2e-4)
    assert_allclose(robot.actuator_efforts(Q, [1, 5], auxiliary_state=[0.3, 0.4]), [0.3, 0.4])


@pytest.mark.thorough
def test_states_follow_the_order_of_their_laws_and_are_steady_in_statics():
    robot, u = driven(FirstOrderLag(0.5), Fatigue()), np.array([1.0, 2.0])
    y = robot.pack_state(Q, [0, 0], [0.5, 0.25, 4])
    rates = robot.forward_dynamics(0.0, y, (u,))
    assert_allclose(rates[4:], [1, 3.5, -3.25])
    direct = pendulum().forward_dynamics(0.0, y[:4], (np.array([0.1, 0.05]),))
    assert_allclose(rates[:4], direct)
    assert_allclose(static_equilibrium(robot, u).q, static_equilibrium(pendulum(), u / 4).q)


def test_the_law_of_a_wound_tendon_drives_its_motor():
    routing = ThreadlikeRouting.linear(intercept=[0, 0.005, 0])
    winch = ThreadlikeActuator.position_tendons(routing, stiffness=100.0)
    limited = winch.with_effort_model(Saturation(upper_bounds=0.02))
    for actuator in limited, limited.with_effort_model(limited.effort_model):
        robot = rod(planar=True, actuators=actuator)
        assert_allclose(robot.actuator_efforts(np.zeros(6), [0.5]), [2.0])
    with pytest.raises(ValueError, match="position_tendons"):
        ThreadlikeActuator.tendons(routing).with_effort_model(winch.effort_model)


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: FirstOrderLag(0.0), ValueError, "`time_constant` must be positive"),
        (lambda: driven(FirstOrderLag([1, 2, 3])), ValueError, "`time_constant` must be a scalar"),
        (lambda: driven(Saturation(2, 1)), ValueError, "lower_bounds"),
        (lambda: driven(jnp.tanh), TypeError, r"`models\[0\]` must be of type EffortModel"),
        (lambda: Saturation().effort(Q, None, None), ValueError, "give it both"),
    ],
)
def test_bad_laws_are_refused(build, error, message):
    with pytest.raises(error, match=message):
        build()
