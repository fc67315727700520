"""Where the benchmarks run, and the interpreter that has the peers."""

import os
import subprocess
import sys
import venv
from importlib.metadata import version
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
OUTPUT = ROOT / "output" / "benchmarks"
PEER_PACKAGES = ["soromox==0.5.0", "mujoco==4.*", "pyelastica==1.0.*", "pin", "example-robot-data"]
# The suite builds its ropes with an element that MuJoCo 4.2 no longer has.
SUITE_PACKAGES = ["cosseratbench==0.3.0", "mujoco==3.*", "pyelastica==1.0.*"]


def peer_environment() -> dict[str, str]:
    """A `PYTHONPATH` to our sources would put them in the place of upstream, so it is dropped."""
    return {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def peer_python() -> Path:
    """The peers have their own environment, since upstream has our import name."""
    same_jax = f"jax=={version('jax')}"
    return _python_with(ROOT / ".venv-peers", [*PEER_PACKAGES, same_jax])


def suite_python() -> Path:
    return _python_with(ROOT / ".venv-suite", SUITE_PACKAGES)


def _python_with(folder: Path, packages: list[str]) -> Path:
    python = folder / "bin" / "python"
    # An environment of another Python may not be able to install our version of JAX.
    if not (folder / "lib" / "python{}.{}".format(*sys.version_info)).is_dir():
        venv.create(folder, clear=True, with_pip=True, symlinks=True)
    command = [python, "-m", "pip", "install", "-q", *packages]
    subprocess.run(command, env=peer_environment(), check=True, stdout=sys.stderr)
    return python
