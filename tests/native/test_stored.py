"""A second run loads its executable without tracing, and never one that is stale."""

import functools
import importlib
import os
import pkgutil
import subprocess
import sys
import types

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import serialize_executable

import soromox
from soromox import presets
from soromox.control import PIDControllerState
from soromox.environment import Contact, Plane, PointLoad
from soromox.native._arguments import split
from soromox.native._fuse import call_fused
from soromox.native.cache import _cache, _installation, _stored
from soromox.native.cache._fingerprint import fingerprint
from soromox.native.functions._stand_ins import Search
from soromox.systems import PCS

X = np.float64(3.0)


@pytest.fixture
def run(monkeypatch, tmp_path):
    """`run(f)` calls `f(X)` as a new process would. It gives the result, and whether it loaded."""
    monkeypatch.setenv("SOROMOX_CACHE_DIR", str(tmp_path))
    loads, load = [], serialize_executable.deserialize_and_load
    spy = lambda *args: loads.append(args) or load(*args)
    monkeypatch.setattr(serialize_executable, "deserialize_and_load", spy)
    afresh = functools.cache(_installation.digest_of_files.__wrapped__)
    monkeypatch.setattr(_installation, "digest_of_files", afresh)

    def run(f, x=X):
        loads.clear()
        result = _stored.stored_jit(lambda f, x: call_fused(f, (x,), {}))(f, x)
        return result, any(loads)

    return run


def define(source, **names):
    """The function `f` of a new script."""
    exec(source, namespace := dict(__name__="script", jax=jax, jnp=jnp, np=np, **names))
    return namespace["f"]


def test_a_function_that_differs_only_in_its_numbers_is_loaded(run):
    amplifier = lambda k: define("f = lambda x: K[0] * x + 1", K=np.array([k, 0.0]))
    assert [run(amplifier(k)) for k in (2, 5)] == [(7, False), (16, True)]


def test_another_structure_misses(run):
    assert run(define("f = lambda x: g(x)", g=jnp.negative)) == (-3, False)
    assert run(define("f = lambda x: g(x)", g=jnp.square)) == (9, False)
    assert run(define("f = lambda x: x**3")) == (27, False)
    assert run(define("f = lambda x: x**4")) == (81, False)


CHANGES = {
    "flag": lambda patch: patch.setattr(jax.config, "_value_holders", with_another_flag()),
    "XLA flag": lambda patch: patch.setenv("XLA_FLAGS", "--xla_cpu_enable_fast_math=false"),
    "JAX": lambda patch: patch.setattr(jax, "__version__", "0.99"),
    "llvmlite": lambda patch: patch.setattr("llvmlite.__version__", "0.99"),
    "our constant": lambda patch: patch.setattr("soromox.simulation._rollouts._ROWS", 7),
}


def with_another_flag():
    return jax.config._value_holders | {"jax_new_flag": types.SimpleNamespace(value=True)}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_installation_misses(run, change, monkeypatch):
    assert [run(jnp.square), run(jnp.square)] == [(9, False), (9, True)]
    CHANGES[change](monkeypatch)
    assert [run(jnp.square), run(jnp.square)] == [(9, False), (9, True)]


def test_a_change_in_our_source_misses(run, monkeypatch, tmp_path):
    monkeypatch.setattr(_installation, "_ROOT", tmp_path)
    monkeypatch.setattr("soromox._base.import_time.IMPORTED_AT", np.inf)
    for text, is_known in [("x = 1", False), ("x = 2", False), ("x = 1", True)]:
        (tmp_path / "module.py").write_text(text)
        _installation.digest_of_files.cache_clear()
        assert run(jnp.square) == (9, is_known)


def test_nothing_is_loaded_once_a_method_of_ours_is_replaced(run, monkeypatch):
    run(jnp.square)
    monkeypatch.setattr(PCS, "elastic_force", lambda self, q: q, raising=False)
    assert [run(jnp.square), run(jnp.square)] == [(9, False), (9, False)]


def test_another_precision_or_shape_misses(run):
    run(jnp.square)
    with jax.enable_x64(False):
        result, loaded = run(jnp.square)
    assert result.dtype == np.float32 and not loaded
    with jax.numpy_rank_promotion("raise"):
        assert run(jnp.square) == (9, False)
    assert not run(jnp.square, np.ones(2))[1]


def test_files_that_were_edited_after_the_import_are_not_trusted(run, monkeypatch):
    monkeypatch.setattr("soromox._base.import_time.IMPORTED_AT", 0.0)
    assert [run(jnp.square), run(jnp.square)] == [(9, False), (9, False)]


class Doubler(eqx.Module):
    def __call__(self, x):
        return 2 * x


UNCERTAIN = {
    "class": Doubler,
    "callback": lambda: define("f = lambda x: jax.debug.callback(abs, x) or 2 * x"),
    "fallback": lambda: define("f = lambda x: 2 * x + 0 * jax.lax.bessel_i0e(x)"),
}


@pytest.mark.parametrize("doubt", UNCERTAIN)
def test_what_a_fingerprint_cannot_see_is_traced_every_time(run, doubt):
    assert [run(UNCERTAIN[doubt]()) for _ in range(2)] == [(6, False), (6, False)]


def test_a_damaged_entry_is_traced_again(run):
    run(jnp.square)
    for entry in _cache.entries():
        _cache.write(entry.stem, b"no pickle")
    assert [run(jnp.square), run(jnp.square)] == [(9, False), (9, True)]


def test_a_result_may_hold_our_modules(run):
    f = lambda x: PIDControllerState(x * np.ones(2))
    (first, _), (second, loaded) = run(f), run(f)
    assert loaded and eqx.tree_equal(first, second)


def test_robots_and_loads_have_fingerprints():
    def digest(robot, gain):
        loads = (
            PointLoad(0.1, force=lambda t: gain * jnp.ones(3)),
            Contact([Plane([0, 0, 0], [0, 0, 1])]),
        )
        return fingerprint(split(Search((robot, loads)).tree)[0])

    robots = [presets.tendon_arm(), presets.tentacle(), presets.planar_hsa(), presets.umarm()]
    assert len({digest(robot, gain) for robot in robots for gain in (1, 2)}) == 4
    assert digest(presets.tendon_arm(), 1) == digest(robots[0], 1)


SCRIPT = """
import sys
import numpy as np
from soromox import presets
from soromox.systems import SystemState

arm, PULL = presets.tendon_arm(1), np.array([8.0, 2.0, 0.0])
trajectory = arm.rollout_to(SystemState(0.0, np.zeros(12)), lambda t: PULL * t, t1=0.5)
slow = ["diffrax", "optimistix", "soromox.native.llvm._emit", "soromox.systems.hsa"]
print(np.asarray(trajectory.y)[-1].tolist(), [name for name in slow if name in sys.modules])
"""


@pytest.mark.thorough
@pytest.mark.subprocess
def test_a_second_run_of_a_script_needs_neither_the_compiler_nor_diffrax(tmp_path):
    def output():
        env = os.environ | {"SOROMOX_CACHE_DIR": str(tmp_path)}
        return subprocess.check_output([sys.executable, "-c", SCRIPT], env=env, input="", text=True)

    first, second = output(), output()
    assert first.endswith("['soromox.native.llvm._emit']\n")
    assert second == first.replace("'soromox.native.llvm._emit'", "")


def test_no_module_of_ours_switches_the_cache_off():
    for module in pkgutil.walk_packages(soromox.__path__, "soromox."):
        importlib.import_module(module.name)
    assert _installation.describe_installation()  # It raises if it suspects a replaced function.
