"""Warnings that point to the user's own line, however deep in this package they arise."""

import inspect
import warnings

__all__ = ["warn_user"]

_LIBRARIES = ("soromox.", "equinox.")  # Equinox stands between a user and our constructors.


def warn_user(message: str) -> None:
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_back and frame.f_globals.get("__name__", "").startswith(_LIBRARIES):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, UserWarning, stacklevel=level)
