"""Trajectory optimisation, MPC and LQR."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
from jax.tree_util import Partial
from numpy.testing import assert_allclose, assert_array_equal
from oscillator import MODEL, START, SYSTEM, matrices
from robots import ROBOTS, ROBOTS_AND_ASSEMBLIES, SCALES, random_state, rod_a, tendons

from soromox import native
from soromox.environment import Contact, Plane
from soromox.planning import MPC, lqr, optimize_trajectory
from soromox.systems import DynamicalSystem, SystemState
from soromox.systems.base._discrete import linearized

STEPS = 12
Q, R = np.array([[3.0, 0.5], [0.5, 1.0]]), np.diag([0.1, 0.3])
ROD = rod_a(planar=True, actuators=tendons((0.005, 0), (-0.005, 0)))


def quadratic(Q, R, state, u):
    return state.y @ Q @ state.y + u @ R @ u


def final(P, state):
    return state.y @ P @ state.y


COST = Partial(quadratic, Q, R)


def riccati():
    """The cost to go of an endless horizon, and its gain."""
    A, B = matrices()
    P = scipy.linalg.solve_discrete_are(A, B, Q, R)
    return P, np.linalg.solve(R + B.T @ P @ B, B.T @ P @ A)


def plan_for(P=Q, cost=COST, **options):
    return optimize_trajectory(
        MODEL, START, cost, steps=STEPS, final_cost=Partial(final, P), **options
    )


def mpc_for(**options):
    return MPC(MODEL, COST, horizon=STEPS, final_cost=Partial(final, riccati()[0]), **options)


def test_a_linear_plan_has_the_gains_and_the_cost_of_riccati():
    (A, B), P, plan = matrices(), Q, plan_for()
    for k in reversed(range(STEPS)):
        K = np.linalg.solve(R + B.T @ P @ B, B.T @ P @ A)
        P = Q + A.T @ P @ (A - B @ K)
        assert_allclose(plan.gains[k], K, 1e-8)
        assert_allclose(plan.us[k], -K @ plan.states.y[k], 1e-7)
    assert plan.converged and plan.iterations == 1
    assert_allclose(plan.cost, START.y @ P @ START.y, 1e-9)
    for found, expected in zip(
        *map(jax.tree.leaves, (plan.states, MODEL.rollout(START, plan.us))), strict=True
    ):
        assert_allclose(found, expected, atol=1e-10)


def test_a_bounded_plan_is_the_bounded_least_squares_solution():
    A, B = matrices()
    # Each state is linear in the start and all inputs.
    rows, state = [], np.eye(2, 2 + 2 * STEPS)
    for k in range(STEPS):
        u = np.eye(2, 2 + 2 * STEPS, 2 + 2 * k)
        rows += [np.linalg.cholesky(Q).T @ state, np.sqrt(R) @ u]
        state = A @ state + B @ u
    M = np.vstack([*rows, np.linalg.cholesky(Q).T @ state])
    lower, upper = np.array([-0.3, 0.0]), np.array([1.0, np.inf])
    box = np.tile(lower, STEPS), np.tile(upper, STEPS)
    best = scipy.optimize.lsq_linear(M[:, 2:], -M[:, :2] @ START.y, box, method="bvls")
    plan = plan_for(bounds=(lower, upper))
    assert plan.converged and best.active_mask.any()
    assert_allclose(plan.cost, 2 * best.cost, 1e-8)
    assert_allclose(plan.us.ravel(), best.x, atol=1e-4)
    assert not plan.gains[np.reshape(best.active_mask != 0, (STEPS, 2))].any()


def test_a_plan_that_did_not_converge_says_so():
    early = plan_for(bounds=(-0.3, 0.3), max_iterations=1)
    assert not early.converged and "False" in repr(early)
    assert early.cost >= plan_for(bounds=(-0.3, 0.3)).cost
    lost = plan_for(np.nan * Q)
    assert not lost.converged and lost.cost == np.inf
    unbounded = plan_for(cost=Partial(quadratic, Q, -R), max_iterations=20)
    assert not unbounded.converged


@pytest.mark.slow
def test_a_plan_refuses_a_derivative():
    with pytest.raises(TypeError, match="no derivative"):
        jax.jvp(lambda P: plan_for(P).cost, (Q,), (Q,))


def test_lqr_is_riccati():
    assert_allclose(lqr(MODEL, START, None, Q, np.diag(R)), riccati()[1], 1e-9)


@pytest.mark.slow
def test_lqr_has_its_derivative():
    gain = lambda weight: lqr(MODEL, START, None, weight * Q, R)
    expected = (gain(1 + 1e-5) - gain(1 - 1e-5)) / 2e-5
    assert_allclose(jax.jacrev(gain)(1.0), expected, 1e-6)


class Runaway(DynamicalSystem):
    def forward_dynamics(self, t, y, actuation_args=None):
        return jnp.array([y[0], actuation_args[0][0]])


@pytest.mark.slow
def test_lqr_says_when_nothing_can_stabilise():
    with pytest.raises(RuntimeError, match="no gain"):
        lqr(Runaway(1, 1).discretize(0.1), START, None, 1.0, 1.0)


def test_mpc_is_the_regulator_and_one_kernel():
    mpc, K = mpc_for(), riccati()[1]
    state, memory = START, mpc.init()
    for _ in range(3):
        u, memory = mpc.act(state, memory)
        assert_allclose(u, -K @ state.y, 1e-6)
        state = MODEL.step(state, u)
    assert not memory.failed
    doubled = mpc.replace(
        cost=Partial(quadratic, 2 * Q, 2 * R), final_cost=Partial(final, 2 * riccati()[0])
    )
    assert_allclose(doubled.act(START, mpc.init())[1].cost, 2 * final(riccati()[0], START), 1e-6)
    assert [report.native for report in native.explain(mpc.act, state, memory)] == [True]


def test_mpc_answers_a_disturbance_at_once():
    """Its last plan lies on a bound, where it has no feedback. The new one must leave that."""
    mpc, K = mpc_for(bounds=(0.1, 100.0)), riccati()[1]
    pressed = SystemState(0.0, np.linalg.solve(K, [5.0, 5.0]))
    u, memory = mpc.act(pressed, mpc.init())
    assert (u == 0.1).all()
    pushed = SystemState(0.1, -pressed.y)
    u, memory = mpc.act(pushed, memory)
    assert u.max() > 1
    ys = MODEL.rollout(pushed, memory.us).y
    running = sum(COST(SystemState(0.0, y), u) for y, u in zip(ys, memory.us, strict=False))
    assert_allclose(memory.cost, running + ys[-1] @ riccati()[0] @ ys[-1], 1e-6)


@pytest.mark.thorough
def test_mpc_plans_anew_where_its_last_path_has_no_finite_cost():
    def cost(state, u):
        return COST(state, u) * jnp.where((state.t == 0.5) & (state.y[0] < 5), np.nan, 1.0)

    memory = mpc_for().act(START, mpc_for().init())[1]
    far = SystemState(0.5, np.array([10.0, 0.0]))
    u, memory = mpc_for().replace(cost=cost).act(far, memory)
    assert not memory.failed
    assert_allclose(u, -riccati()[1] @ far.y, 1e-6)


@pytest.mark.thorough
def test_rough_derivatives_approach_the_exact_ones_with_the_step():
    state, u, errors = ROD.rest_state(), np.array([3.0, 0.0]), []
    state = ROD.discretize(0.05, substeps=8).step(state, u)
    for substeps in (4, 16):
        model = ROD.discretize(0.02, substeps=substeps)
        rough = linearized(model, state.t, state.y, u, jnp.array(True))[1:]
        pairs = zip(rough, model.linearize(state, u), strict=True)
        errors.append([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs])
    assert np.max(errors) < 0.01 and (np.array(errors[0]) > 4 * np.array(errors[1])).all()


@pytest.mark.parametrize("method", ["ilqr", "mppi"])
def test_after_a_failure_mpc_follows_its_last_good_plan(method):
    mpc, blind = mpc_for(method=method, bounds=(0.1, 0.8)), SystemState(0.0, [np.nan, 0.0])
    u, memory = mpc.act(blind, mpc.init())
    assert memory.failed and (u == 0.1).all()
    _, memory = mpc.act(START, memory)
    planned = memory.us
    assert not memory.failed and np.ptp(planned) > 0
    for k in range(1, STEPS + 3):
        u, memory = mpc.act(blind, memory)
        assert_allclose(u, planned[min(k, STEPS - 1)], 1e-15)
        assert memory.failures == k and ((u >= 0.1) & (u <= 0.8)).all()
    assert mpc.replace(final_cost=Partial(final, np.nan * Q)).act(START, memory)[1].failed
    assert not mpc.act(START, memory)[1].failed


def closed_loop_cost(mpc, steps=40):
    state, memory, total = START, mpc.init(), 0.0
    for _ in range(steps):
        u, memory = mpc.act(state, memory)
        state, total = MODEL.step(state, u), total + COST(state, u)
    return total


def test_mppi_comes_near_the_optimum_and_follows_its_seed():
    sampled = lambda seed: closed_loop_cost(mpc_for(method="mppi", noise=2.0, seed=seed))
    assert 1 <= sampled(0) / final(riccati()[0], START) < 1.1
    assert sampled(0) == sampled(0) != sampled(1)


@pytest.mark.parametrize("method", [pytest.param("ilqr", marks=pytest.mark.slow), "mppi"])
def test_mpc_is_a_controller_of_the_sampled_rollout(method):
    mpc, times = mpc_for(method=method), dict(control_dt=0.1, save_dt=0.1, solver_dt=0.1)
    with pytest.raises(ValueError, match="`control_dt` must be the `dt` of the MPC's model, 0.1 s"):
        SYSTEM.rollout_discrete_closed_loop_to(START, mpc, duration=0.4)
    start = SystemState(0.0, START.y, u=np.ones(2))  # The feed-forward must not add to the plan.
    run = SYSTEM.rollout_discrete_closed_loop_to(start, mpc, duration=0.4, **times)
    state, memory = START, mpc.init()
    for row in range(1, 5):
        u, memory = mpc.act(state, memory)
        state = MODEL.step(state, u)
        assert_allclose([*run.u[row], *run.y[row]], [*u, *state.y], atol=1e-7)
    assert_array_equal(run.control_state.calls, range(5))
    with pytest.raises(TypeError, match="rollout_discrete_closed_loop_to"):
        SYSTEM.rollout_closed_loop_to(START, mpc)


def tip_miss(state):
    return jnp.sum((ROD.forward_kinematics(state.y[:3], 0.2)[1:] - np.array([0.17, 0.08])) ** 2)


def assert_stationary(model, start, cost, final_cost, plan, lower):
    """By the reverse derivative of a rollout, which shares no code with the planner's."""

    def total(us):
        states = model.rollout(start, us)
        before, last = (jax.tree.map(lambda x, k=k: x[k], states) for k in (slice(-1), -1))
        return jax.vmap(cost)(before, us).sum() + final_cost(last)

    measure = jax.jit(jax.value_and_grad(total))
    (value, slope), first = measure(plan.us), measure(0 * plan.us)[1]
    assert plan.converged and (plan.us >= lower).all()
    assert_allclose(plan.cost, value, 1e-7)
    allowed = np.where(plan.us > lower, slope, np.minimum(slope, 0))
    assert np.abs(allowed).max() < 1e-4 * np.abs(first).max()


@pytest.mark.slow
def test_tendons_never_push():
    cost = lambda state, u: tip_miss(state) + 1e-6 * u @ u
    plan = optimize_trajectory(ROD.discretize(0.02), ROD.rest_state(), cost, steps=25)
    assert plan.converged and plan.us.min() == 0
    assert tip_miss(jax.tree.map(lambda x: x[20], plan.states)) < 0.005**2


@pytest.mark.slow
@pytest.mark.parametrize("name", ROBOTS_AND_ASSEMBLIES)
def test_every_family_reaches_a_stationary_plan(name):
    robot, (sizes, drive) = ROBOTS_AND_ASSEMBLIES[name](), SCALES[name]
    model, start, n = robot.discretize(0.01), robot.rest_state(), robot.num_dofs
    goal = model.rollout(start, np.tile(random_state(name)[2], (8, 1))).y[-1, :n]
    final_cost = lambda state: jnp.sum(((state.y[:n] - goal) / np.array(sizes)) ** 2)
    cost = lambda state, u: 1e-6 * jnp.sum((u / drive) ** 2)
    plan = optimize_trajectory(
        model, start, cost, steps=8, final_cost=final_cost, bounds=(0, np.inf)
    )
    assert_stationary(model, start, cost, final_cost, plan, 0)


@pytest.mark.slow
def test_both_methods_press_a_rod_against_a_wall():
    wall = Contact(Plane([0, 0.06], [0, -1]), resolution=4)
    model, cost = ROD.discretize(0.02, loads=wall), lambda state, u: tip_miss(state) + 1e-6 * u @ u
    for method in ("ilqr", "mppi"):
        mpc, state = MPC(model, cost, horizon=10, method=method), ROD.rest_state()
        memory = mpc.init()
        for _ in range(40):
            u, memory = mpc.act(state, memory)
            state = model.step(state, u)
        assert not memory.failed and u.min() >= 0
        assert_allclose(ROD.forward_kinematics(state.y[:3], 0.2)[2], 0.05, atol=2e-3)


def test_the_default_bounds_are_those_of_the_robot():
    hsa = ROBOTS["hsa"]()
    mpc = MPC(hsa.discretize(0.01), lambda state, u: u @ u, horizon=2)
    assert_allclose(mpc.init(np.full(hsa.num_actuators, 1e3)).us[0], hsa.phi_max.ravel())
    assert_array_equal(on_rod().init([-1.0, 2.0]).us[0], [0, 2])


def on_rod(cost=lambda state, u: u @ u, **options):
    return MPC(ROD.discretize(0.02), cost, **dict(horizon=3) | options)


@pytest.mark.parametrize(
    ("call", "error", "word"),
    [
        (lambda: MPC(ROD, COST, horizon=3), TypeError, "`model`"),
        (lambda: on_rod(3.0), TypeError, "`cost`"),
        (lambda: on_rod(lambda state, u: u**2), ValueError, r"`cost\(state, u\)`.*scalar"),
        (lambda: on_rod(final_cost=lambda state: state.y), ValueError, "`final_cost"),
        (lambda: on_rod(horizon=0), ValueError, "`horizon`"),
        (lambda: on_rod(method="ddp"), ValueError, "`method`"),
        (lambda: on_rod(samples=10), ValueError, "`samples`"),
        (lambda: on_rod(method="mppi", noise=[1, 2, 3]), ValueError, "`noise`"),
        (lambda: on_rod(bounds=(1, 0)), ValueError, "`bounds`.*channel 0"),
        (lambda: on_rod(bounds=(None, [1, -1])), ValueError, "`bounds`.*channel 1"),
        (lambda: on_rod(bounds=(np.nan, 1)), ValueError, "`bounds`"),
        (lambda: on_rod(bounds=([0, 0, 0], 1)), ValueError, "`bounds`"),
        (lambda: on_rod(bounds=5.0), ValueError, "`bounds`"),
        (lambda: on_rod().act(START, on_rod().init()), ValueError, "`state.y`"),
        (lambda: on_rod().act(ROD.rest_state(), None), TypeError, "`memory`"),
        (lambda: on_rod().act(ROD.rest_state(), on_rod(horizon=4).init()), ValueError, "`memory"),
        (lambda: on_rod().replace(model=ROBOTS["hsa"]().discretize(0.01)), ValueError, "`model`"),
        (lambda: plan_for(us=np.zeros((STEPS + 1, 2))), ValueError, "`us`"),
        (lambda: plan_for(cost=lambda state, u: u), ValueError, "`cost"),
        (lambda: optimize_trajectory(MODEL, START, COST, steps=2.5), ValueError, "`steps`"),
        (lambda: lqr(MODEL, START, None, np.eye(3), R), ValueError, "`Q`"),
        (lambda: lqr(MODEL, START, None, -Q, R), ValueError, "`Q`"),
        (lambda: lqr(MODEL, START, None, Q, [1.0, 0.0]), ValueError, "`R`"),
    ],
)
def test_bad_arguments_are_named(call, error, word):
    with pytest.raises(error, match=word):
        call()
