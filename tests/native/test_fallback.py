"""Whatever keeps a kernel from running gives one warning with its reason, and XLA's result."""

import functools
import os
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from soromox.native import _backend, explain, fuse
from soromox.native._custom import Derivatives, call_with_derivatives
from soromox.native.cpu import _call_frame, _runtime, _self_test
from soromox.native.cpu._interrupts import listen_for_interrupts
from soromox.native.graph import _interpreter

X = np.array([0.1, 0.2, 0.3])


@pytest.fixture(autouse=True)
def new_process(monkeypatch, tmp_path):
    """As if nothing had been tried, decided or said yet."""
    _runtime.start()
    monkeypatch.setenv("SOROMOX_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(_backend, "_warned_of", set())
    for name in ("_failure_to_start", "_requested_backend"):
        monkeypatch.setattr(_backend, name, functools.cache(getattr(_backend, name).__wrapped__))


def warnings_of(*calls):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for call in calls:
            call()
    return [str(warning.message) for warning in caught]


def new_function():
    """One that no earlier test has compiled, and its result at `X`."""
    factor = np.random.default_rng().uniform(1, 2)
    f = fuse(lambda x: jax.lax.fori_loop(0, 3, lambda _, y: factor * y, x))
    return f, factor**3 * X


def is_native(f):
    return "soromox_" in jax.jit(f).lower(X).as_text()


def break_runtime(patch):
    patch.setattr(_runtime, "start", _runtime.start.__wrapped__)
    patch.setattr(_runtime, "source", lambda: "this is no LLVM")


def edit_kernels(old, new):
    def apply(patch):
        assert _backend.why_not_native() is None
        original = _runtime.with_handler
        patch.setattr(
            "soromox.native.cpu._kernel.with_handler",
            lambda *args: original(*args).replace(old, new),
        )

    return apply


def break_registration(patch):
    patch.setattr(_runtime, "_targets", set())
    patch.setattr(_self_test, "_KERNEL", _self_test._KERNEL + "; another one")
    patch.delattr(jax.ffi, "register_ffi_target")


MOVED = ("XLA_FFI_Buffer", "data", 16)
WRONG = _self_test._KERNEL.replace("store float %result", "store float %divisor")
FAILURES = {
    "the runtime failed": break_runtime,
    "lies at byte 24": lambda patch: patch.setitem(_call_frame.OFFSETS, "UNUSED", MOVED),
    "gave wrong numbers": lambda patch: patch.setattr(_self_test, "_KERNEL", WRONG),
    "parsing error": edit_kernels("ret ptr", "return ptr"),
    "Failed to materialize": edit_kernels("@soromox_run", "@elsewhere"),
    "register_ffi_target": break_registration,
    "ffi_lowering": lambda patch: patch.delattr(jax.ffi, "ffi_lowering"),
    "unexpected keyword": lambda patch: patch.setitem(_interpreter._CONTROL, "scan", lambda *_: 0),
}


@pytest.mark.parametrize("reason", FAILURES)
def test_a_broken_stage_gives_one_warning_and_the_right_result(reason, monkeypatch):
    FAILURES[reason](monkeypatch)
    with pytest.warns(RuntimeWarning, match=f"(?s)through XLA.*{reason}") as caught:
        for f, expected in (new_function(), new_function()):
            listen_for_interrupts()
            assert_allclose(f(X), expected)
        assert not is_native(f)
    assert len(caught) == 1


def test_the_self_test_runs_once_for_an_installation(monkeypatch):
    _self_test.pass_once()
    monkeypatch.setattr(_self_test, "_KERNEL", WRONG)
    _self_test.pass_once()
    monkeypatch.setattr("jaxlib.version.__version__", "another")
    with pytest.raises(RuntimeError, match="wrong numbers"):
        _self_test.pass_once()


WITHOUT_LLVMLITE = """
import runpy, sys, warnings
sys.modules["llvmlite"] = None
warnings.simplefilter("always", RuntimeWarning)
from soromox.systems import DynamicalSystem, SystemState

class Decay(DynamicalSystem):
    def forward_dynamics(self, t, y, actuation_args=None):
        return -y

print(Decay(1, 0).rollout_to(SystemState(0.0, [1.0, 1.0]), t1=1.0).y[-1, 0])
runpy.run_module("soromox.native", run_name="__main__")
"""


def python(*arguments, **variables):
    command, env = [sys.executable, *arguments], os.environ | variables
    return subprocess.run(command, env=env, input="", capture_output=True, text=True, timeout=600)


@pytest.mark.thorough
@pytest.mark.subprocess
def test_a_rollout_needs_no_llvmlite():
    result = python("-c", WITHOUT_LLVMLITE)
    assert result.returncode == 0, result.stderr
    assert_allclose(float(result.stdout.split()[0]), np.exp(-1), rtol=1e-4)
    assert result.stderr.count("RuntimeWarning: ") == 1 and "importing llvmlite" in result.stderr
    assert "XLA, because importing llvmlite failed" in result.stdout


@pytest.mark.subprocess
def test_the_command_describes_the_installation(tmp_path):
    report = python("-m", "soromox.native").stdout
    assert "native kernels" in report and jax.__version__ in report
    assert "usable cores" in report and str(tmp_path) in report


def test_the_variable_forces_xla_on_all_threads(monkeypatch):
    monkeypatch.setenv("SOROMOX_BACKEND", "xla")
    f, expected = new_function()
    with ThreadPoolExecutor(1) as thread:
        assert not thread.submit(is_native, f).result()
    assert warnings_of(lambda: assert_allclose(f(X), expected)) == []
    assert "SOROMOX_BACKEND" in explain(f, X)[0].reason


def test_a_bad_backend_is_refused(monkeypatch):
    monkeypatch.setenv("SOROMOX_BACKEND", "XLA2")
    with pytest.raises(ValueError, match="`SOROMOX_BACKEND` must be one of .*xla.*'XLA2'"):
        new_function()[0](X)


def lower_for_a_tpu():
    """JAX lowers for any platform without having such a device."""
    lowered = jax.jit(new_function()[0]).trace(X).lower(lowering_platforms=("tpu",))
    assert "soromox_" not in lowered.as_text()


def test_on_another_device_the_user_is_told_once_how_to_get_kernels():
    (message,) = warnings_of(lower_for_a_tpu, lower_for_a_tpu)
    assert "`tpu`" in message and "JAX_PLATFORMS=cpu" in message
    with jax.default_device("cpu"):
        f, _ = new_function()
        assert is_native(f) and explain(f, X)[0].native


def test_a_user_who_has_chosen_xla_is_not_told(monkeypatch):
    monkeypatch.setenv("SOROMOX_BACKEND", "xla")
    assert warnings_of(lower_for_a_tpu) == []


def test_a_side_effect_in_a_rollout_is_named():
    def rollout(x):
        jax.debug.callback(lambda x: None, x)
        return x, ()

    run = lambda: call_with_derivatives(rollout, Derivatives(*[None] * 4), (jnp.asarray(X),))
    (message,) = warnings_of(run, run)
    assert "A rollout runs through XLA" in message and "side effect" in message
