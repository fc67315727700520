"""`python -m soromox.native` describes the installation, and says which path computations take."""

import platform
import sys
import warnings
from collections.abc import Iterator
from importlib import metadata

import numpy as np

from soromox.native import _backend, fuse
from soromox.native.cache import _cache
from soromox.native.cpu import _machine

__all__: list[str] = []

_PACKAGES = ("faster-soromox", "jax", "jaxlib", "llvmlite", "equinox", "diffrax", "numpy")


def _facts() -> Iterator[tuple[str, str]]:
    yield "Python", f"{platform.python_version()} on {platform.platform()}"
    for package in _PACKAGES:
        yield package, _version(package)
    reason = _backend.why_not_native() or _failure_of_a_kernel()
    processor = platform.machine()
    if reason is None:
        from soromox.native.llvm._llvm import host

        processor += f", {host().name}, vectors of {8 * host().vector_bytes} bits"
    yield "CPU", f"{processor}, {_machine.usable_cores()} usable cores"
    yield "Memory", f"{_machine.usable_memory() / 1e9:.3g} GB usable"
    yield "Device", str(_backend.default_device())
    yield "Path", f"XLA, because {reason}" if reason else "native kernels; the self-test passed"
    sizes = [entry.stat().st_size for entry in _cache.entries()]
    use = f"{len(sizes)} entries, {sum(sizes) / 2**20:.1f} of {_cache.LIMIT // 2**20} MB"
    yield "Cache", f"{_cache.folder()} ({use})"


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def _failure_of_a_kernel() -> str | None:
    fuse(lambda x: x @ x)(np.eye(2))
    return min(_backend.fallbacks, default=None)


if __name__ == "__main__":
    warnings.simplefilter("ignore", RuntimeWarning)  # The line on the path gives the same reason.
    try:
        print("\n".join(f"{name:16}{value}" for name, value in _facts()))
    except ValueError as error:
        sys.exit(str(error))
