"""How a time is taken: compilation apart, then the minimum over repeats."""

import time
from collections.abc import Callable

import jax

jax.config.update("jax_enable_x64", True)


def best_time(run: Callable, budget: float = 0.5) -> tuple[float, object]:
    """The least time [s] of `run()` and its result.

    It repeats for `budget` seconds and at least three times, but starts no repeat after four
    budgets, so a very slow case runs once.
    """
    times: list[float] = []
    while sum(times) < (budget if len(times) >= 3 else 4 * budget) or not times:
        start = time.perf_counter()
        result = jax.block_until_ready(run())
        times.append(time.perf_counter() - start)
    return min(times), result


def compiled(f: Callable, *args) -> tuple[Callable, float]:
    """`f` compiled for `args`, and the time [s] that tracing and compiling took."""
    start = time.perf_counter()
    executable = jax.jit(f).lower(*args).compile()
    return executable, time.perf_counter() - start


def measure(f: Callable, *args, evaluations: int = 1) -> dict:
    """Compile and time `f(*args)`, which does its piece of work `evaluations` times."""
    args = jax.device_put(args)
    executable, compile_seconds = compiled(f, *args)
    seconds, result = best_time(lambda: executable(*args))
    return {"seconds": seconds / evaluations, "compile": compile_seconds, "result": result}
