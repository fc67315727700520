"""The exported C against the native kernel: `python -m benchmarks.export` prints the table.

Both take the same constant steps from rest. The kernel takes them all in one call, so that none of
its time is JAX's dispatch. The C is built by its own CMake file, and again with a bare `-O2`.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import numpy as np

from soromox import presets
from soromox.export import to_c

from .contact import tentacle

jax.config.update("jax_enable_x64", True)

STEPS, DT, REPEATS = 300, 0.01, 15
CASES = {
    "tendon_arm": lambda: (presets.tendon_arm(), [8, 2, 0], ()),
    "tendon_arm(8)": lambda: (presets.tendon_arm(8), [8, 2, 0], ()),
    "tentacle": lambda: (presets.tentacle(), [3, 1], ()),
    "isupport_arm": lambda: (presets.isupport_arm(), [5e4, 0, 0, 0, 5e4, 0], ()),
    "planar_hsa": lambda: (presets.planar_hsa(), [2, 1], ()),
    "umarm": lambda: (presets.umarm(), [6e4, 4e4, 1e4, 2e4] * 6, ()),
    "hand": lambda: (presets.hand(), [0, 2, 2, 2], ()),
    "contact": lambda: (tentacle.scene().robot, [10], tentacle.scene().contact),
}
PROGRAM = """
#include <stdio.h>
#include <time.h>
#include "arm_model.h"
int main(void) {
  const double u[] = {%s};
  double y[ARM_STATE_SIZE], unused[ARM_NUM_INPUTS], least = 1e300;
  for (int repeat = 0; repeat < %d; repeat++) {
    arm_rest_state(y, unused);
    clock_t start = clock();
    for (int k = 0; k < %d; k++) if (arm_step(k * ARM_DT, y, u, y)) return 1;
    double seconds = (double)(clock() - start) / CLOCKS_PER_SEC;
    if (seconds < least) least = seconds;
  }
  printf("%%g", least);
  for (int i = 0; i < ARM_NUM_DOFS; i++) printf(" %%.17g", y[i]);
}
"""


def kernel_time(robot, u, loads) -> tuple[float, np.ndarray]:
    """The least processor time of the steps, and the last q."""
    rollout = jax.jit(lambda model, state, us: model.rollout(state, us).y[-1])
    arguments = robot.discretize(DT, loads=loads), robot.rest_state(), np.tile(u, (STEPS, 1))
    times = []
    for _ in range(REPEATS + 1):
        start = time.process_time()
        y = np.asarray(rollout(*arguments))
        times.append(time.process_time() - start)
    return min(times), y[: robot.num_dofs]


def row(name: str, folder: Path) -> str:
    robot, u, loads = CASES[name]()
    to_c(robot, folder / "arm", dt=DT, loads=loads)
    (folder / "main.c").write_text(PROGRAM % (", ".join(map(str, u)), REPEATS, STEPS))
    run = lambda line: subprocess.run(line.split(), cwd=folder, check=True, capture_output=True)
    run("cmake -S arm -B build")
    run("cmake --build build")
    run("cc -Iarm main.c build/libarm_model.a -lm -o tuned")
    run("cc -std=c99 -O2 -Iarm main.c arm/arm_model.c -lm -o bare")
    native, q = kernel_time(robot, np.array(u, float), loads)
    tuned, bare = (np.array(run(f"./{x}").stdout.split(), float) for x in ("tuned", "bare"))
    deviation = max(np.abs(x[1:] - q).max() for x in (tuned, bare)) / np.abs(q).max()
    times = [f"{1e6 * x / STEPS:.0f} µs ({x / native:.1f})" for x in (tuned[0], bare[0])]
    return f"| `{name}` | {1e6 * native / STEPS:.0f} µs | {' | '.join(times)} | {deviation:.0e} |"


if __name__ == "__main__":
    print("| Robot | Kernel | C, by CMake | C, bare `-O2` | Deviation |\n|---|--:|--:|--:|--:|")
    for case in sys.argv[1:] or CASES:
        with tempfile.TemporaryDirectory() as scratch:
            print(row(case, Path(scratch)), flush=True)
