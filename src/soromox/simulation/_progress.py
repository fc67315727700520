"""Progress bars: the one that a user asks for, and the one that a long rollout gets by itself."""

import contextlib
import dataclasses
import math
import threading
import time
from collections.abc import Iterator
from typing import Any

import jax
from jaxtyping import Array, ArrayLike

from soromox.native.interface import gauge

__all__ = ["ProgressBar", "shown_if_long"]

_PATIENCE = 10.0  # [s] for which a rollout runs before it gets a bar
_INTERVAL = 0.5  # [s] between two readings of the time that it has reached


class ProgressBar:
    """Driven from inside a jitted loop of `total` rounds."""

    def __init__(self, total: int) -> None:
        self.total = total
        self.bar: Any = None

    def finish(self, index: Array) -> None:
        jax.debug.callback(self._show, index + 1)

    def _show(self, done: ArrayLike) -> None:
        from tqdm import tqdm

        if self.bar is None:
            self.bar = tqdm(
                total=self.total,
                desc="Simulating",
                bar_format="{l_bar}{bar}| {elapsed}<{remaining}",
            )
        self.bar.update(int(done) - self.bar.n)  # type: ignore[arg-type]
        if self.bar.n == self.total:
            self.bar.close()
            self.bar = None


@dataclasses.dataclass(eq=False)
class _Rollout:
    """One that is being watched. It runs from the simulated time `start` to `end`."""

    start: float
    end: float
    running_since: float | None = None  # on the wall clock; None while it compiles
    bar: Any = None

    def show(self, t: float) -> None:
        """Note that it has reached the time t, which is NaN before its first step."""
        if math.isnan(t):
            return
        if self.running_since is None:
            self.running_since = time.monotonic()
        if time.monotonic() - self.running_since < _PATIENCE:
            return
        t = min(max(t, self.start), self.end)
        if self.bar is None:
            from tqdm import tqdm

            self.bar = tqdm(
                total=self.end - self.start,
                initial=t - self.start,
                desc="Simulating",
                postfix=f"t = {t:.6g} s",
                bar_format="{l_bar}{bar}| {remaining} left{postfix}",
            )
        self.bar.n = t - self.start
        self.bar.set_postfix_str(f"t = {t:.6g} s")


class _Watcher:
    """A thread that reads the time which the solver's kernel posts at each step.

    Starting a thread takes as long as a short rollout, so one serves all rollouts that follow each
    other closely. It ends once it finds none.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.rollouts: list[_Rollout] = []
        self.thread: threading.Thread | None = None

    def add(self, rollout: _Rollout) -> None:
        gauge().value = math.nan
        with self.lock:
            self.rollouts.append(rollout)
            if self.thread is None or not self.thread.is_alive():  # None survives a fork.
                self.thread = threading.Thread(target=self._watch, daemon=True)
                self.thread.start()

    def remove(self, rollout: _Rollout) -> None:
        with self.lock:
            self.rollouts.remove(rollout)
            if rollout.bar is not None:
                self._show(rollout)
                rollout.bar.close()

    def _watch(self) -> None:
        while True:
            time.sleep(_INTERVAL)
            with self.lock:
                if not self.rollouts:
                    self.thread = None
                    return
                # The times of several rollouts that run at once cannot be told apart.
                if len(self.rollouts) == 1:
                    self._show(self.rollouts[0])

    def _show(self, rollout: _Rollout) -> None:
        with contextlib.suppress(OSError, ValueError):  # The terminal may have closed meanwhile.
            rollout.show(gauge().value)


_watcher = _Watcher()


@contextlib.contextmanager
def shown_if_long(start: float, end: float) -> Iterator[None]:
    """For a block that runs a rollout between these times as a kernel, and waits for its end."""
    _watcher.add(rollout := _Rollout(start, end))
    try:
        yield
    finally:
        _watcher.remove(rollout)
