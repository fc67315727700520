"""Whose code a function, a class or a jaxpr is."""

import functools
import os
import sys
from types import FunctionType, MethodType
from typing import Any

import equinox as eqx
import jax

__all__ = [
    "SOLVERS",
    "is_ours",
    "is_users_function",
    "is_users_jaxpr",
    "library_name",
    "package_of",
]

SOLVERS = ("diffrax", "lineax", "optimistix")  # Their objects are options, and hold no inputs.
_LIBRARIES = {"soromox", "jax", "jaxlib", "equinox", "numpy", "math", *SOLVERS}
_FOLDERS = tuple(
    os.path.dirname(str(package.__file__)) + os.sep
    for package in (jax, eqx, sys.modules["soromox"])
)


def package_of(thing: Any) -> str:
    """The name of the package that defines a function or a class."""
    return str(getattr(thing, "__module__", None)).partition(".")[0]


def is_ours(thing: Any) -> bool:
    return package_of(thing) == "soromox"


def library_name(thing: Any) -> str | None:
    """The name under which a function or a class of a library is imported, if `thing` is one."""
    if package_of(thing) not in _LIBRARIES or isinstance(thing, MethodType):
        return None
    # A user's wrapper can take both the name and the place of the function that it wraps.
    if isinstance(thing, FunctionType) and _home(thing) not in _LIBRARIES:
        return None
    path = getattr(thing, "__qualname__", getattr(thing, "__name__", None))
    found: Any = sys.modules.get(thing.__module__)
    for attribute in str(path).split("."):
        found = getattr(found, attribute, None)
    return f"{thing.__module__}:{path}" if found is thing else None


def is_users_function(thing: Any) -> bool:
    """Whether it is callable, and may give other results tomorrow than today."""
    if not callable(thing) or isinstance(thing, type):
        return False
    if isinstance(thing, FunctionType) and {package_of(thing), _home(thing)} <= {
        "soromox",
        *SOLVERS,
    }:
        return False
    if isinstance(thing, MethodType) and is_ours(type(thing.__self__)):
        return False
    if type(thing) is functools.partial and is_ours(thing.func):
        return any(map(is_users_function, [thing.func, *thing.args, *thing.keywords.values()]))
    return library_name(thing) is None


def is_users_jaxpr(jaxpr: Any) -> bool:
    """Whether the function that was traced to it is written outside JAX, Equinox and ourselves."""
    file = jaxpr.debug_info.func_filename
    return file is not None and not file.startswith(_FOLDERS)


def _home(function: FunctionType) -> str:
    return str(function.__globals__.get("__name__")).partition(".")[0]
