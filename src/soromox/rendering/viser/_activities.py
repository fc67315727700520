"""Work that keeps a Viser scene moving in the background, and its simplest kind: a stream."""

import abc
import atexit
import threading
import time
from collections.abc import Callable

from jaxtyping import ArrayLike

from soromox._base.warning import warn_user

__all__ = ["Activity", "LiveStream"]


class Activity(abc.ABC):
    """Calls `_tick(elapsed)` in the background, every `dt` seconds, until it is stopped."""

    def __init__(self, dt: float) -> None:
        self._dt, self._stopped = dt, threading.Event()
        self._error: Exception | None = None
        self._thread = threading.Thread(target=self._run, daemon=True)

    @property
    def is_running(self) -> bool:
        return not self._stopped.is_set()

    def stop(self) -> None:
        """Leave the scene as it is. If the background work has failed, raise its error."""
        self._stopped.set()
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join()
        error, self._error = self._error, None
        if error is not None:
            raise error

    @abc.abstractmethod
    def _tick(self, elapsed: float) -> None:
        """`elapsed` is the time since the last call [s]."""

    def _finish(self) -> None:  # noqa: B027
        """Take away what is of no use once it has stopped."""

    def _run(self) -> None:
        last = time.monotonic()
        atexit.register(self.stop)  # Python would abort if it ended this thread inside JAX.
        try:
            while not self._stopped.wait(last + self._dt - time.monotonic()):
                before, last = last, time.monotonic()
                self._tick(last - before)
        except Exception as error:
            self._error = error
            self._stopped.set()
            warn_user(f"The viewer has stopped moving: {error!r}", RuntimeWarning)
        finally:
            atexit.unregister(self.stop)
            self._finish()


class LiveStream(Activity):
    """Shows the states that it is given, or that it polls."""

    def __init__(self, draw: Callable, callback: Callable | None, dt: float) -> None:
        super().__init__(dt)
        self._draw, self._callback, self._start = draw, callback, time.monotonic()

    def push_state(self, q: ArrayLike) -> None:
        """Show `q`: (n,), or (N, n) for several robots."""
        if not self.is_running:
            raise RuntimeError("This live mode has stopped; call `start_live_mode` again.")
        self._draw(time.monotonic() - self._start, q)

    def _tick(self, elapsed: float) -> None:
        if self._callback is not None:
            t = time.monotonic() - self._start
            self._draw(t, self._callback(t))
