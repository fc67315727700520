"""Measure both sides, one process at a time, and print the tables of docs/performance.md."""

import argparse
import itertools
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from . import report
from .interpreters import OUTPUT, PEER_PACKAGES, ROOT, peer_environment, peer_python
from .rows import ROWS
from .targets import listing
from .workloads import WORKLOADS

PLOT = ROOT / "docs" / "images" / "error-against-time.png"
# Upstream needs eight minutes for these cases, so the peers run them only on request.
SLOW_FOR_PEERS = re.compile(r".*/pcs20|(rollout_gradient|gradient|batch_params)/pcs8")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "-k",
        metavar="REGEX",
        type=re.compile,
        default="",
        help=f"run the cases whose name WORKLOAD/ROBOT matches; workloads: {', '.join(WORKLOADS)}",
    )
    parser.add_argument(
        "--targets",
        action="store_true",
        help="measure and print only the table of targets; -k then chooses among its rows",
    )
    parser.add_argument(
        "--list", action="store_true", help="print the rows of that table, and the cases of each"
    )
    parser.add_argument(
        "--full",
        action="store_true",
        help="also run upstream's slowest cases, on 8 and 20 segments; -k implies this",
    )
    parser.add_argument(
        "--only",
        choices=["ours", "peers", "report"],
        help="measure one side, or neither, and take the rest from the stored results",
    )
    parser.add_argument(
        "--rounds",
        metavar="N",
        type=int,
        default=1,
        help="measure everything N times and keep each case's quickest, for a noisy machine",
    )
    parser.add_argument(
        "--peer-python",
        metavar="PATH",
        help=f"an interpreter that has {' '.join(PEER_PACKAGES)} (default: create one)",
    )
    parser.add_argument(
        "--results",
        metavar="FOLDER",
        type=Path,
        default=OUTPUT,
        help="where ours.json and peers.json are kept (default: %(default)s)",
    )
    parser.add_argument(
        "--search",
        action="store_true",
        help="search for upstream's best rollout settings and print them; takes about half an hour",
    )
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error(f"--rounds must be at least 1; got {arguments.rounds}.")
    return arguments


def by_robot(cases: set[tuple[str, str]]) -> dict[str, list[str]]:
    """The workloads of each robot among (workload, robot) cases, in the order of their file."""
    names: dict[str, list[str]] = {}
    for name, workload in WORKLOADS.items():
        for robot in workload.robots:
            if (name, robot) in cases:
                names.setdefault(robot, []).append(name)
    return names


def measure(side: str, python: str | Path, robot: str, names: list[str]) -> Iterator[dict]:
    """Run a robot's workloads and yield each process's measurements."""
    inherited = peer_environment() if side == "peers" else dict(os.environ)
    # Compiling bytecode, as `pip install` does, and reading libraries from disk are not start-up.
    warm_up = (
        "import benchmarks.worker, compileall, diffrax, soromox.actuation, soromox.systems\n"
        "for package in (benchmarks, soromox): compileall.compile_dir(package.__path__[0], quiet=1)"
    )
    subprocess.run([python, "-c", warm_up], cwd=ROOT, env=inherited, check=True)
    shared = [name for name in names if not WORKLOADS[name].alone]
    for group in filter(None, [shared, *([name] for name in names if name not in shared)]):
        with tempfile.TemporaryDirectory() as folder:
            output = Path(folder) / "measurements.json"
            environment = inherited | {
                "SOROMOX_CACHE_DIR": str(Path(folder) / "cache"),
                "JAX_ENABLE_COMPILATION_CACHE": "false",
                "JAX_PLATFORMS": "cpu",
            }
            command = [python, "-m", "benchmarks.worker", output, robot, *group]
            subprocess.run(command, cwd=ROOT, env=environment, check=True, stdout=sys.stderr)
            yield json.loads(output.read_text())


def take_turns(
    pythons: dict[str, str | Path], cases: dict[str, set[tuple[str, str]]], rounds: int
) -> Iterator[tuple[str, dict]]:
    """Measure each side's cases with its interpreter; yield the side and a process's measurements.

    The sides take turns robot by robot, so that a drift in the machine's speed meets both.
    """
    robots = by_robot(set().union(*cases.values()))
    for _, robot, side in itertools.product(range(rounds), robots, pythons):
        names = by_robot(cases[side]).get(robot, [])
        if own := [name for name in names if side in WORKLOADS[name].sides]:
            print(f"Measuring {robot}, {side}", file=sys.stderr)
            yield from ((side, found) for found in measure(side, pythons[side], robot, own))


def quickest(one: dict, other: dict) -> dict:
    """Of two measurements of a case. A failure is never hidden."""
    if "failure" in one or "failure" in other:
        return one if "failure" in one else other
    if "trials" in one:
        return one | {"trials": list(map(quickest, one["trials"], other["trials"]))}
    # These are measured apart from each other, so each has a least value of its own.
    apart = ["compile", *(["seconds", "reference"] if "reference" in one else [])]
    best = min(one, other, key=lambda m: (m.get("seconds", 0), -m.get("rate", 0)))
    return best | {key: min(one[key], other[key]) for key in apart if key in best}


def cases_by_side(chosen: set[tuple[str, str]], is_full: bool) -> dict[str, set[tuple[str, str]]]:
    chosen = chosen | {(WORKLOADS[name].baseline or name, robot) for name, robot in chosen}
    slow = {case for case in chosen if SLOW_FOR_PEERS.fullmatch("/".join(case))}
    return {"ours": chosen, "peers": chosen if is_full else chosen - slow}


def main() -> int:
    arguments = parse_arguments()
    cases = [(name, robot) for name, workload in WORKLOADS.items() for robot in workload.robots]
    chosen = {case for case in cases if arguments.k.search("/".join(case))}
    rows = {name: row for name, row in ROWS.items() if arguments.k.search(name)}
    if not rows and (arguments.targets or arguments.list or not chosen):
        sys.exit(f"-k {arguments.k.pattern} matches nothing; --list prints the names of the rows.")
    if arguments.list:
        print(listing(rows))
        return 0
    if arguments.search:
        python = arguments.peer_python or peer_python()
        for robot in by_robot({case for case in chosen if case[0] == "search"}):
            for found in measure("peers", python, robot, ["search"]):
                for measurement in found.values():
                    print(json.dumps(measurement.get("settings")))
        return 0

    is_full = arguments.full or bool(arguments.k.pattern)
    by_side = cases_by_side(set() if arguments.targets else chosen, is_full)
    for side, name, robot in (case.split("/") for row in rows.values() for case in row.cases):
        by_side[side].add((name, robot))
    arguments.results.mkdir(parents=True, exist_ok=True)
    stores = {side: arguments.results / f"{side}.json" for side in ("peers", "ours")}
    results = {side: json.loads(s.read_text()) if s.exists() else {} for side, s in stores.items()}
    pythons: dict[str, str | Path] = {}
    if arguments.only in (None, "peers") and by_side["peers"]:
        pythons["peers"] = arguments.peer_python or peer_python()
    if arguments.only in (None, "ours"):
        pythons["ours"] = sys.executable
    fresh: dict[str, dict] = {side: {} for side in pythons}  # stored results never compete
    for side, measurements in take_turns(pythons, by_side, arguments.rounds):
        for case, new in measurements.items():
            fresh[side][case] = quickest(fresh[side].get(case, new), new)
        results[side] |= fresh[side]
        stores[side].write_text(json.dumps(results[side]))

    ours, peers = (
        {k: v for k, v in results[side].items() if tuple(k.split("/")) in by_side[side]}
        for side in ("ours", "peers")
    )
    text, faults = report.write(rows, ours, peers, None if arguments.targets else PLOT)
    print(text)
    if arguments.only:
        print("\nSome of these figures are stored ones, not measured side by side in this run.")
    for fault in faults:
        print(fault, file=sys.stderr)
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
