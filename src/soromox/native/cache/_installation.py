"""Everything besides a call's arguments that decides what tracing and compiling it give."""

import functools
import hashlib
import importlib.util
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from types import FunctionType, ModuleType, NoneType
from typing import Any

import equinox as eqx
import jax
import jaxlib
import numpy as np

from soromox._base import import_time
from soromox.native._backend import default_device
from soromox.native.cache._fingerprint import Uncertain

__all__ = ["check_unedited", "describe_installation", "digest_of_files", "settings"]

_PACKAGES = ("jax", "jaxlib", "equinox", "diffrax", "optimistix", "lineax", "numpy", "scipy")
# Our modules hold functions of these too, but none that takes part in a trace.
_UNTRACED_PACKAGES = ("click", "gymnasium", "jaxtyping", "llvmlite", "matplotlib")
_VARIABLES = ("JAX_", "XLA_", "EQX_")
_NUMBERS, _DATA = (int, float), {str, tuple, list, dict, NoneType, ModuleType}
_ROOT = Path(__file__).parents[2]


def describe_installation() -> str:
    """Our source, the libraries' releases, the device and JAX's flags. Raises `Uncertain`."""
    releases = jax.__version__, jaxlib.__version__, eqx.__version__, np.__version__
    variables = sorted(item for item in os.environ.items() if item[0].startswith(_VARIABLES))
    flags = sorted(jax.config.values.items())
    device = default_device(), jax.device_count()
    python = sys.version, sys.flags.optimize
    return repr([digest_of_files(), releases, variables, flags, device, python, sorted(settings())])


def check_unedited() -> None:
    """Raise `Uncertain` if the files may no longer hold the code that this process is running."""
    for path in (*_our_files(), *_library_files()):
        status = os.stat(path)
        if max(status.st_mtime, status.st_ctime) > import_time.IMPORTED_AT:
            raise Uncertain(f"{path} has changed since soromox was imported")


@functools.cache
def digest_of_files() -> str:
    """A digest of our files' contents, and of when each library was installed.

    Raises `Uncertain`.
    """
    digest = hashlib.sha256()
    for path in _our_files():
        with open(path, "rb", buffering=0) as file:
            digest.update(os.path.basename(path).encode() + file.read())
    for path in _library_files():
        digest.update(f"{path} {os.stat(path).st_mtime_ns}".encode())
    check_unedited()
    return digest.hexdigest()


def _our_files() -> list[str]:
    """As strings, since making a `Path` takes longer than reading its file."""
    found = []
    for folder, subfolders, names in os.walk(_ROOT):
        subfolders[:] = [name for name in subfolders if name != "__pycache__"]
        found += [folder + os.sep + name for name in names if name.endswith((".py", ".ll"))]
    return sorted(found)


def _library_files() -> list[str]:
    specs = map(importlib.util.find_spec, _PACKAGES)
    return [spec.origin for spec in specs if spec and spec.origin]


def settings() -> Iterator[tuple[str, str, str]]:
    """The numbers in our modules and classes, which a program may have set to other values.

    Raises `Uncertain` if it has put a function of its own there.
    """
    checked: set[int] = set()  # Most functions and classes are imported by many modules.
    for module_name, module in list(sys.modules.items()):
        if module_name.partition(".")[0] != "soromox":
            continue
        # The compiler's numbers change no result, and a run that loads does not import it.
        is_physics = not module_name.startswith(("soromox.native", import_time.__name__))
        classes = [x for x in vars(module).values() if isinstance(x, type)]
        owners: list[Any] = [module, *(x for x in classes if x.__module__ == module_name)]
        for owner in owners:
            for name, value in vars(owner).items():
                if isinstance(value, _NUMBERS):
                    if is_physics:
                        yield owner.__name__, name, repr(value)
                elif type(value) not in _DATA and id(value) not in checked:
                    checked.add(id(value))
                    if _is_users_function(value):
                        raise Uncertain(f"`{owner.__name__}.{name}` has been replaced")


def _is_users_function(value: Any) -> bool:
    """Or a wrapper of one. Functions that libraries and `dataclasses` have written do not count."""
    if isinstance(value, property):
        return _is_users_function(value.fget)
    if isinstance(value, functools.partial):
        return _is_users_function(value.func)
    if isinstance(value, FunctionType):
        module = str(value.__globals__.get("__name__"))
        package = module.partition(".")[0]
        is_known = package in ("soromox", *_PACKAGES, *_UNTRACED_PACKAGES)
        if not (is_known or package in sys.stdlib_module_names or module.startswith("namedtuple_")):
            return True
    is_wrapper = callable(value) or isinstance(value, classmethod)
    wrapped = getattr(value, "__wrapped__", None) if is_wrapper else None
    return wrapped is not None and _is_users_function(wrapped)
