"""The one way to warn: at the user's own line, however deep in this package the cause is found."""

import inspect
import warnings
from types import FrameType

__all__ = ["warn_user"]

# Equinox stands between a user and our constructors, and JAX between a user and what it traces.
_LIBRARIES = ("soromox", "equinox", "jax", "contextlib")


def warn_user(message: str, category: type[Warning] = UserWarning) -> None:
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_back and _is_in_a_library(frame):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)  # noqa: TID251


def _is_in_a_library(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES
