"""Calling kernels: batches, threads, the fall-back to XLA and the disk cache."""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from soromox.native import explain, fuse, use_xla
from soromox.native.cache import _cache
from soromox.native.cpu import _residence
from soromox.native.llvm import _llvm


def smooth(x):
    return jax.lax.fori_loop(0, 300, lambda _, y: jnp.cos(y) * x[::-1], x)


kernel = fuse(smooth)


@pytest.mark.parametrize("size", [0, 1, 3, 17, 1001])
def test_any_batch_size(size):
    x = np.random.default_rng(size).uniform(-1, 1, (size, 3))
    assert_allclose(jax.vmap(kernel)(x), jax.vmap(smooth)(x), atol=1e-14)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_batch_carries_items_of_every_size(dtype):
    numbers = np.random.default_rng(0).integers(0, 9, (40_003, 3))  # worth several threads
    arrays = [numbers.astype(kind) for kind in (dtype, np.int32, np.int16, bool)]
    flipped = jax.vmap(fuse(lambda *rows: [row[::-1] for row in rows]))
    assert all(report.native for report in explain(flipped, *arrays))
    for result, array in zip(flipped(*arrays), arrays, strict=True):
        np.testing.assert_array_equal(result, array[:, ::-1], strict=True)


def test_threads_share_a_kernel():
    batches = np.random.default_rng(0).uniform(-1, 1, (16, 200, 3))
    with ThreadPoolExecutor(4) as pool:
        got = list(pool.map(lambda x: np.asarray(jax.vmap(kernel)(x)), batches))
    assert_allclose(got, jax.vmap(jax.vmap(smooth))(batches), atol=1e-14)


def test_a_loop_stays_a_loop():
    def text(length):
        f = fuse(lambda x: jax.lax.scan(lambda c, v: (jnp.sin(c + v), c), 0.0, x)[1])
        inner = jax.make_jaxpr(f)(np.ones(length)).eqns[0].params["jaxpr"]
        return inner.eqns[0].params["program"].kernel(is_batch=False).module

    assert len(text(2000)) < 1.1 * len(text(200))


def test_an_unknown_primitive_costs_only_its_own_function():
    @fuse
    def spectrum(x):
        return jnp.abs(jnp.fft.fft(kernel(x)))

    x = np.array([0.1, 0.2, 0.3])
    outer, inner = explain(spectrum, x)
    assert (outer.name, outer.native) == ("spectrum", False) and "complex" in outer.reason
    assert (inner.name, inner.native) == ("smooth", True)
    assert_allclose(spectrum(x), np.abs(np.fft.fft(smooth(x))))


def test_large_arrays_are_left_to_xla():
    (report,) = explain(fuse(lambda x: jnp.outer(x, x)), np.ones(300))
    assert not report.native and "(300, 300)" in report.reason


def test_xla_can_be_forced():
    x = np.array([0.1, 0.2, 0.3])
    is_native = lambda: "soromox_" in jax.jit(kernel).lower(x).as_text()
    with use_xla():
        assert not is_native() and "use_xla" in explain(kernel, x)[0].reason
        assert_allclose(kernel(x), smooth(x))
    assert is_native()


def test_arrays_that_a_function_closes_over_are_not_compiled_in():
    def target(scale):
        text = jax.jit(fuse(lambda x: scale * x)).lower(np.ones(3)).as_text()
        return re.findall(r"soromox_\w+", text)

    assert target(jnp.array([1.0, 2.0, 3.0])) == target(jnp.array([4.0, 5.0, 6.0])) != []


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SOROMOX_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_the_cache_keeps_what_was_built(folder):
    assert _cache.cached("key", lambda: b"code") == b"code"
    assert _cache.cached("key", pytest.fail) == b"code"


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-1], lambda b: b[:-1] + b"?"])
def test_a_damaged_entry_is_built_again(folder, damage):
    _cache.cached("key", lambda: b"code")
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert _cache.cached("key", lambda: b"anew") == b"anew"
    assert _cache.cached("key", pytest.fail) == b"anew"


def test_an_unwritable_cache_does_no_harm(folder):
    folder.write_text("a file stands in the folder's place")
    assert _cache.cached("key", lambda: b"code") == b"code"


def test_the_cache_keeps_to_its_size(folder, monkeypatch):
    monkeypatch.setattr(_cache, "LIMIT", 5000)
    for k in range(20):
        _cache.cached(f"key{k}", lambda: bytes(1000))
    assert 0 < sum(path.stat().st_size for path in folder.iterdir()) <= 5000


WRITER = """
import runpy, sys
cache = runpy.run_path(sys.argv[1])
for k in range(10**6):
    data = bytes([k % 7]) * 300_000
    assert cache["cached"](f"key{k % 700}", lambda: data) == data
    print(k, flush=True)
"""


@pytest.mark.subprocess
def test_processes_share_a_cache_and_may_be_killed(folder):
    command = [sys.executable, "-c", WRITER, _cache.__file__]
    writers = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
    for writer in writers:
        with writer:
            assert all(writer.stdout.readline() for _ in range(40))
            writer.kill()
    for k in range(60):
        data = bytes([k % 7]) * 300_000
        assert _cache.cached(f"key{k}", lambda data=data: data) == data


def test_unused_kernels_are_unloaded_and_come_back_when_called(monkeypatch):
    monkeypatch.setattr(_residence, "MOST_LOADED", 4)
    x, scaled = np.arange(600.0).reshape(200, 3), {}
    before = len(_llvm._libraries)
    for k in range(1001, 1021):
        scaled[k] = jax.jit(jax.vmap(fuse(lambda x, k=k: k * x)))
        np.testing.assert_array_equal(scaled[k](x), k * x)
    assert len(_llvm._libraries) < before + 10
    for k, f in scaled.items():
        np.testing.assert_array_equal(f(x), k * x)
