"""Names of a package that are imported on first use, since every class adds to the start-up."""

import importlib
from collections.abc import Callable
from typing import Any

__all__ = ["on_first_use"]


def on_first_use(namespace: dict, *submodules: str) -> tuple[Callable, Callable]:
    """A `__getattr__` and a `__dir__` for the package with those globals.

    A name of its `__all__` that it has not imported comes from the first submodule that exports it.
    For a plain module, those are its siblings.
    """
    package = namespace["__package__"]

    def lookup(name: str) -> Any:
        if name in submodules:
            return importlib.import_module(f"{package}.{name}")
        if name in namespace["__all__"]:
            for module in map(lookup, submodules):
                if name in module.__all__:
                    namespace[name] = getattr(module, name)
                    return namespace[name]
        raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")

    return lookup, lambda: sorted({*namespace, *namespace["__all__"]})
