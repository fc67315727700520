"""Makes the names and modules that `_names` lists importable, each on first use."""

import importlib
import pkgutil
import sys
from collections.abc import Mapping
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from soromox._compat._names import ADDED_MODULES, ADDED_NAMES, INSTALLERS, QUATERNION_FUNCTIONS

__all__ = ["extend"]


def extend(package: str) -> None:
    """Give a package of ours what upstream's package of that name has."""
    _offer(sys.modules[package], ADDED_NAMES.get(package, {}))
    if package == "soromox":
        sys.meta_path.append(_AddedModules())
    if package in INSTALLERS:
        pkgutil.resolve_name(INSTALLERS[package])()


def _offer(module: ModuleType, names: Mapping[str, str]) -> None:
    """Add names to a module's `__all__`, and a `__getattr__` that imports them."""
    namespace = vars(module)
    own_lookup = namespace.get("__getattr__")
    refused = QUATERNION_FUNCTIONS.get(module.__name__, {})

    def lookup(name: str) -> Any:
        if name in names:
            return pkgutil.resolve_name(names[name])
        if (submodule := f"{module.__name__}.{name}") in ADDED_MODULES:
            return importlib.import_module(submodule)
        if name in refused:
            # `from ... import` would replace the message of an `AttributeError` with its own.
            raise ImportError(
                f"`{name}` is not offered, since SoRoMoX 0.2 puts the scalar of a quaternion first "
                f"and 0.5 puts it last. Use `soromox.geometry.rotations.{refused[name]}`, whose "
                "quaternions are [qw, qx, qy, qz]."
            )
        if own_lookup is not None:
            return own_lookup(name)
        raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")

    public = [name for name in names if not name.startswith("_")]
    namespace["__all__"] = [*namespace.get("__all__", ()), *public]
    namespace["__getattr__"] = lookup
    namespace["__dir__"] = lambda: sorted({*namespace, *namespace["__all__"], *names})


class _AddedModules:
    """The finder and the loader, in the sense of `importlib`, of the modules without files."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in ADDED_MODULES:
            return None
        is_package = any(other.startswith(f"{name}.") for other in ADDED_MODULES)
        return ModuleSpec(name, self, is_package=is_package)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Leave it to `importlib` to make an empty module."""

    def exec_module(self, module: ModuleType) -> None:
        _offer(module, ADDED_MODULES[module.__name__])
