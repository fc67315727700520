"""Processor time, summed over all threads. Other work on the machine changes it little."""

import time
from collections.abc import Callable

REPEATS = 15
_MANY = 5
PATIENCE = 0.6  # No repeat starts once the runs have taken this long together [s].


def timed(run: Callable) -> tuple[float, object]:
    """The time [s] of one `run()`, and its result."""
    start = time.process_time()
    result = run()
    return time.process_time() - start, result


def least(measure: Callable[[], tuple[float, object]]) -> tuple[float, object]:
    """The least time [s] among repeats of a measurement, and its result.

    Linux may count the work of a thread that is still running some milliseconds late. A short run
    then seems far too quick, so among many repeats the very least is dropped.
    """
    times: list[float] = []
    while len(times) < REPEATS and sum(times) < PATIENCE:
        seconds, result = measure()
        times.append(seconds)
    return sorted(times)[1 if len(times) >= _MANY else 0], result


def least_time(run: Callable) -> tuple[float, object]:
    return least(lambda: timed(run))
