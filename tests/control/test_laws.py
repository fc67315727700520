"""Each control law at one instant: its formula, and what its theory says of the acceleration."""

import re
import warnings
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import robots
from numpy.testing import assert_allclose

from soromox import control
from soromox.actuation import (
    AffineGeneralizedCoordinateActuator,
    FirstOrderLag,
    Saturation,
    ThreadlikeActuator,
    ThreadlikeRouting,
)
from soromox.control import PIDControl, PIDControllerState, ReferenceTrajectory
from soromox.control.actuation_matrix_utils import ActuationScenario, analyze_actuation_matrix
from soromox.coordinate_transformations import ActuationSpaceDynamics, OperationalSpaceDynamics
from soromox.native import explain, fuse
from soromox.systems import Pendulum, SystemState

pytestmark = pytest.mark.filterwarnings("ignore:.*(proof|actuated)")

KP, KI, KD = 0.3, 0.2, 0.01
PID = PIDControl(KP, KI, KD)

# τ, from the model's terms in the measured state (x) and on the reference (d).
LAWS = {
    "PIDController": lambda x, d, v, a: 0 * v,
    "PotentialCompensationRegulator": lambda x, d, v, a: d["G"] + d["el"],
    "PotentialCancellationRegulator": lambda x, d, v, a: x["G"] + x["el"],
    "GravityCancellationRegulator": lambda x, d, v, a: x["G"] + d["el"],
    "FeedforwardCompensationTracker": (
        lambda x, d, v, a: d["M"] @ a + (d["C"] + d["D"]) @ v + d["G"] + d["el"]
    ),
    "MixedStateFeedbackTracker": (
        lambda x, d, v, a: x["M"] @ a + (x["C"] + x["D"]) @ v + x["G"] + d["el"]
    ),
}


@jax.jit
def terms(model, q, qd):
    return dict(
        M=model.inertia_matrix(q),
        C=model.coriolis_matrix(q, qd),
        G=model.gravitational_force(q),
        el=model.elastic_force(q),
        D=model.damping_matrix(q),
    )


def parabola(x, xd, xdd, **options):
    """A reference with these values at t = 0."""
    return ReferenceTrajectory([0], [x], None, [xd], None, [xdd], **options)


def hold_zero(size):
    return ReferenceTrajectory([0], np.zeros((1, size)))


def state_of(q, qd, integral=None):
    held = None if integral is None else PIDControllerState(integral)
    return SystemState(0.0, np.append(q, qd), control_state=held)


def acceleration(robot, state, u):
    return np.asarray(robot.forward_dynamics(0.0, state.y, (u,)))[robot.num_dofs :]


@cache
def driven_pendulum(*rows):
    """τ = Rᵀu for the matrix with these rows."""
    actuator = AffineGeneralizedCoordinateActuator.from_routing(np.array(rows, float))
    return Pendulum(robots.pendulum().params, actuators=actuator)


def natively(controllers, state):
    """The outputs of all these controllers, from one kernel."""
    call = fuse(
        lambda controllers, state: jax.tree.map(lambda c: c(state), controllers, is_leaf=callable)
    )
    assert all(report.native for report in explain(call, controllers, state))
    return call(controllers, state)


def test_the_configuration_space_laws_on_a_tendon_robot():
    robot, integral = robots.planar_pcs(), np.linspace(-1, 1, 6)
    (q, qd, _), (q_d, v, _) = (robots.random_state("planar_pcs", seed) for seed in (0, 1))
    reference = parabola(q_d, v, -50 * q_d)
    build = lambda name: getattr(control.configuration_space, name)(robot, reference, PID)
    outputs = natively({name: build(name) for name in LAWS}, state_of(q, qd, integral))
    A = np.asarray(robot.actuation_matrix(q))
    feedback = A.T @ (KP * (q_d - q) + KI * integral + KD * (v - qd))
    for name, (u, rate) in outputs.items():
        tau = LAWS[name](terms(robot, q, qd), terms(robot, q_d, v), v, -50 * q_d)
        assert_allclose(u, np.linalg.pinv(A) @ tau + feedback, rtol=1e-9, err_msg=name)
        assert_allclose(rate.integral_error, q_d - q)


@pytest.mark.thorough
def test_the_actuation_space_laws_on_a_tendon_robot():
    space, integral = ActuationSpaceDynamics(robots.planar_pcs()), np.array([0.5, -1.0])
    (q, qd, _), (q_d, qd_d, _) = (robots.random_state("planar_pcs", seed) for seed in (0, 1))
    reference = parabola(q_d, qd_d, -50 * q_d)
    built = {name: getattr(control.actuation_space, name)(space, reference, PID) for name in LAWS}
    converted = built["PIDController"].reference_trajectory
    y_d, v, a = jax.jit(lambda r: (r.x_des_fn(0), r.xd_des_fn(0), r.xdd_des_fn(0)))(converted)
    direct = control.ActuationSpacePotentialCancellationRegulator(
        space, parabola(y_d, v, a), PID, reference_in_configuration_space=False
    )
    assert direct.reference_trajectory_config_space is None
    outputs = natively(built | {"direct": direct}, state_of(q, qd, integral))
    assert_allclose(outputs.pop("direct")[0], outputs["PotentialCancellationRegulator"][0])
    e = y_d[:2] - space.actuated_unactuated_coordinates(q)[:2]
    feedback = KP * e + KI * integral + KD * (v[:2] - qd @ space.robot.actuation_matrix(q))
    for name, (u, rate) in outputs.items():
        tau = LAWS[name](terms(space, q, qd), terms(space, q_d, qd_d), v, a)
        assert_allclose(u, tau[:2] + feedback, rtol=1e-8, err_msg=name)
        assert_allclose(rate.integral_error, e)


@pytest.mark.parametrize("rows", [((1, 0), (2, -1)), ((1, 0), (2, -1), (0.5, 3))])
def test_computed_torque_imposes_the_pid_on_the_error(rows):
    robot, integral = driven_pendulum(*rows), np.array([0.5, -1.0])
    (q, qd, _), (q_d, v, a) = (robots.random_state("pendulum", seed) for seed in (0, 1))
    tracker = control.ConfigurationSpaceComputedTorqueTracker(robot, parabola(q_d, v, a), PID)
    state = state_of(q, qd, integral)
    u = np.asarray(tracker(state)[0])
    pid = KP * (q_d - q) + KI * integral + KD * (v - qd)
    assert_allclose(acceleration(robot, state, u), a + pid, rtol=1e-9)
    assert_allclose(u, np.linalg.pinv(np.array(rows).T) @ (u @ np.array(rows)))  # of least norm
    parts = tracker.model_based_term(state), tracker.error_based_feedback_term(state)
    assert_allclose(parts[0][0] + parts[1][0], u)


def test_dependent_tendons_get_the_pseudo_inverse():
    """Four tendons on a straight rod have rank 3; shear lifts that to 4, barely."""
    four = robots.tendons((0.005, 0), (-0.005, 0), (0, 0.005), (0, -0.005))
    robot = robots.rod_a(actuators=four, gravity=[0, 3, -9])
    regulator = control.ConfigurationSpacePotentialCancellationRegulator(robot, hold_zero(6), PID)
    assert all(report.native for report in explain(regulator, state_of(np.zeros(6), np.zeros(6))))
    for q, rank in (([0, 3, -4, 0.01, 0, 0], 3), ([1, 3, -4, 0.01, 0.02, 0.01], 4)):
        A, q = np.asarray(robot.actuation_matrix(q)), np.array(q)
        assert np.linalg.matrix_rank(A) == rank
        u, _ = regulator.model_based_term(state_of(q, 0 * q))
        assert_allclose(u, np.linalg.pinv(A) @ robot.potential_force(q), rtol=1e-7)


@pytest.mark.thorough
@pytest.mark.parametrize("mode", ["full", "partial"])
def test_impedance_control_makes_the_task_a_damped_spring(mode):
    robot, (q, qd, _) = robots.articulated(), robots.random_state("articulated")
    space = OperationalSpaceDynamics(robot, 0.45, [False] * 3 + [True, True, False])
    pose, v, a = np.random.default_rng(0).uniform(-0.3, 0.3, (3, 6))
    K, D = np.array([[40.0, 5], [5, 30]]), 3.0
    tracker = control.OperationalSpaceImpedanceControlTracker(
        space, parabola(pose, v, a), K, D, mode
    )
    assert tracker.D_x.shape == (2,)
    state = state_of(q, qd)
    ((u, rate),) = natively([tracker], state)
    J, Jd, x, inertia, coriolis = impedance_terms(space, q, qd)
    edd = a[3:5] - J @ acceleration(robot, state, u) - Jd @ qd
    kept = coriolis @ J @ qd if mode == "partial" else 0
    assert_allclose(inertia @ edd - kept, -K @ (pose[3:5] - x) - D * (v[3:5] - J @ qd), rtol=1e-8)
    assert rate is None


@jax.jit
def impedance_terms(space, q, qd):
    rest = space.inertia_matrix(q), space.coriolis_matrix(q, qd)
    return *space.jacobian_and_time_derivative(q, qd), space.operational_space_coordinates(q), *rest


def test_synergistic_control_accelerates_the_task_as_a_force_on_it_would():
    robot, (q, qd, _) = robots.planar_pcs(), robots.random_state("planar_pcs")
    space = OperationalSpaceDynamics(robot, 0.2, [False, True, True])
    pose, v, integral = np.array([1.0, 0.1, -0.1]), np.array([2.0, 0.3, 0.1]), np.array([0.1, 0.2])
    controller = control.OperationalSpaceSynergisticController(space, parabola(pose, v, v), PID)
    state, J = state_of(q, qd, integral), np.asarray(robot.jacobian(q, 0.2))[1:]
    ((u, rate),) = natively([controller], state)
    e = (pose - robot.forward_kinematics(q, 0.2))[1:]
    force = KP * e + KI * integral + KD * (v[1:] - J @ qd)
    gained = acceleration(robot, state, u) - acceleration(robot, state, 0 * u)
    assert_allclose(J @ gained, J @ np.linalg.solve(robot.inertia_matrix(q), force @ J), rtol=1e-6)
    assert_allclose(controller.error_based_feedback_term(state)[0], force)
    assert_allclose(rate.integral_error, e)


def test_a_subclass_supplies_its_own_terms():
    class Counting(control.ClosedFormModelBasedController):
        def model_based_term(self, state):
            return jnp.ones(2), {"a": 1.0, "b": None}

        def error_based_feedback_term(self, state):
            return self._apply_gain(jnp.array([2.0]), -state.y[:2]), {"a": 2.0, "b": 5.0}

    class Blind(control.ConfigurationSpaceComputedTorqueTracker):
        def model_based_term(self, state):
            return jnp.ones(2), None

    robot, state = robots.pendulum(), state_of([1.0, 2.0], [0.0, 0.0])
    u, rate = Counting(robot, hold_zero(2))(state)
    assert (u.tolist(), rate) == ([-1, -3], {"a": 3, "b": 5})
    u, rate = Blind(robot, hold_zero(2), PIDControl(0, 0, 0))(state)
    assert (u.tolist(), rate) == ([1, 1], None)


def test_new_gains_and_samples_compile_nothing_and_batch():
    traces, state = [], state_of([1.0, 2.0], [0.0, 0.0])
    build = lambda goal, Kp: control.ConfigurationSpacePIDController(
        driven_pendulum((1, 0), (2, -1)), ReferenceTrajectory([0], [goal]), PIDControl(Kp, 0, 0)
    )

    @jax.jit
    def call(controller):
        traces.append(None)
        return controller(state)[0]

    assert_allclose(call(build([0, 0], 1)), [-1, 0])
    assert_allclose(call(build([1, 0], 1.0).update_gains({"Kp": 3})), [0, 6])
    assert len(traces) == 1
    batch = jax.jit(jax.vmap(lambda Kp: build([0, 0], Kp)(state)[0]))(np.arange(3.0))
    assert_allclose(batch, [[0, 0], [-1, 0], [-2, 0]])
    assert_allclose(jax.jit(build([0, 0], 2))(state)[0], [-2, 0])


ACTUATIONS = {
    "square": ((1, 0), (2, -1)),
    "singular": ((1, 2), (2, 4)),
    "over": ((1, 0), (2, -1), (0.5, 3)),
    "over, singular": ((1, 2), (2, 4), (3, 6)),
    "under": ((1, 2),),
}
OUTCOMES = {
    "PIDController": [None, "singular", None, None, "underactuated"],
    "ComputedTorqueTracker": [None, ValueError, "overactuated", ValueError, ValueError],
    "GravityCancellationRegulator": ["constant", ValueError, "overactuated", ValueError, "under"],
    "MixedStateFeedbackTracker": ["constant.*Christoffel", ValueError, "over", ValueError, "under"],
}


@pytest.mark.parametrize("name", OUTCOMES)
@pytest.mark.parametrize("index, case", list(enumerate(ACTUATIONS)))
def test_construction_checks_the_actuation_matrix(name, index, case):
    robot, outcome = driven_pendulum(*ACTUATIONS[case]), OUTCOMES[name][index]
    build = lambda: getattr(control.configuration_space, name)(robot, hold_zero(2), PID)
    if outcome is ValueError:
        with pytest.raises(ValueError, match="full rank 2"):
            build()
        return
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        build()
    assert re.search(outcome or "^$", " ".join(str(warning.message) for warning in caught))
    assert all(warning.filename == __file__ for warning in caught)


def test_the_actuation_matrix_is_analysed_inside_jit_too():
    robot = driven_pendulum(*ACTUATIONS["over, singular"])
    assert analyze_actuation_matrix(robot) == (ActuationScenario.OVERACTUATION, (2, 3), 1)
    with pytest.raises(ValueError, match="rank 1"):
        jax.jit(lambda: control.ConfigurationSpaceComputedTorqueTracker(robot, hold_zero(2), PID))()


ROUTING = ThreadlikeRouting.linear(intercept=[[0, 0.005, 0], [0, -0.005, 0]])
TENDONS = ThreadlikeActuator.tendons(ROUTING)


@pytest.mark.parametrize(
    "actuator, message",
    [
        (lambda: ThreadlikeActuator.tendons(ROUTING, friction=0.2), "lossless"),
        (lambda: ThreadlikeActuator.position_tendons(ROUTING, stiffness=1e4), "equals control"),
        (lambda: TENDONS.with_effort_model(Saturation()), "equals control"),
        (lambda: TENDONS.with_effort_model(FirstOrderLag(0.1)), "equals control"),
    ],
    ids=["friction", "winch", "saturation", "lag"],
)
def test_every_space_refuses_inputs_that_it_cannot_model(actuator, message):
    robot = robots.rod_a(planar=True, actuators=actuator())
    task = OperationalSpaceDynamics(robot, 0.2, [False, True, True])
    for build in (
        lambda: control.ConfigurationSpacePIDController(robot, hold_zero(3), PID),
        lambda: control.ActuationSpacePIDController(
            ActuationSpaceDynamics(robot), hold_zero(3), PID
        ),
        lambda: control.OperationalSpaceImpedanceControlTracker(task, hold_zero(3), 1, 1),
        lambda: control.OperationalSpaceSynergisticController(task, hold_zero(3), PID),
    ):
        with pytest.raises(ValueError, match=message):
            build()


def test_what_does_not_fit_a_controller_is_refused():
    robot, arm = robots.pendulum(), robots.planar_pcs()
    pid = control.ConfigurationSpacePIDController(robot, hold_zero(2), PID)
    tip = lambda robot: OperationalSpaceDynamics(robot, 0.2, [False, True, True])
    impedance = control.OperationalSpaceImpedanceControlTracker
    regulator = control.ActuationSpaceGravityCancellationRegulator
    refusals = {
        "`reference_trajectory`.*2 entries": lambda: type(pid)(robot, hold_zero(3), PID),
        "`Kd`": lambda: type(pid)(robot, hold_zero(2), PIDControl(1, 1, [1, 2, 3])),
        "`Kp`": lambda: pid.update_gains({"Kp": [1, 2, 3]}),
        "`y`": lambda: pid(state_of([0, 0], [0])),
        r"zero\(2\)": lambda: pid(state_of([0, 0], [0, 0], [0])),
        "reference for q": lambda: regulator(ActuationSpaceDynamics(arm), hold_zero(6), PID, False),
        "full pose": lambda: impedance(tip(robot), hold_zero(2), 1, 1),
        "`K_x`": lambda: impedance(tip(robot), hold_zero(3), [1, 2, 3], 1),
        "`feedback_linearization`": lambda: impedance(tip(robot), hold_zero(3), 1, 1, "none"),
        "underactuated": lambda: impedance(tip(arm), hold_zero(3), 1, 1),
        "2 inputs, 2 coordinates": lambda: control.OperationalSpaceSynergisticController(
            tip(robot), hold_zero(3), PID
        ),
    }
    for message, action in refusals.items():
        with pytest.raises(ValueError, match=message):
            action()
    with pytest.raises(TypeError, match="`pid_control`"):
        type(pid)(robot, hold_zero(2), (1, 2, 3))
    with pytest.warns(UserWarning, match="underactuated"):
        control.ActuationSpaceFeedforwardCompensationTracker(
            ActuationSpaceDynamics(arm), hold_zero(6), PID
        )
