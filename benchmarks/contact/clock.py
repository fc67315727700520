"""Processor time, summed over all threads. Other work on the machine changes it little."""

import time
from collections.abc import Callable

REPEATS = 15
PATIENCE = 0.6  # No repeat starts once the runs have taken this long together [s].


def timed(run: Callable) -> tuple[float, object]:
    """The time [s] of one `run()`, and its result."""
    start = time.process_time()
    result = run()
    return time.process_time() - start, result


def least(measure: Callable[[], tuple[float, object]]) -> tuple[float, object]:
    """The least time [s] among repeats of a measurement, and its result."""
    times: list[float] = []
    while len(times) < REPEATS and sum(times) < PATIENCE:
        seconds, result = measure()
        times.append(seconds)
    return min(times), result


def least_time(run: Callable) -> tuple[float, object]:
    return least(lambda: timed(run))
