"""One measuring process: `python -m benchmarks.contact.worker OUTPUT CASE LIMIT MEMBERS`."""

import json
import os
import sys
import threading
import time
import traceback
from importlib.metadata import version
from pathlib import Path

import numpy as np

from .cases import CASES

STOPPED = 124  # the exit status at the time limit
PACKAGES = {
    "ours": ("faster-soromox", "jax"),
    "mujoco": ("mujoco",),
    "suite": ("cosseratbench", "mujoco", "pyelastica"),
}


def watch(limit: int) -> None:
    """End the process after `limit` seconds of processor time, even inside a kernel.

    `RLIMIT_CPU` would do that too, but on Linux it coarsens the processor clock to milliseconds.
    """
    while time.process_time() < limit:
        time.sleep(0.5)
    os._exit(STOPPED)


def main(output: Path, name: str, limit: int, members: int) -> None:
    threading.Thread(target=watch, args=(limit,), daemon=True).start()
    case = CASES[name]
    if case.side == "ours":
        import jax

        jax.config.update("jax_enable_x64", True)
    else:
        import mujoco

        # Long steps are expected to fail, and a failure shows in the result.
        mujoco.set_mju_user_warning(lambda message: None)
    packages = ", ".join(f"{package} {version(package)}" for package in PACKAGES[case.interpreter])

    def store(found: dict) -> None:
        text = json.dumps(found | {"versions": packages}, default=lambda x: np.asarray(x).tolist())
        output.with_suffix(".new").write_text(text)
        output.with_suffix(".new").replace(output)

    try:
        for found in case.run(members or case.members) if case.members else case.run():
            store(found)
    except Exception as error:  # A solver's failure is a result.
        traceback.print_exc()
        store({"failure": type(error).__name__})


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))
