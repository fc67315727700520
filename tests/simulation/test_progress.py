"""A rollout that proves long shows how far it has come, without being asked."""

import re
import threading
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from soromox.native._backend import runs_cpu_kernels
from soromox.simulation import _progress
from soromox.systems import DynamicalSystem, SystemState

pytestmark = pytest.mark.skipif(not runs_cpu_kernels(), reason="Only kernels post their time.")


class Spring(DynamicalSystem):
    def forward_dynamics(self, t, y, actuation_args=None):
        return jnp.array([y[1], -y[0]])


SPRING, START = Spring(num_dofs=1, num_actuators=0), SystemState(2.0, np.array([1.0, 0.0]))


def swing(start=START, **options):
    """It takes 250,000 steps from the time 2 to the time 3, with no saved row in between."""
    return SPRING.rollout_to(start, t1=3.0, save_dt=1.0, solver_dt=4e-6, **options).y


def sampled_swing():
    idle = lambda state: (jnp.zeros(0), None)
    times = dict(duration=1.0, control_dt=0.25, save_dt=0.25, solver_dt=4e-6)
    return SPRING.rollout_discrete_closed_loop_to(START, idle, **times).y


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(_progress, "_PATIENCE", 0.0)
    monkeypatch.setattr(_progress, "_INTERVAL", 0.001)
    monkeypatch.setattr(_progress, "_watcher", _progress._Watcher())


LONG = [
    pytest.param(swing, id="continuous"),
    pytest.param(lambda: swing(throw=False), id="without a check"),
    pytest.param(sampled_swing, id="sampled", marks=pytest.mark.thorough),
]


@pytest.mark.parametrize("rollout", LONG)
def test_a_long_rollout_shows_the_times_between_its_rows(rollout, impatient, capsys):
    rollout()
    shown = capsys.readouterr().err
    times = [float(t) for t in re.findall(r"t = (\S+) s", shown)]
    assert times == sorted(times) and times[0] >= 2 and times[-1] == 3
    assert any(t % 0.25 for t in times) and "100%" in shown


def test_it_can_be_silenced_and_gives_the_same_result(impatient, capsys):
    silent = swing(progress=False)
    assert capsys.readouterr().err == ""
    assert_array_equal(swing(), silent)


def test_a_rollout_that_fails_leaves_its_bar_where_it_stopped(impatient, capsys):
    with pytest.raises(RuntimeError, match=r"ran out of steps at t = 2\.5 s"):
        swing(max_steps=125_000)
    assert capsys.readouterr().err.rstrip().endswith("t = 2.5 s")


def test_compiling_does_not_count_as_running(impatient, capsys):
    swing(progress=False)  # It leaves its last time in the gauge.
    with _progress.shown_if_long(2.0, 3.0):
        time.sleep(0.05)
    assert capsys.readouterr().err == ""


def test_a_short_rollout_shows_nothing_and_leaves_no_thread(impatient, monkeypatch, capsys):
    monkeypatch.setattr(_progress, "_PATIENCE", 3600.0)
    before = set(threading.enumerate())
    swing()
    for thread in set(threading.enumerate()) - before:
        thread.join(5)
        assert not thread.is_alive()
    assert capsys.readouterr().err == ""


@pytest.mark.thorough
def test_a_compiled_call_and_a_batch_show_nothing(impatient, capsys):
    from_state = lambda y: swing(SystemState(2.0, y))
    jax.block_until_ready(jax.jit(from_state)(START.y))
    jax.block_until_ready(jax.vmap(from_state)(np.eye(2)))
    assert capsys.readouterr().err == ""
