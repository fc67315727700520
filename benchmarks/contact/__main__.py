"""Measure contact beside MuJoCo and PyElastica, and print each figure next to its target."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

from ..interpreters import OUTPUT, ROOT, peer_environment, peer_python, suite_python
from ..targets import listing
from . import report
from .cases import CASES, ENVIRONMENTS, MEMBERS
from .rows import ROWS
from .worker import STOPPED


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1; got {text}")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.contact", description=__doc__)
    add, pattern = parser.add_argument, dict(metavar="REGEX", type=re.compile)
    add("-k", **pattern, default="", help="only the rows whose name matches, such as hand/1mm")
    add("--list", action="store_true", help="print the rows and the cases that each needs")
    add(
        "--only",
        choices=["ours", "peers", "report"],
        help="measure one side anew, or neither (default: ours, and what the peers lack)",
    )
    add("--reuse", **pattern, help="keep the stored cases whose name matches, such as reference")
    add("--trials", action="store_true", help="also print every setting's time and error")
    add(
        "--limit",
        metavar="SECONDS",
        type=positive,
        default=600,
        help="stop a case after this much processor time, with compiling (default: %(default)s)",
    )
    add(
        "--members",
        metavar="N",
        type=positive,
        help=f"of our batches (default: {MEMBERS}, and {ENVIRONMENTS} in an environment)",
    )
    for side in "ours", "peers":
        stored = dict(metavar="FILE", type=Path, default=OUTPUT / f"contact-{side}.json")
        add(f"--{side}", **stored, help="where this side's results are kept (default: %(default)s)")
    add("--peer-python", metavar="PATH", help="an interpreter with MuJoCo 4 (default: create one)")
    add(
        "--suite-python",
        metavar="PATH",
        help="an interpreter with cosseratbench, MuJoCo 3 and PyElastica (default: create one)",
    )
    return parser.parse_args()


def measure(name: str, python: str | Path, limit: int, members: int | None) -> dict:
    """Run one case in a process of its own."""
    inherited = dict(os.environ) if CASES[name].side == "ours" else peer_environment()
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "result.json"
        environment = inherited | {
            "SOROMOX_CACHE_DIR": str(Path(folder) / "cache"),
            "JAX_ENABLE_COMPILATION_CACHE": "false",
            "JAX_PLATFORMS": "cpu",
            "OPENBLAS_NUM_THREADS": "1",  # Its idle threads spin, which counts as processor time.
        }
        worker = [python, "-m", "benchmarks.contact.worker"]
        command = [*worker, output, name, str(limit), str(members or 0)]
        code = subprocess.run(command, cwd=ROOT, env=environment, stdout=sys.stderr).returncode
        result = json.loads(output.read_text()) if output.exists() else {}
    if code == STOPPED:
        return result | {"stopped": limit}
    return result | {"failure": f"exit status {code}"} if code else result


def load(path: Path) -> dict[str, dict]:
    return json.loads(path.read_text()) if path.exists() else {}


def main() -> int:
    """A missed target is a result. The exit status is 1 only if a case has failed."""
    arguments = parse_arguments()
    rows = {name: row for name, row in ROWS.items() if arguments.k.search(name)}
    if not rows:
        sys.exit(f"-k {arguments.k.pattern} matches no row; --list prints their names.")
    if arguments.list:
        print(listing(rows))
        return 0

    @cache
    def python(interpreter: str) -> str | Path:
        if interpreter == "mujoco":
            return arguments.peer_python or peer_python()
        return sys.executable if interpreter == "ours" else arguments.suite_python or suite_python()

    stores = {"ours": arguments.ours, "peers": arguments.peers}
    needed = [name for name in CASES if any(name in row.cases for row in rows.values())]
    for name in needed:
        case, store = CASES[name], stores[CASES[name].side]
        is_kept = case.side == "peers" and not arguments.only
        is_kept |= bool(arguments.reuse and arguments.reuse.search(name))
        if arguments.only not in (None, case.side) or (is_kept and name in load(store)):
            continue
        start = time.perf_counter()
        result = measure(name, python(case.interpreter), arguments.limit, arguments.members)
        print(f"{name}: {time.perf_counter() - start:.0f} s", file=sys.stderr)
        store.parent.mkdir(parents=True, exist_ok=True)
        store.write_text(json.dumps(load(store) | {name: result}))

    results = load(stores["peers"]) | load(stores["ours"])
    print(report.write(rows, results, arguments.trials))
    return any("failure" in results.get(name, {}) for name in needed)


if __name__ == "__main__":
    sys.exit(main())
