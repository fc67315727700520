"""The memory and the cores that this process may use, within the limits of its container."""

import contextlib
import ctypes
import functools
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

__all__ = ["usable_cores", "usable_memory"]

# Linux limits containers and cluster jobs through control groups, which have two layouts.
_MEMBERSHIP, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


@functools.cache
def usable_memory() -> int:
    """In bytes."""
    limits = [*_settings("", "memory.max"), *_settings("memory", "memory.limit_in_bytes")]
    return min([_memory_of_the_process(), *(limit for (limit,) in limits)])


@functools.cache
def usable_cores() -> int:
    """A quota of processor time counts as that many cores, rounded up."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    quotas = [
        *_settings("", "cpu.max"),
        *_settings("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"),
    ]
    return min([cores, *(math.ceil(quota / period) for quota, period in quotas)])


def _settings(controller: str, *files: str) -> Iterator[list[int]]:
    """The numbers in those files, for each control group above this process that sets a limit."""
    memberships: list[str] = []
    with contextlib.suppress(OSError):
        memberships = _MEMBERSHIP.read_text(encoding="utf-8").splitlines()
    for membership in memberships:
        _, controllers, path = membership.split(":", 2)
        if controller not in controllers.split(","):
            continue
        own = PurePosixPath(path.lstrip("/"))
        for group in (own, *own.parents):
            with contextlib.suppress(OSError):
                texts = [(_GROUPS / controller / group / file).read_text("utf-8") for file in files]
                words = " ".join(texts).split()
                if all(word.isdigit() for word in words):  # No limit is written as "max" or -1.
                    yield [int(word) for word in words]


if sys.platform == "win32":

    def _memory_of_the_process() -> int:
        # A MEMORYSTATUSEX starts with its own size, and its second word is the physical memory.
        status = (ctypes.c_uint64 * 8)(64)
        ctypes.windll.kernel32.GlobalMemoryStatusEx(status)
        return status[1]

else:
    import resource

    def _memory_of_the_process() -> int:
        physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        limit = resource.getrlimit(resource.RLIMIT_AS)[0]
        return physical if limit == resource.RLIM_INFINITY else min(physical, limit)
