"""One measuring process: `python -m benchmarks.worker OUTPUT ROBOT WORKLOAD...`."""

import json
import platform
import sys
import time
import tomllib
import traceback
from importlib.metadata import version
from pathlib import Path

import numpy as np

from .interpreters import ROOT
from .robots import HELD_OUT, REFINEMENTS, ROBOTS, UPSTREAM
from .workloads import WORKLOADS


def versions() -> str:
    own = ("soromox", "mujoco", "pyelastica", "pin") if UPSTREAM else ("llvmlite",)
    packages = [f"{name} {version(name)}" for name in (*own, "jax", "diffrax")]
    if not UPSTREAM:  # Our sources may be on the path without being installed.
        project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
        packages.insert(0, f"{project['name']} {project['version']}")
    return ", ".join([*packages, f"Python {platform.python_version()}"])


def main(output: str, robot_name: str, *names: str) -> None:
    described = ROBOTS | HELD_OUT | REFINEMENTS
    robot = described.get(robot_name, robot_name)  # the others build their own
    if robot_name in described:
        _ = robot.model  # built here, since it cannot be under tracing
    measurements = {}
    for name in names:
        start = time.perf_counter()
        try:
            measurement = WORKLOADS[name].run(robot)
        except Exception as error:  # one failure should not cost the rest of a long run
            traceback.print_exc()
            measurement = {"failure": type(error).__name__}
        measurements[f"{name}/{robot_name}"] = measurement | {"versions": versions()}
        print(f"  {name}/{robot_name}: {time.perf_counter() - start:.1f} s", file=sys.stderr)
    Path(output).write_text(json.dumps(measurements, default=lambda x: np.asarray(x).tolist()))


if __name__ == "__main__":
    main(*sys.argv[1:])
