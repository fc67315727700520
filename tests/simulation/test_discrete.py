"""A robot in discrete time."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from robots import ROBOTS, SCALES, random_state, rod_a, tendons

from soromox.actuation import FirstOrderLag
from soromox.environment import Contact, Plane, PointLoad
from soromox.native import explain
from soromox.systems import DynamicalSystem, SystemState

ROBOT = ROBOTS["planar_pcs"]()
MODEL = ROBOT.discretize(0.02, substeps=2, loads=PointLoad(0.2, lambda t: jnp.array([0, t])))
START = SystemState(0.5, 0.3 * np.concatenate(random_state("planar_pcs")[:2]))
INPUTS = np.random.default_rng(0).uniform(0, 3, (6, 2))


def differences(f, x, sizes):
    steps = 1e-5 * np.diag(sizes)
    return np.column_stack([(f(x + step) - f(x - step)) / (2 * step.sum()) for step in steps])


def assert_linearizes(model, state, u, state_sizes, input_size):
    """Each column is compared in units of the sizes by which its entry usually changes."""
    A, B = model.linearize(state, u)
    input_sizes = np.full(len(u), input_size)
    by_y = differences(lambda y: model.step(SystemState(state.t, y), u).y, state.y, state_sizes)
    by_u = differences(lambda u: model.step(state, u).y, u, input_sizes)
    for found, expected, sizes in ((A, by_y, state_sizes), (B, by_u, input_sizes)):
        found, expected = (x * sizes / state_sizes[:, None] for x in (found, expected))
        assert_allclose(found, expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.thorough
def test_a_rollout_is_its_steps_and_the_sampled_loop():
    path, state = MODEL.rollout(START, INPUTS), START
    for row, u in enumerate(INPUTS, 1):
        state = MODEL.step(state, u)
        assert_allclose([state.t, *state.y, *state.u], [path.t[row], *path.y[row], *u], atol=1e-9)
    schedule = lambda state: (
        jnp.asarray(INPUTS)[jnp.round((state.t - 0.5) / 0.02).astype(int)],
        None,
    )
    times = dict(duration=0.12, control_dt=0.02, save_dt=0.02, solver_dt=0.01)
    sampled = ROBOT.rollout_discrete_closed_loop_to(START, schedule, loads=MODEL.loads, **times)
    for found, expected in zip(*map(jax.tree.leaves, (path, sampled)), strict=True):
        assert_allclose(found, expected, atol=1e-9)
    assert MODEL.rollout(START, INPUTS[:0]).y.shape == (1, 12)


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["pcs", "gvs", "hsa", "umarm"])
def test_the_linearization_is_that_of_the_step(name):
    (q, qd, u), (sizes, drive) = random_state(name), SCALES[name]
    state = SystemState(0.0, 0.3 * np.concatenate([q, qd]))
    sizes = np.concatenate([sizes, 10 * np.array(sizes)])
    assert_linearizes(ROBOTS[name]().discretize(0.005), state, u, sizes, drive)


@pytest.mark.thorough
def test_the_linearization_with_substeps_actuator_states_and_contact():
    lagging = tendons((0.005, 0)).with_effort_model(FirstOrderLag(0.03))
    robot = rod_a(planar=True, actuators=lagging, gravity=[0, -9.81])
    floor = Contact(Plane([0, -0.03], [0, 1]), friction=0.3, resolution=4)
    model = robot.discretize(0.01, substeps=3, loads=floor)
    y = model.rollout(SystemState(0.0, np.zeros(7)), np.full((40, 1), 0.2)).y[-1]
    assert floor.forces(robot, y[:3]).depths.max() > 0
    sizes = np.array([1e-2, 1e-4, 1e-4, 0.1, 1e-3, 1e-3, 0.1])
    assert_linearizes(model, SystemState(0.0, np.asarray(y)), np.array([0.3]), sizes, 0.1)


@pytest.mark.thorough
def test_both_derivatives_of_a_rollout_and_a_batch():
    end = jax.jit(lambda us: MODEL.rollout(START, us.reshape(6, 2)).y[-1, :1])
    expected = differences(end, INPUTS.ravel(), np.ones(12))
    for mode in (jax.jacfwd, jax.jacrev):
        assert_allclose(jax.jit(mode(end))(INPUTS.ravel()), expected, rtol=1e-5, atol=1e-7)
    reports = explain(jax.grad(lambda us: end(us)[0]), INPUTS.ravel())
    assert [(r.name, r.native) for r in reports] == [("rollout", True), ("vjp(rollout)", True)]
    batch = jax.vmap(MODEL.step, (None, 0))(START, INPUTS)
    assert_allclose(batch.y[3], MODEL.step(START, INPUTS[3]).y, atol=1e-9)


class Growth(DynamicalSystem):
    """ẏ = u y², which reaches infinity at t = 1 / (u y)."""

    def forward_dynamics(self, t, y, actuation_args=None):
        return actuation_args[0] * y**2


def test_a_step_that_fails_gives_nan():
    model, state = Growth(0, 1).discretize(0.1), SystemState(0.0, [1.0])
    assert_allclose(model.step(state, [1.0]).y, 1 / 0.9, rtol=1e-5)
    assert_allclose(np.ravel(model.linearize(state, [1.0])), [1 / 0.81, 0.1 / 0.81], rtol=1e-4)
    assert np.isnan(model.step(state, [100.0]).y).all()
    assert np.isnan(model.linearize(state, [100.0])).all()
    assert np.isnan(model.rollout(state, [[1.0], [100.0], [1.0]]).y[:, 0]).tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize(
    ("call", "error", "word"),
    [
        (lambda: ROBOT.discretize(0.0), ValueError, "`dt`"),
        (lambda: ROBOT.discretize(0.01, substeps=0), ValueError, "`substeps`"),
        (lambda: ROBOT.discretize(0.01, substeps=1.5), ValueError, "`substeps`"),
        (lambda: ROBOT.discretize(0.01, loads=[3.0]), TypeError, "`loads`"),
        (lambda: MODEL.step(START.y, INPUTS[0]), TypeError, "`state`"),
        (lambda: MODEL.step(START, INPUTS), ValueError, "`u`"),
        (lambda: MODEL.linearize(SystemState(0.0, START.y + np.nan)), ValueError, "`state.y`"),
        (lambda: MODEL.rollout(START, INPUTS[0]), ValueError, "`us`"),
    ],
)
def test_bad_arguments_are_named(call, error, word):
    with pytest.raises(error, match=word):
        call()
