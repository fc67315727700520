"""Soft-robot models in JAX, compiled to native kernels."""

import importlib
from typing import TYPE_CHECKING, Any

from soromox._base import import_time  # noqa: F401 (importing it notes the time)

if TYPE_CHECKING:
    from soromox._base.version import __version__ as __version__
    from soromox._files import load, load_surroundings, save
    from soromox.simulation import SemiImplicitEuler

__all__ = ["SemiImplicitEuler", "load", "load_surroundings", "save"]

# The module that each name comes from.
_NAMES = {
    "SemiImplicitEuler": "simulation",
    "__version__": "_base.version",
    "load": "_files",
    "load_surroundings": "_files",
    "save": "_files",
}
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
    "utils",
)


def __getattr__(name: str) -> Any:
    """Import on first use, so that `import soromox` does not load JAX."""
    if name in _NAMES:
        return getattr(importlib.import_module(f"soromox.{_NAMES[name]}"), name)
    if name in _MODULES:
        return importlib.import_module(f"soromox.{name}")
    raise AttributeError(f"module 'soromox' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *_NAMES})
