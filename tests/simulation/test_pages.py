"""An eager rollout of another length compiles nothing, and its pages join without a seam."""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from soromox.simulation import _bookmarks
from soromox.systems import DynamicalSystem, SystemState


class Spring(DynamicalSystem):
    """ẍ = −4 x + u."""

    def forward_dynamics(self, t, y, actuation_args=None):
        return jnp.array([y[1], -4 * y[0] + actuation_args[0][0]])


SPRING, START = Spring(1, 1), SystemState(0.0, np.array([1.0, 0.0]))


@pytest.fixture
def compilations():
    """One entry for each program that XLA has compiled."""
    events = []
    listen = lambda event, *_, **__: events.append(event) if "backend_compile" in event else None
    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)


def test_other_times_compile_nothing(compilations):
    SPRING.rollout_to(START, t1=1.0, tolerance=1e-7)
    SPRING.rollout_to(START, save_ts=[0.5, 1.0], tolerance=1e-7)
    assert compilations
    compilations.clear()
    for t0, options, rows in [
        (0.0, dict(t1=0.0), 1),
        (0.0, dict(t1=5.11), 512),
        (0.0, dict(t1=5.12), 513),
        (2.0, dict(t1=6.0, save_dt=0.003), 1335),
        (-1.0, dict(save_ts=np.geomspace(0.1, 4, 700)), 700),
    ]:
        found = SPRING.rollout_to(SystemState(t0, START.y), tolerance=1e-7, **options)
        t, y = np.asarray(found.t), np.asarray(found.y)
        assert isinstance(found.y, jax.Array) and len(t) == len(found.u) == rows
        assert_allclose(y[:, 0], np.cos(2 * (t - t0)), atol=1e-5)
    assert not compilations


@pytest.mark.parametrize("is_double", [True, False])
def test_the_steps_do_not_depend_on_the_pages(is_double):
    with jax.enable_x64(is_double):
        roll = lambda: SPRING.rollout_to(START, lambda t: jnp.sin(t)[None], t1=13.0)
        paged, whole = roll(), jax.jit(roll)()
    assert jax.tree.map(jax.typeof, paged) == jax.tree.map(jax.typeof, whole)
    assert_array_equal(paged.t, whole.t)
    assert_allclose(paged.u, whole.u, atol=1e-12)
    assert_allclose(paged.y, whole.y, atol=1e-10 if is_double else 2e-7)


def test_another_end_compiles_nothing_for_diffrax(compilations):
    roll = lambda t1: SPRING.rollout_to(START, t1=t1, solver=diffrax.Tsit5(), solver_dt=0.01)
    roll(1.0)
    compilations.clear()
    t, y = map(np.asarray, jax.tree.leaves(roll(7.005))[:2])
    assert not compilations and len(t) == 702
    assert_allclose(y[:, 0], np.cos(2 * t), atol=1e-8)


def test_a_function_is_seen_once_for_all_pages():
    forces = iter(np.arange(1.0, 100.0))
    found = SPRING.rollout_to(START, lambda t: np.array([next(forces)]), t1=13.0)
    assert len(np.unique(found.u)) == 1


def test_a_failure_on_an_early_page_is_reported():
    with pytest.raises(RuntimeError, match="ran out of steps"):
        SPRING.rollout_to(START, t1=13.0, max_steps=20)
    y = np.asarray(SPRING.rollout_to(START, t1=13.0, max_steps=20, throw=False).y)
    assert np.isfinite(y[:10]).all() and np.isnan(y[400:]).all()


def test_a_sampled_rollout_of_another_duration_compiles_nothing(compilations):
    def controller(state):
        return state.control_state - state.y[1:], 0.5 - state.y[:1]

    start = SystemState(0.0, START.y, control_state=np.zeros(1))
    roll = lambda duration: SPRING.rollout_discrete_closed_loop_to(
        start, controller, duration=duration, control_dt=0.03, tolerance=1e-8
    )
    roll(0.03)
    compilations.clear()
    found = jax.tree.map(np.asarray, roll(12.0))
    assert not compilations
    # While a force is held, the mass swings about the place where the spring balances it.
    (x, v), integral, (cos, sin) = START.y, 0.0, (np.cos(0.06), np.sin(0.06))
    for row in range(3, 1201, 3):
        force, integral = integral - v, integral + 0.03 * (0.5 - x)
        x, v = force / 4 + (x - force / 4) * cos + v / 2 * sin, v * cos - (2 * x - force / 2) * sin
        rows = [found.t[row], *found.y[row], *found.u[row], *found.control_state[row]]
        assert_allclose(rows, [0.01 * row, x, v, force, integral], atol=1e-6)
    assert len(found.t) == 1201


def test_a_state_that_fits_no_bookmark_is_rolled_out_at_once(monkeypatch):
    monkeypatch.setattr(_bookmarks, "blank", lambda size: np.zeros((3, 2), np.uint32))
    found = SPRING.rollout_to(START, t1=1.0)
    assert_allclose(found.y[:, 0], np.cos(2 * found.t), atol=1e-3)


def test_an_eager_batch_compiles_once(compilations):
    batch = jax.vmap(lambda u: SPRING.rollout_to(START, u, t1=1.0).y)
    batch(np.ones((3, 1)))
    compilations.clear()
    assert_allclose(np.asarray(batch(np.full((3, 1), 4.0)))[..., 0], 1.0)
    assert not compilations
