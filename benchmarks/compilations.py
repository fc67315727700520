"""How often a call from Python compiles anew, when only a number in it has changed."""

import contextlib
import time
from collections.abc import Callable, Iterator
from functools import partial
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np

from .robots import DURATION, Robot
from .rollouts import from_rest
from .timing import best_time

DURATIONS = 2.0, 0.75, 4.5, 10.0  # s
_XLA_COMPILES = "/jax/core/compile/backend_compile_duration"


@contextlib.contextmanager
def _counting() -> Iterator[list[str]]:
    """A list that gets an entry whenever XLA or our use of LLVM compiles something."""
    import llvmlite.binding as llvm

    found: list[str] = []
    parse_assembly = llvm.parse_assembly

    def listen(event, duration, **_):
        if event == _XLA_COMPILES:
            found.append("XLA")

    def parse(*args, **options):
        found.append("LLVM")
        return parse_assembly(*args, **options)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        with mock.patch.object(llvm, "parse_assembly", parse):
            yield found
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def _count(first: Callable, others: list[Callable]) -> dict:
    """The compilations of the `others`, and the slowest of them beside its own repetition."""
    with _counting() as found:
        np.asarray(first())
        if set(found) != {"XLA", "LLVM"}:
            raise RuntimeError("A compiler went unseen in the first call, so a count is useless.")
        found.clear()
        times = {}
        for call in others:
            start = time.perf_counter()
            np.asarray(call())
            times[call] = time.perf_counter() - start
    slowest = max(times, key=times.get)
    repeated, _ = best_time(slowest, budget=0.1)
    return {"compilations": len(found), "seconds": times[slowest], "reference": repeated}


def new_duration(robot: Robot) -> dict:
    rollout = partial(from_rest, robot, robot.u)
    return _count(partial(rollout, DURATION), [partial(rollout, t1) for t1 in DURATIONS])


def new_number(robot: Robot) -> dict:
    """The input's amplitude is in the lambda's closure, and its frequency in the lambda's body."""
    u = robot.u
    slow = lambda gain: lambda t: gain * u * jnp.sin(2.0 * t) ** 2
    quick = lambda gain: lambda t: gain * u * jnp.sin(3.5 * t) ** 2
    inputs = [slow(0.9), slow(0.7), slow(1.2), quick(0.9)]
    first, *others = (partial(from_rest, robot, function) for function in inputs)
    return _count(first, others)
