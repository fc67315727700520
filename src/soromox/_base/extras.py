"""Optional dependencies."""

import importlib

__all__ = ["require"]


def require(extra: str, *modules: str) -> None:
    """Import the modules, or say how to get them."""
    for module in modules:
        try:
            importlib.import_module(module)
        except ImportError as error:
            raise ImportError(
                f"This needs `{module}`, which comes with the `{extra}` extra. In a clone of "
                f'faster-soromox, run: pip install ".[{extra}]"'
            ) from error
