"""From process start to a trajectory. The timed process is `python -m benchmarks.start_up`."""

import os
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from . import rollouts
from .robots import ROBOTS, UPSTREAM, Robot

BARE_JAX = "import jax; jax.jit(lambda x: x + 1)(1.0)"
REPEATS = 5


class Run(NamedTuple):
    to_trajectory: float  # s
    to_exit: float  # s
    y: np.ndarray


class StartUp(NamedTuple):
    first: Run
    later: list[Run]  # with the caches that the first has left
    bare: list[float]  # s, to the exit of a bare JAX program, in turns with the later runs


@cache
def measure(robot: Robot) -> StartUp:
    with tempfile.TemporaryDirectory() as folder:
        settings = {"SOROMOX_CACHE_DIR": str(Path(folder) / "cache")}
        if UPSTREAM:
            settings = {
                "JAX_ENABLE_COMPILATION_CACHE": "true",
                "JAX_COMPILATION_CACHE_DIR": str(Path(folder) / "cache"),
                "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
                "EQX_ON_ERROR": "nan",  # JAX keeps no program that can raise an error.
            }

        def seconds_of(*arguments: str) -> float:
            began = time.time()
            subprocess.run([sys.executable, *arguments], env=os.environ | settings, check=True)
            return time.time() - began

        def run() -> Run:
            output, began = Path(folder) / "run.npz", time.time()
            to_exit = seconds_of("-m", __name__, robot.name, str(output))
            with np.load(output) as saved:
                return Run(float(saved["finished"]) - began, to_exit, saved["y"])

        found = StartUp(run(), [], [])
        for _ in range(1 if UPSTREAM else REPEATS):
            found.later.append(run())
            found.bare.append(seconds_of("-c", BARE_JAX))
        return found


def main(name: str, output: str) -> None:
    """Upstream takes its quickest way to an accurate trajectory; we take the default arguments."""
    robot = ROBOTS[name]
    _ = robot.model  # built here, since it cannot be under tracing
    if UPSTREAM:
        _, y = rollouts.run_once(robot, rollouts.UPSTREAM_BEST[name][1], 1.0)
    else:
        y = rollouts.from_rest(robot, robot.u)
    np.savez(output, y=np.asarray(y), finished=time.time())


if __name__ == "__main__":
    main(*sys.argv[1:])
