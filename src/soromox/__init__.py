"""Soft-robot models in JAX, compiled to native kernels."""

import importlib
from typing import TYPE_CHECKING, Any

from soromox import _compat, _import_time  # noqa: F401 (importing it notes the time)

if TYPE_CHECKING:
    from soromox._files import load, load_surroundings, save

__all__ = ["load", "load_surroundings", "save"]

_MODULES = (
    "actuation",
    "analysis",
    "control",
    "coordinate_transformations",
    "environment",
    "envs",
    "estimation",
    "export",
    "geometry",
    "materials",
    "native",
    "planning",
    "presets",
    "rendering",
    "simulation",
    "systems",
)


def __getattr__(name: str) -> Any:
    """Import on first use, so that `import soromox` does not load JAX."""
    if name in __all__:
        return getattr(importlib.import_module("soromox._files"), name)
    if name in _MODULES:
        return importlib.import_module(f"soromox.{name}")
    raise AttributeError(f"module 'soromox' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


_compat.extend(__name__)
