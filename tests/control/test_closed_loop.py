"""Controllers in rollouts with the default solver."""

import dataclasses
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import robots
from numpy.testing import assert_allclose

from soromox import control
from soromox.actuation import FirstOrderLag
from soromox.control import PIDControl, PIDControllerState, ReferenceTrajectory
from soromox.coordinate_transformations import ActuationSpaceDynamics, OperationalSpaceDynamics
from soromox.native import explain
from soromox.systems import Pendulum, SystemState

pytestmark = pytest.mark.filterwarnings("ignore:.*(proof|actuated)")

REGULATORS = ["PotentialCompensation", "PotentialCancellation", "GravityCancellation"]
TRACKERS = ["FeedforwardCompensation", "MixedStateFeedback"]
NAMES = [
    "PIDController",
    *(f"{x}Regulator" for x in REGULATORS),
    *(f"{x}Tracker" for x in TRACKERS),
]
GOAL = np.array([0.5, -0.7])


def assert_native(f, *args):
    reports = explain(f, *args)
    assert reports and all(report.native for report in reports), reports


@jax.jit
def pendulum_error(index, swing, Ki):
    """The late error under one of the laws in one of the spaces. They share one compilation."""
    robot = robots.pendulum()
    path = lambda t: GOAL + swing * jnp.sin(3 * t)
    reference, space = ReferenceTrajectory([0], x_des_fn=path), ActuationSpaceDynamics(robot)
    pid = PIDControl(1e5, Ki, 1e4)  # per metre of tendon
    controllers = [getattr(control.configuration_space, n)(robot, reference, pid) for n in NAMES]
    controllers += [getattr(control.actuation_space, n)(space, reference, pid) for n in NAMES]
    chosen = lambda state: jax.lax.switch(index, [partial(c) for c in controllers], state)
    start = SystemState(0.0, np.zeros(4), control_state=PIDControllerState.zero(2))
    run = robot.rollout_closed_loop_to(start, chosen, t1=8.0)
    return jnp.abs(run.y[:, :2] - jax.vmap(path)(run.t))[-100:].max()


@pytest.mark.thorough
@pytest.mark.parametrize("first", [0, 6], ids=["configuration", "actuation"])
def test_regulators_reach_their_set_point_under_gravity(first):
    errors = [pendulum_error(first + k, 0.0, 0.0) for k in range(6)]
    assert errors[0] > 1e-2  # PD alone sags
    assert max(errors[1:]) < 1e-7
    assert pendulum_error(first, 0.0, 2e5) < 1e-7


@pytest.mark.parametrize("first", [0, 6], ids=["configuration", "actuation"])
def test_only_trackers_follow_a_moving_reference(first):
    errors = [pendulum_error(first + k, 0.4, 0.0) for k in range(6)]
    assert min(errors[:4]) > 1e-3
    assert max(errors[4:]) < 1e-5


@pytest.mark.thorough
def test_computed_torque_gives_linear_error_dynamics_at_any_gain():
    robot, (goal, _, _) = robots.articulated(), robots.random_state("articulated")
    path = lambda t: goal * jnp.cos(2 * t)
    reference = ReferenceTrajectory([0], x_des_fn=path)

    @jax.jit
    def error(omega):
        pid = PIDControl(omega**2, 0, 2 * omega)
        tracker = control.ConfigurationSpaceComputedTorqueTracker(robot, reference, pid)
        run = robot.rollout_closed_loop_to(SystemState(0.0, np.zeros(6)), tracker, t1=0.5)
        return run.t, jax.vmap(path)(run.t) - run.y[:, :3]

    assert_native(error, 10.0)
    for omega in (10.0, 300.0, 1e4):
        t, e = error(omega)
        critically_damped = (1 + omega * t) * np.exp(-omega * t)
        assert_allclose(e / goal, np.tile(critically_damped, (3, 1)).T, atol=1e-4)


@pytest.mark.thorough
def test_stiff_collocated_feedback_sets_the_tendon_lengths_of_a_soft_arm():
    robot, goal = robots.planar_pcs(), np.array([6.0, -0.01, 0, 3, -0.01, 0])
    space = ActuationSpaceDynamics(robot)
    regulator = control.ActuationSpacePotentialCancellationRegulator(
        space, ReferenceTrajectory([0], [goal]), PIDControl(1e5, 0, 1e3)
    )
    run = lambda: robot.rollout_closed_loop_to(SystemState(0.0, np.zeros(12)), regulator, t1=4.0)
    assert_native(run)
    q = run().y[-1, :6]
    assert_allclose(space.actuated_coordinates(q), space.actuated_coordinates(goal), atol=1e-7)
    assert np.abs(q - goal).max() > 0.1  # the shape is not theirs to set


def test_sampled_synergistic_control_brings_the_tip_to_a_point():
    tendons, goal = robots.tendons((0.008, 0), (-0.008, 0)), [0.0, 0.19, 0.03]
    robot = robots.rod_a(planar=True, actuators=tendons, gravity=[0, -9.81])
    space = OperationalSpaceDynamics(robot, 0.2, [False, True, True])
    controller = control.OperationalSpaceSynergisticController(
        space, ReferenceTrajectory([0], [goal]), PIDControl(1e3, 2e4, 2)
    )
    start = SystemState(0.0, np.zeros(6), control_state=PIDControllerState.zero(2))
    timing = dict(duration=3.0, control_dt=1e-3, save_dt=1e-3)
    run = lambda: robot.rollout_discrete_closed_loop_to(start, controller, **timing)
    assert_native(run)
    assert_allclose(robot.forward_kinematics(run().y[-1, :3], 0.2)[1:], goal[1:], atol=1e-5)


def test_a_controller_built_on_an_ideal_model_drives_a_robot_with_lagging_motors():
    model = robots.pendulum()
    plant = Pendulum(
        model.params, actuators=model.actuators[0].with_effort_model(FirstOrderLag(0.005))
    )
    regulator = control.ConfigurationSpacePotentialCompensationRegulator(
        model, ReferenceTrajectory([0], [GOAL]), PIDControl(1e4, 0, 1e3)
    )
    measuring = lambda state: regulator(dataclasses.replace(state, y=state.y[:4]))
    run = plant.rollout_closed_loop_to(SystemState(0.0, np.zeros(6)), measuring, t1=10.0)
    assert_allclose(run.y[-1, :2], GOAL, atol=1e-6)


@pytest.mark.thorough
@pytest.mark.parametrize("sampled", [False, True])
def test_a_closed_loop_is_differentiable_by_its_gains(sampled):
    robot = robots.pendulum()
    controller = control.ConfigurationSpacePIDController(
        robot, ReferenceTrajectory([0], [GOAL]), PIDControl(1, 1, 1, "tanh", 2)
    )
    start = SystemState(0.0, np.zeros(4), control_state=PIDControllerState.zero(2))

    def cost(log_gains):
        tuned = controller.update_gains(
            dict(zip(("Kp", "Ki", "Kd"), jnp.exp(log_gains), strict=True))
        )
        options = dict(solver_dt=0.005, tolerance=1e-8)
        if sampled:
            run = robot.rollout_discrete_closed_loop_to(start, tuned, duration=0.1, **options)
        else:
            run = robot.rollout_closed_loop_to(start, tuned, t1=0.1, **options)
        return jnp.sum((run.y[:, :2] - GOAL) ** 2)

    h, gains = 1e-4, np.log([2e3, 1e4, 100.0])
    assert_native(jax.grad(cost), gains)
    costs, slopes = jax.jit(jax.vmap(jax.value_and_grad(cost)))(
        gains + h * np.vstack([np.eye(3), -np.eye(3)])
    )
    assert_allclose(slopes.mean(axis=0), (costs[:3] - costs[3:]) / (2 * h), rtol=1e-5)
