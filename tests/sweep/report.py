"""Print the table of docs/validation.md, and fail if any result is silently wrong."""

import argparse
import multiprocessing
import re
import sys

import jax
import numpy as np

from . import trial
from .scenes import SCENES

jax.config.update("jax_enable_x64", True)


def run_scene(job):
    results = []
    for seed in job[1]:
        results.append(result := trial.run(job[0], seed))
        if result.is_silently_wrong or result.failed_aloud:
            print(result, file=sys.stderr)
    seconds = sum(result.seconds for result in results)
    print(table_row(job[0], results), f"{seconds:.0f} s", file=sys.stderr)
    return results


def table_row(name, results):
    counts = [(r.is_unsettled, r.failed_aloud, r.is_silently_wrong) for r in results]
    cells = [name, len(results), *np.sum(counts, axis=0)]
    for column in zip(*(r.errors for r in results if not r.failed_aloud), strict=True):
        errors = [100 * error for error in column if error is not None]
        cells.append(f"{np.median(errors):.1g} / {max(errors):.2g}" if errors else "")
    return f"| {' | '.join(map(str, cells))} |"


def main():
    parser = argparse.ArgumentParser(prog="python -m sweep.report", description=__doc__)
    parser.add_argument("--draws", type=int, default=32, help="of each scene")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("-k", default="", metavar="REGEX", help="the scenes to draw from")
    arguments = parser.parse_args()
    names = [name for name in SCENES if re.search(arguments.k, name)]
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.draws)
    jobs = [(name, seeds) for name in names]
    # A process for each scene frees its compiled code afterwards.
    with multiprocessing.get_context("spawn").Pool(arguments.workers, maxtasksperchild=1) as pool:
        by_scene = pool.map(run_scene, jobs, chunksize=1)
    everything = [result for results in by_scene for result in results]
    errors = "Trajectory | In single | Law | Forward | Reverse"
    print(f"| Scene | Draws | Unsettled | Failed aloud | Wrong | {errors} |")
    print("|---" + "|--:" * 9 + "|")
    for results in by_scene:
        print(table_row(f"`{results[0].scene}`", results))
    print(table_row("All", everything))
    return any(result.is_silently_wrong for result in everything)


if __name__ == "__main__":
    sys.exit(main())
