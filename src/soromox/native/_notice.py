"""One line on a terminal, once per process, when compiling takes more than a few seconds.

A first call is traced, built into a kernel and compiled by LLVM. Each of those stages runs inside
`compiling`, and none of them runs on a later call.
"""

import contextlib
import sys
import threading
import time
from collections.abc import Iterator

from soromox._base import collector

__all__ = ["compiling"]

_MESSAGE = (
    "soromox is compiling, which can take a minute for a large robot. "
    "Later calls with the same shapes reuse the result.\n"
)


class _Notice:
    """Speaks after `delay` seconds of compiling. Stages less than `gap` seconds apart add up."""

    def __init__(self, delay: float = 4.0, gap: float = 2.0) -> None:
        self.delay, self.gap = delay, gap
        self.lock = threading.Lock()
        self.given = False
        self.open_stages = 0  # Stages nest, and several threads may compile at once.
        self.seconds_spent = 0.0
        self.began_at = self.ended_at = time.monotonic()
        self.timer: threading.Timer | None = None

    def begin(self) -> None:
        with self.lock:
            self.open_stages += 1
            if self.open_stages > 1:
                return
            self.began_at = time.monotonic()
            if self.began_at - self.ended_at > self.gap:
                self.seconds_spent = 0.0
            if not self.given and _stderr_is_a_terminal():
                # Another thread has to speak, because this one may spend the whole time in LLVM.
                self.timer = threading.Timer(self.delay - self.seconds_spent, self.speak)
                self.timer.daemon = True
                self.timer.start()

    def end(self) -> None:
        with self.lock:
            self.open_stages -= 1
            if self.open_stages > 0:
                return
            self.ended_at = time.monotonic()
            self.seconds_spent += self.ended_at - self.began_at
            if self.timer is not None:
                self.timer.cancel()

    def speak(self) -> None:
        with self.lock:
            if self.given:
                return
            self.given = True
        with contextlib.suppress(OSError, ValueError):  # The terminal may have closed meanwhile.
            sys.stderr.write(_MESSAGE)
            sys.stderr.flush()


_notice = _Notice()


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    """Mark a block, or as a decorator a function, as a stage of compilation."""
    _notice.begin()
    try:
        with collector.paused:
            yield
    finally:
        _notice.end()


def _stderr_is_a_terminal() -> bool:
    try:
        return sys.stderr.isatty()
    except (AttributeError, ValueError):  # The stream is missing or closed.
        return False
