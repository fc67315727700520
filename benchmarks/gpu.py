"""Batches of the two-segment tendon arm on a GPU: our kernels, our XLA path, and upstream.

Each member is a rollout of 3 s in float64, under tensions of its own. Ours has default arguments,
and upstream has the fastest setting that the search on the CPU found for the same accuracy.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np

from .robots import DURATION, ROBOTS, UPSTREAM
from .rollouts import TIP_ERROR, UPSTREAM_BEST, from_rest, options_of, rms_distance
from .timing import best_time, compiled

ROOT = Path(__file__).resolve().parents[1]
ROBOT = ROBOTS["pcs2"]
# A side may run out of time, so the sizes that say most come first.
SIZES = [1000, 1, 100_000, 10_000, 100, 10]
OUR_SIDES = {"Our kernels": "native", "Our XLA path": "xla"}  # with their SOROMOX_BACKEND


def measure(size: int) -> dict:
    """One batch, on the side that this process is. The first member has the usual tensions."""
    options = options_of(ROBOT, *UPSTREAM_BEST[ROBOT.name][0]) if UPSTREAM else {}
    batch = jax.vmap(lambda u: from_rest(ROBOT, u, **options))
    inputs = jax.device_put(np.outer(np.linspace(1.0, 0.5, size), ROBOT.u))
    executable, _ = compiled(batch, inputs)
    seconds, states = best_time(lambda: executable(inputs))
    if not jax.numpy.isfinite(states[:, -1]).all():
        raise RuntimeError("A rollout has failed.")
    memory = executable.memory_analysis()
    kinds = ("argument", "output", "temp")
    return {
        "rate": size * DURATION / seconds,
        "bytes": sum(getattr(memory, f"{kind}_size_in_bytes") for kind in kinds),
        "tip_path": ROBOT.tip_path(states[0]).tolist(),
        "has_gpu_kernels": "soromox_cuda_" in executable.as_text(),
        "device": jax.devices()[0].device_kind,
    }


def work(output: Path, sizes: list[int]) -> None:
    """Write a line for each size as soon as it is measured, since this process may be stopped."""
    _ = ROBOT.model  # It cannot be built under tracing.
    for size in sizes:
        try:
            measurement = measure(size)
        except Exception as error:  # A batch that is too large should not cost the smaller ones.
            print(f"A batch of {size}: {error}", file=sys.stderr)
            measurement = {"failure": type(error).__name__}
        with output.open("a") as file:
            print(json.dumps([size, measurement]), file=file)


def run_side(python: str, environment: dict, sizes: list[int], seconds: float) -> dict[int, dict]:
    with tempfile.TemporaryDirectory() as folder:
        (output := Path(folder) / "measurements").touch()
        command = [python, "-m", "benchmarks.gpu", "--output", output, "--sizes", *map(str, sizes)]
        with contextlib.suppress(subprocess.TimeoutExpired):
            subprocess.run(command, cwd=ROOT, env=environment, timeout=seconds, check=True)
        return dict(map(json.loads, output.read_text().splitlines()))


def cells(measurement: dict | None) -> str:
    if measurement is None:
        return "out of time | "
    if "failure" in measurement:
        return f"{measurement['failure']} | "
    rate = measurement["rate"]
    return f"{rate:,.{0 if rate >= 100 else 2}f} | {measurement['bytes'] / 1e6:,.1f}"


def faults(results: dict[str, dict[int, dict]]) -> list[str]:
    """What makes the table misleading."""
    kernels = [found for found in results["Our kernels"].values() if "rate" in found]
    if not kernels:
        return ["Our kernels have measured nothing."]
    messages = []
    if not any(found["has_gpu_kernels"] for found in kernels):
        messages.append("No batch in the column of our kernels was computed by a GPU's kernel.")
    for side, by_size in results.items():
        for size, found in by_size.items():
            miss = rms_distance(found["tip_path"], kernels[0]["tip_path"]) if "rate" in found else 0
            if not miss <= 2 * TIP_ERROR:
                messages.append(f"{side}, batch of {size}: the tip is {miss:.2g} m from ours.")
    return messages


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=SIZES, help="of the batches")
    parser.add_argument("--seconds", type=float, default=110, help="that each side may take")
    parser.add_argument("--peer-python", help="an interpreter with upstream; else it is left out")
    parser.add_argument("--output", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if min(arguments.sizes) < 1:
        parser.error(f"--sizes must be at least 1; got {min(arguments.sizes)}.")
    if arguments.output:
        work(arguments.output, arguments.sizes)
        return 0

    sides = {
        side: (sys.executable, os.environ | {"SOROMOX_BACKEND": backend})
        for side, backend in OUR_SIDES.items()
    }
    if arguments.peer_python:
        without_ours = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        sides["Upstream"] = (os.path.abspath(arguments.peer_python), without_ours)
    results = {}
    for side, (python, environment) in sides.items():
        print(f"Measuring: {side}", file=sys.stderr)
        results[side] = run_side(python, environment, arguments.sizes, arguments.seconds)

    devices = {found.get("device") for by_size in results.values() for found in by_size.values()}
    print(f"Simulated seconds a second, on: {', '.join(sorted(devices - {None}))}.\n")
    print("| Batch |", " | ".join(f"{side} | Memory [MB]" for side in results), "|")
    print("|---" * (1 + 2 * len(results)) + "|")
    for size in sorted(arguments.sizes):
        print(f"| {size:,} |", " | ".join(cells(side.get(size)) for side in results.values()), "|")
    messages = faults(results)
    print(*messages, sep="\n", file=sys.stderr)
    return bool(messages)


if __name__ == "__main__":
    sys.exit(main())
