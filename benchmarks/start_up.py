"""From process start to a result. The timed process is `python -m benchmarks.start_up`."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from . import rollouts
from .robots import ROBOTS, UPSTREAM, Robot

BARE_JAX = "import jax; jax.jit(lambda x: x + 1)(1.0)"
REPEATS = 3
MEMBERS = 16


def _rollout(robot: Robot):
    """Upstream takes its quickest way to an accurate trajectory; we take the default arguments."""
    if UPSTREAM:
        return rollouts.run_once(robot, rollouts.UPSTREAM_BEST[robot.name][1], 1.0)[1]
    return rollouts.from_rest(robot, robot.u)


def _gradient(robot: Robot):
    loss = lambda u: (rollouts.from_rest(robot, u)[-1] ** 2).sum()
    return jax.jit(jax.grad(loss))(robot.u)


def _batch(robot: Robot):
    inputs = np.outer(np.linspace(0.5, 1.0, MEMBERS), robot.u)
    return jax.jit(jax.vmap(lambda u: rollouts.from_rest(robot, u)))(inputs)


PROGRAMS: dict[str, Callable] = {"rollout": _rollout, "gradient": _gradient, "batch": _batch}


class Run(NamedTuple):
    to_result: float  # s
    to_exit: float  # s
    result: np.ndarray


@cache
def _folder(robot: Robot, program: str) -> tempfile.TemporaryDirectory:
    """It holds the caches of that program's runs, and is deleted when Python exits."""
    return tempfile.TemporaryDirectory()


def _seconds_of(*arguments: str, **settings: str) -> float:
    began = time.time()
    subprocess.run([sys.executable, *arguments], env=os.environ | settings, check=True)
    return time.time() - began


def _run(robot: Robot, program: str) -> Run:
    folder = Path(_folder(robot, program).name)
    settings = {"SOROMOX_CACHE_DIR": str(folder / "cache")}
    if UPSTREAM:
        settings = {
            "JAX_ENABLE_COMPILATION_CACHE": "true",
            "JAX_COMPILATION_CACHE_DIR": str(folder / "cache"),
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
            "EQX_ON_ERROR": "nan",  # JAX keeps no program that can raise an error.
        }
    output, began = folder / "run.npz", time.time()
    to_exit = _seconds_of("-m", __name__, robot.name, program, str(output), **settings)
    with np.load(output) as saved:
        return Run(float(saved["finished"]) - began, to_exit, saved["result"])


@cache
def first_run(robot: Robot, program: str) -> Run:
    """With empty caches."""
    return _run(robot, program)


def later_run(robot: Robot, program: str) -> Run:
    """With the caches that the first run has left."""
    first = first_run(robot, program)
    later = _run(robot, program)
    np.testing.assert_allclose(later.result, first.result, rtol=1e-9)
    return later


def against_bare_jax(robot: Robot, program: str) -> dict:
    """A later run takes turns with a bare JAX program. Both are timed to their exit."""
    pairs = [
        (later_run(robot, program).to_exit, _seconds_of("-c", BARE_JAX)) for _ in range(REPEATS)
    ]
    seconds, reference = np.min(pairs, axis=0)
    return {"seconds": seconds, "reference": reference}


def main(name: str, program: str, output: str) -> None:
    robot = ROBOTS[name]
    _ = robot.model  # built here, since it cannot be under tracing
    result = np.asarray(PROGRAMS[program](robot))
    np.savez(output, result=result, finished=time.time())


if __name__ == "__main__":
    main(*sys.argv[1:])
