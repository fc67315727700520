"""Launching, the choice of the device, and what happens when the GPU cannot serve."""

import contextlib
import functools
import warnings

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpu import stand_in
from gpu.stand_in import HAS_GPU, lower, on_gpu, variable
from soromox.native import _backend, fuse
from soromox.native.cuda import _driver, _launch, _lowering, _self_test

pytestmark = pytest.mark.skipif(HAS_GPU, reason="They set and read the stand-in's state.")

X = np.linspace(0, 1, 300 * 100).reshape(300, 100)


@pytest.fixture(autouse=True)
def nothing_said_yet(monkeypatch):
    monkeypatch.setattr(_backend, "_warned_of", set())
    on_gpu(new_function()[0], X)  # The self-test is now behind us.


def start_anew(monkeypatch):
    for module, name in [(_backend, "_failure_to_start_gpu"), (_driver, "gpus")]:
        monkeypatch.setattr(module, name, functools.cache(getattr(module, name).__wrapped__))


def new_function():
    """A batch that no earlier test has compiled, and its result at `X`."""
    factor = np.random.default_rng().uniform(1, 2)
    f = fuse(lambda x: jax.lax.fori_loop(0, 3, lambda _, y: factor * y, x))
    return jax.vmap(f), factor**3 * X


@contextlib.contextmanager
def setting(name, value):
    original, variable(name).value = variable(name).value, value
    try:
        yield
    finally:
        variable(name).value = original


def edit_kernels(monkeypatch, old, new, module=_lowering):
    def edited(*args, build=module.build, **kwargs):
        kernel = build(*args, **kwargs)
        assert old in kernel.module
        return kernel._replace(module=kernel.module.replace(old, new))

    monkeypatch.setattr(module, "build", edited)


@pytest.mark.parametrize("gpu", [0, 1])
def test_a_batch_is_one_launch_in_the_context_of_its_stream(gpu):
    f, expected = new_function()
    compiled, before = on_gpu(f, X), variable("launches").value
    with setting("gpu_in_use", gpu):
        assert_allclose(compiled(X), expected)
    assert variable("launches").value == before + 1
    assert (variable("last_blocks").value, variable("open_contexts").value) == (10, 0)


def test_threads_take_several_members_when_memory_is_short(monkeypatch):
    start_anew(monkeypatch)
    f, expected = new_function()
    with setting("memory", 2 * X.nbytes + 700_000):
        assert_allclose(on_gpu(f, X)(X), expected)
    assert 1 < variable("last_blocks").value < 10


def test_an_empty_batch_launches_nothing():
    lowered = lower(new_function()[0], X[:0])
    assert "soromox_" not in lowered.as_text() and lowered.compile()(X[:0]).shape == (0, 100)


def test_a_batch_that_cannot_fit_is_refused_with_the_cure():
    huge = jax.ShapeDtypeStruct((10**8, 100), float)
    with pytest.raises(ValueError, match="100000000 needs 160 GB.*has 80 GB.*run_batch"):
        lower(new_function()[0], huge)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("launch_error", 2, "error 2, as the stand-in says"),
        ("launch_error", 1234, "error 1234, unknown"),
        ("gpu_in_use", 2, "error 201"),
    ],
)
def test_a_failed_launch_raises(name, value, message):
    compiled = on_gpu(new_function()[0], X)
    with setting(name, value), pytest.raises(jax.errors.JaxRuntimeError, match=message):
        jax.block_until_ready(compiled(X))
    assert variable("open_contexts").value == 0


def test_the_stand_in_sees_threads_that_share_scratch_memory(monkeypatch):
    edit_kernels(monkeypatch, "%own_scratch, i64 %thread", "%own_scratch, i64 0")
    with pytest.raises(jax.errors.JaxRuntimeError, match="error 700"):
        jax.block_until_ready(on_gpu(new_function()[0], X)(X))


def without_driver(monkeypatch):
    monkeypatch.setattr(_driver, "_library", _driver._library.__wrapped__)
    monkeypatch.setattr(stand_in.library(), "_name", "libcuda.so.missing")


OBSTACLES = {
    "supports CUDA 11.8, and the kernels need 12.0": lambda _: setting("version", 11080),
    "compute capability 6, and the kernels need 7": lambda _: setting("capability", 6),
    "needs 27 GB .* XLA_PYTHON_CLIENT_MEM_FRACTION": lambda _: setting("local_bytes", 100_000),
    "driver is not installed": without_driver,
    "error 218.*fatal: unknown code": lambda patch: patch.setattr(
        stand_in, "_compile_for_both", _launch.ptx_of
    ),
    "self-test on the GPU failed.*wrong numbers": lambda patch: edit_kernels(
        patch, "icmp sgt", "icmp slt", _self_test
    ),
}


@pytest.mark.parametrize("reason", OBSTACLES)
def test_a_gpu_that_cannot_serve_gives_one_warning_and_the_result_of_xla(reason, monkeypatch):
    start_anew(monkeypatch)
    obstacle = OBSTACLES[reason](monkeypatch) or contextlib.nullcontext()
    with obstacle, pytest.warns(RuntimeWarning, match=f"kernels for the GPU.*{reason}") as caught:
        for f, expected in (new_function(), new_function()):
            lowered = lower(f, X)
            assert "soromox_" not in lowered.as_text()
            assert_allclose(lowered.compile()(X), expected)
    assert len(caught) == 1


def test_without_a_gpu_the_kernels_of_the_cpu_serve(monkeypatch):
    monkeypatch.setattr(_backend, "_requested_backend", lambda: "cuda")
    f, expected = new_function()
    with pytest.warns(RuntimeWarning, match="found no NVIDIA GPU, so soromox runs on the CPU"):
        assert_allclose(f(X), expected)
    with warnings.catch_warnings(action="error"):
        assert "soromox_" in jax.jit(new_function()[0]).lower(X).as_text()


def test_a_function_that_only_the_c_library_has_is_left_to_xla():
    assert "soromox_" not in lower(fuse(jax.lax.lgamma), X[0]).as_text()
    assert "`lgamma`" in _backend.fallbacks[-1]


def test_a_computation_for_cuda_calls_the_kernel(monkeypatch):
    """JAX lowers for any platform without having such a device."""
    f, _ = new_function()
    jax.block_until_ready(on_gpu(f, X)(X))
    lowered = jax.jit(f).trace(X).lower(lowering_platforms=("cuda",))
    assert "custom_call @soromox_cuda_" in lowered.as_text()
