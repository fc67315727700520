"""With no setting, a call runs where it is fastest, and its results are where JAX expects them."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from native.test_functions import listed
from numpy.testing import assert_allclose, assert_array_equal

from gpu.stand_in import HAS_GPU, lower
from soromox import presets
from soromox.native import _backend, _explain, explain, fuse
from soromox.native._fuse import fuse_ours
from soromox.native.cpu._machine import usable_cores

LARGE = 50_000  # members


def halved(x):
    """x, halved until it is below 1, and how often. The data decide how long that takes."""
    step = lambda state: (state[0] / 2, state[1] + 1)
    return jax.lax.while_loop(lambda state: state[0] >= 1, step, (x, 0))


def by_default(f, *args):
    """Where the kernel of `f` runs, and its results."""
    with warnings.catch_warnings(action="error"):
        lowered = lower(f, *args, backend="native")
    is_on_gpu, is_on_cpu = (x in lowered.as_text() for x in ("soromox_cuda_", "callback"))
    assert is_on_gpu != is_on_cpu
    results = lowered.compile()(*args)
    assert all(x.devices() == {jax.devices()[0]} for x in jax.tree.leaves(results))
    return "gpu" if is_on_gpu else "cpu", results


@pytest.mark.parametrize(("shape", "device"), [((), "cpu"), ((10,), "cpu"), ((LARGE,), "gpu")])
def test_a_long_computation_runs_on_the_gpu_only_in_a_large_batch(shape, device):
    x = np.random.default_rng(0).uniform(1, 1000, shape)
    f = jax.vmap(fuse(halved)) if shape else fuse(halved)
    found_device, (mantissa, exponent) = by_default(f, x)
    assert found_device == device
    assert_array_equal([mantissa, exponent], np.frexp(x))


def test_a_batch_with_lists_stays_on_the_cpu_for_longer():
    counts, x = np.ones(100 * usable_cores(), int), np.linspace(0.1, 0.3, 300)
    assert by_default(jax.vmap(fuse(halved)), 5.0 * counts)[0] == "gpu"
    assert by_default(jax.vmap(lambda count: fuse(listed)(count, x)), counts)[0] == "cpu"


def test_a_short_computation_is_not_worth_a_trip_to_the_cpu():
    device, found = by_default(fuse(lambda x: 3 * jnp.sin(x)), np.arange(3.0))
    assert device == "gpu"
    assert_allclose(found, 3 * np.sin(np.arange(3.0)), rtol=1e-15)


def test_items_of_every_size_travel_to_the_cpu_and_back():
    numbers = np.arange(-3, 3).reshape(2, 3) / 1.1
    arrays = [numbers.astype(x) for x in (float, np.float32, np.int64, np.int16, np.int8, bool)]
    arrays.append(np.zeros((0, 2)))
    f = fuse(lambda x, unused, *arrays: (halved(x), [array.T for array in arrays]))
    device, (_, found) = by_default(f, 5.0, np.ones(4), *arrays)
    assert device == "cpu"
    for transposed, array in zip(found, arrays, strict=True):
        assert_array_equal(transposed, array.T, strict=True)


def test_the_trip_keeps_its_digits_on_a_thread_in_single_precision():
    x = jnp.asarray(np.pi)
    compiled = lower(fuse(halved), x, backend="native").compile()
    jax.config.update("jax_enable_x64", False)
    try:
        found = np.asarray(compiled(x)[0])
    finally:
        jax.config.update("jax_enable_x64", True)
    assert found == np.pi / 4


def test_a_large_batch_runs_on_the_cpu_if_the_gpu_cannot_serve(monkeypatch):
    monkeypatch.setattr(_backend, "_warned_of", set())
    monkeypatch.setattr(_backend, "_failure_to_start_gpu", lambda: "the driver is too old")
    x = np.linspace(1, 1000, LARGE)
    with pytest.warns(RuntimeWarning, match="the driver is too old.*run on the CPU"):
        lowered = lower(jax.vmap(fuse(halved)), x, backend="native")
    assert "callback" in lowered.as_text()
    assert_array_equal(lowered.compile()(x), np.frexp(x))


@pytest.mark.parametrize("is_double", [True, False])
def test_explain_tells_where_a_batch_runs(is_double, monkeypatch):
    monkeypatch.setattr(_explain, "default_platform", lambda: "cuda")
    monkeypatch.setattr(_explain, "why_no_gpu_kernels", lambda: None)
    f = jax.vmap(fuse_ours(halved, widens=True))
    with jax.enable_x64(is_double):
        assert [explain(f, jnp.ones(n))[0].device for n in (2, LARGE)] == ["cpu", "gpu"]


@pytest.mark.skipif(not HAS_GPU, reason="It needs a second kind of device.")
@pytest.mark.parametrize("is_double", [True, False])
def test_a_rollout_gives_the_numbers_of_the_cpu_on_the_default_device(is_double):
    with jax.enable_x64(is_double), warnings.catch_warnings(action="error"):
        arm, u = presets.tendon_arm(), np.array([8.0, 2.0, 0.0])
        end = lambda u: arm.rollout_to(arm.rest_state(), u, t1=0.5).y[-1]
        ways = end, jax.jit(end), jax.grad(lambda u: end(u)[1])
        for way in ways:
            with jax.default_device("cpu"):
                expected = way(u)
            found = way(u)
            assert found.devices() == {jax.devices("cuda")[0]} and not found.committed
            assert_allclose(found, expected, rtol=1e-9 if is_double else 1e-5, atol=1e-12)
