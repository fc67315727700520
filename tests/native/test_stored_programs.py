"""A second run finds its kernels under JAX's transformations too, and never stale ones."""

from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from soromox.native.cache import _cache
from soromox.native.cache._stored import stored_jit
from soromox.native.cache._stored_programs import call_stored
from soromox.native.cpu import _kernel, _runtime
from soromox.simulation import _rollouts, run_batch
from soromox.systems import Pendulum, PendulumParams, SystemState

X = np.array([0.5, 2.0])


@pytest.fixture
def builds(monkeypatch, tmp_path):
    """It has an entry for each kernel whose graph has been built."""
    monkeypatch.setenv("SOROMOX_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(_kernel, "build", spy := mock.Mock(wraps=_kernel.build))
    return spy.call_args_list


def fresh(g, traces):
    """x ↦ Σ g(x) x, through a stored program of which this process knows nothing."""

    def inner(g, x):
        traces.append(1)
        return g(x) * x, x.argmax()

    call = stored_jit(lambda g, x: call_stored(inner, (g, x)))
    return lambda x: call(g, x)[0].sum()


plain = lambda g: lambda x: (g(x) * x).sum()
FIRST_ORDER = {
    "jit": jax.jit,
    "vmap": lambda f: lambda x: jax.vmap(f)(np.outer([1.0, 2.0, 3.0], x)),
    "run_batch": lambda f: lambda x: run_batch(f, np.outer([1.0, 2.0, 3.0], x), progress=False),
    "grad": jax.grad,
    "jit of grad": lambda f: jax.jit(jax.grad(f)),
    "jacfwd": jax.jacfwd,
    "vmap of grad": lambda f: lambda x: jax.vmap(jax.grad(f))(np.outer([1.0, 2.0], x)),
    "grad of vmap": lambda f: jax.grad(lambda x: jax.vmap(f)(jnp.stack([x, 2 * x])).sum()),
}


@pytest.mark.parametrize("name", FIRST_ORDER)
def test_a_second_run_traces_nothing_and_sees_new_numbers(name, builds):
    transform = FIRST_ORDER[name]
    for gain, is_known in [(2.0, False), (3.0, True)]:
        g, traces = lambda x, gain=gain: gain * jnp.sin(x), []
        builds.clear()
        assert_allclose(transform(fresh(g, traces))(X), transform(plain(g))(X), rtol=1e-12)
        assert bool(traces) == bool(builds) != is_known


def test_other_code_shapes_and_derivatives_are_told_apart(builds):
    jax.grad(fresh(lambda x: jnp.sin(x), []))(X)
    for g, transform, x in [
        (lambda x: jnp.cos(x), jax.grad, X),
        (lambda x: jnp.sin(x), jax.grad, np.arange(3.0)),
        (lambda x: jnp.sin(x), jax.jacfwd, X),
        (lambda x: jnp.sin(x), jax.hessian, X),
        (lambda x: jnp.sin(x), lambda f: jax.jacrev(jax.grad(f)), X),
        (lambda x: jax.lax.stop_gradient(jnp.sin(x)), jax.grad, X),
    ]:
        assert_allclose(transform(fresh(g, []))(x), transform(plain(g))(x), rtol=1e-12)


def test_a_batch_tells_apart_the_programs_that_it_does_not_trace(builds):
    for g in (lambda x: jnp.sin(x), lambda x: jnp.cos(x), lambda x: jnp.sin(x)):
        assert_allclose(run_batch(fresh(g, []), X[None], progress=False), plain(g)(X))


def test_a_kernel_that_has_left_the_cache_is_built_again(builds, monkeypatch):
    g = lambda x: jnp.exp(x)
    jax.grad(fresh(g, []))(X)
    monkeypatch.setattr(_runtime, "restore", lambda name: False)
    assert_allclose(jax.grad(fresh(g, traces := []))(X), (1 + X) * np.exp(X))
    assert traces


def test_damaged_entries_are_traced_again(builds):
    g = lambda x: jnp.exp(x)
    jax.grad(fresh(g, []))(X)
    for entry in _cache.entries():
        _cache.write(entry.stem, b"no pickle")
    assert_allclose(jax.grad(fresh(g, []))(X), (1 + X) * np.exp(X))


def test_a_derivative_is_not_stored_if_a_constant_has_changed_since_the_call(builds, monkeypatch):
    g = lambda x: jnp.exp(x)
    jax.jit(f := fresh(g, []))(X)
    with monkeypatch.context() as patch:
        patch.setattr("soromox.simulation.derivatives._adjoint._PIECES", 16)
        jax.grad(f)(X)
    builds.clear()
    jax.grad(fresh(g, []))(X)
    assert len(builds) == 2


def test_a_rollouts_gradient_follows_its_numbers_options_and_constants(builds, monkeypatch):
    def slope(inertia, t1, by=0, **options):
        """Of a free wheel's last angle, by its torque or its first speed; and if it was built."""
        one, zero = np.ones(1), np.zeros(1)
        link = dict(mass=one, moment_inertia=inertia * one, length=one, center_of_mass_length=zero)
        springs = dict(joint_stiffness=np.zeros((1, 1)), joint_damping=np.zeros((1, 1)))
        wheel = Pendulum(
            PendulumParams(**link, **springs, joint_rest_configuration=zero, radius=one)
        )

        def angle(torque, speed):
            start = SystemState(0.0, jnp.array([0.0, speed]))
            return wheel.rollout_to(start, torque[None], t1=t1, save_dt=t1 / 4, **options).y[-1, 0]

        builds.clear()
        # A new process would have nothing of it in memory.
        monkeypatch.setattr(_rollouts, "continuous", stored_jit(_rollouts.continuous.__wrapped__))
        return float(jax.jit(jax.grad(angle, by))(1.0, 0.0)), bool(builds)

    assert slope(2.0, 1.0) == (pytest.approx(0.25), True)
    assert slope(5.0, 2.0) == (pytest.approx(0.4), False)
    assert slope(5.0, 2.0, by=1) == (pytest.approx(2.0), True)
    assert slope(5.0, 2.0, solver_dt=0.1) == (pytest.approx(0.4), True)
    monkeypatch.setattr("soromox.simulation.derivatives._adjoint._PIECES", 16)
    assert slope(5.0, 2.0) == (pytest.approx(0.4), True)
