"""What a workload is, and the table that holds them all."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .robots import ROBOTS

OURS, PEERS, BOTH = ("ours",), ("peers",), ("ours", "peers")


def relative_deviation(result, expected) -> float:
    return float(np.max(np.abs(np.subtract(result, expected))) / np.max(np.abs(expected)))


@dataclass(frozen=True)
class Workload:
    """
    Attributes:
        title: Its label in the table of ratios; without a label the report treats it separately.
        cost: Its label in the table of costs against ourselves. Its measurement then holds the
            "reference" time with which its "seconds" are compared.
        baseline: The workload whose peer measurement stands in where this one has none.
        alone: Whether it needs a process of its own, with an empty cache.
        deviation, bound: The sides agree if `deviation(peer's result, ours) <= bound`. Upstream's
            Gauss rule is good to 1e-7, and solving with the inertia matrix amplifies that.
    """

    run: Callable[..., dict]
    title: str | None = None
    cost: str | None = None
    robots: tuple[str, ...] = tuple(ROBOTS)
    sides: tuple[str, ...] = BOTH
    baseline: str | None = None
    alone: bool = False
    deviation: Callable = relative_deviation
    bound: float = 1e-5


WORKLOADS: dict[str, Workload] = {}


def workload(*args, **options) -> Callable:
    """Register a function under its name. A process runs workloads in the order of registration."""

    def register(run):
        WORKLOADS[run.__name__] = Workload(run, *args, **options)
        return run

    return register
