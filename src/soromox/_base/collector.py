"""Pauses of Python's garbage collector, while many objects are made that stay alive.

The collector would search them again and again. That takes 7 % of the time of compiling, and
nearly a third of that of importing the robots.
"""

import contextlib
import gc
import threading
from collections.abc import Iterator

__all__ = ["importing", "paused"]

# Python 3.12 starts with a few hundred frozen objects. With more, the program has frozen its own.
_FROZEN_BY_PYTHON = 1000


class _Pause:
    """Keeps the collector off while any thread is inside."""

    def __init__(self) -> None:
        self.lock, self.open_stages, self.was_enabled = threading.Lock(), 0, False

    def __enter__(self) -> None:
        with self.lock:
            if self.open_stages == 0:
                self.was_enabled = gc.isenabled()
                gc.disable()
            self.open_stages += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.open_stages -= 1
            if self.open_stages == 0 and self.was_enabled:
                gc.enable()


paused = _Pause()


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """A pause for imports. Their objects stay for good, so they need no search after it either."""
    with paused:
        yield
        if gc.get_freeze_count() < _FROZEN_BY_PYTHON:
            # This moves all objects into the oldest generation, which is seldom searched.
            gc.freeze()
            gc.unfreeze()
