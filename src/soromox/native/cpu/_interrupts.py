"""Ctrl+C during a kernel.

Python acts on a signal only between its own instructions. So the runtime counts the signals before
it passes them on to Python, and a kernel leaves its while loops when that count has changed.
"""

import ctypes
import signal

from soromox.native._backend import runs_cpu_kernels

__all__ = ["listen_for_interrupts"]

_get_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
_set_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)(
    ("PyOS_setsig", ctypes.pythonapi)
)


def listen_for_interrupts() -> None:
    """Until Python's handler is set anew. A program with a handler of its own is left alone."""
    has_default_handler = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if not (runs_cpu_kernels() and has_default_handler):
        return
    from soromox.native.cpu._runtime import address_of

    ours, current = address_of("soromox_interrupt"), _get_handler(signal.SIGINT)
    following = ctypes.c_void_p.from_address(address_of("soromox_next_handler"))
    # The values 0 and 1 are no functions. A later handler may call ours, so it is not wrapped.
    if current not in (None, 1, ours) and following.value in (None, current):
        following.value = current
        _set_handler(signal.SIGINT, ours)
