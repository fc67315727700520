"""A slow compilation is announced once, and only on a terminal."""

import gc
import io
import sys
import threading
import time
from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import pytest

from soromox.native import _notice, _program, fuse
from soromox.native.cpu import _runtime

DELAY = 0.3


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def listen(monkeypatch):
    """Gives a function that starts a fresh notice, with a new stream as stderr."""

    def start(kind=Terminal, **timing):
        monkeypatch.setattr(_notice, "_notice", _notice._Notice(**dict(delay=DELAY) | timing))
        monkeypatch.setattr(sys, "stderr", kind())
        return sys.stderr

    return start


@pytest.fixture
def sleep(monkeypatch):
    """Gives the only function that moves the notice's clock, so that no machine is too slow."""
    now, alarms = 0.0, {}

    def timer(seconds, ring):
        start, cancel = lambda: alarms.update({ring: now + seconds}), lambda: alarms.pop(ring, None)
        return SimpleNamespace(start=start, cancel=cancel)

    def sleep(seconds):
        nonlocal now
        now += seconds
        for ring, due in alarms.items():
            if due <= now:
                ring()

    monkeypatch.setattr(_notice, "time", SimpleNamespace(monotonic=lambda: now))
    monkeypatch.setattr(_notice, "threading", SimpleNamespace(Timer=timer, Lock=threading.Lock))
    return sleep


def compile_for(seconds, sleep=time.sleep):
    with _notice.compiling():
        sleep(seconds)


@pytest.mark.parametrize("stage", ["tracing", "kernel", "llvm"])
def test_each_stage_is_announced_while_it_lasts(stage, listen, monkeypatch):
    stream, heard = listen(), []

    def slowed(function):
        def slow(*args):
            deadline = time.monotonic() + 120
            while not stream.getvalue() and time.monotonic() < deadline:
                time.sleep(0.01)
            heard.append(stream.getvalue())
            return function(*args)

        return slow

    if stage == "kernel":
        monkeypatch.setattr(_program.Program, "kernel", slowed(_program.Program.kernel))
    if stage == "llvm":
        monkeypatch.setattr(_runtime, "register", slowed(_runtime.register))
    double = lambda x: 2 * x
    assert fuse(slowed(double) if stage == "tracing" else double)(np.float64(2)) == 4
    assert "soromox is compiling" in heard[0]


def test_it_is_said_once(listen, sleep):
    stream = listen()
    compile_for(2 * DELAY, sleep)
    compile_for(2 * DELAY, sleep)
    assert stream.getvalue().count("compiling") == 1


def test_a_pipe_hears_nothing(listen, sleep):
    stream = listen(io.StringIO)
    compile_for(2 * DELAY, sleep)
    assert stream.getvalue() == ""


@pytest.mark.parametrize("gap, announced", [(10.0, True), (0.001, False)])
def test_short_stages_add_up_only_if_they_follow_each_other(gap, announced, listen, sleep):
    stream = listen(gap=gap)
    for _ in range(12):
        compile_for(DELAY / 6, sleep)
        sleep(0.01)
    assert bool(stream.getvalue()) == announced


def test_a_stage_that_fails_stops_the_clock(listen, sleep):
    stream = listen()
    with pytest.raises(ZeroDivisionError):
        fuse(lambda x: 1 / 0)(1.0)
    sleep(2 * DELAY)
    assert stream.getvalue() == ""


def test_a_warm_call_never_reaches_the_notice(monkeypatch):
    sine = fuse(jnp.sin)
    sine(1.0)
    monkeypatch.setattr(_notice, "_notice", None)
    assert sine(0.0) == 0


@pytest.mark.parametrize("is_enabled", [True, False])
def test_the_garbage_collector_is_left_as_it_was_found(is_enabled):
    (gc.enable if is_enabled else gc.disable)()
    try:
        with pytest.raises(KeyError), _notice.compiling():
            compile_for(0)
            assert not gc.isenabled()
            raise KeyError
        assert gc.isenabled() == is_enabled
    finally:
        gc.enable()
