"""Numbers as a person reads them. Nothing here compiles, or fails on a tracer or a batch."""

import difflib
import textwrap
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

__all__ = ["concrete", "counted", "fields_text", "nearest", "show", "table", "with_unit"]

# An array with more entries than this is summarised.
_MOST_IN_A_VECTOR, _MOST_IN_A_MATRIX = 36, 12
_LINE_WIDTH = 100


def nearest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the most similar of the known words, or else all of them."""
    by_case = {x.lower(): x for x in known}
    if close := difflib.get_close_matches(word[:100].lower(), by_case, 1, 0.5):
        return f"Did you mean {by_case[close[0]]!r}?"
    return f"There are: {', '.join(by_case.values())}."


def table(title: str, rows: Iterable[tuple[str, str]]) -> str:
    """A title, and below it each label with its text."""
    rows = list(rows)
    width = max((len(label) for label, _ in rows), default=0)
    lines, indent = [title], " " * (width + 4)
    for label, text in rows:
        lines += textwrap.wrap(f"  {label:{width}}  {text}", _LINE_WIDTH, subsequent_indent=indent)
    return "\n".join(lines)


def with_unit(label: str, unit: str) -> str:
    return f"{label} [{unit}]" if unit else label


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def concrete(value: Any) -> np.ndarray | None:
    """`value` as a NumPy array, or None unless it holds real numbers that can be read."""
    if isinstance(value, jax.Array):
        is_key = jax.dtypes.issubdtype(value.dtype, jax.dtypes.extended)
        if is_key or isinstance(value, jax.core.Tracer) or value.is_deleted():
            return None
    elif not isinstance(value, np.ndarray | np.generic | int | float):
        return None
    array = np.asarray(value)
    return array if array.dtype.kind in "biuf" else None


def show(value: Any, unit: str = "") -> str:
    """All entries of a small array, and the shape and range of a large one."""
    array, suffix = concrete(value), f" {unit}" if unit else ""
    if array is None:
        if isinstance(value, jax.core.Tracer):
            return f"traced, shape {value.shape}"
        return " ".join(repr(value).split())
    is_short_vector = array.ndim < 2 and array.size <= _MOST_IN_A_VECTOR
    if is_short_vector or 0 < array.size <= _MOST_IN_A_MATRIX:
        return _entries(array) + suffix
    if array.dtype == bool:
        return f"shape {array.shape}, {array.sum()} of {array.size} True"
    parts, finite = [f"shape {array.shape}"], array[np.isfinite(array)]
    if finite.size:
        least, greatest = _entries(finite.min()), _entries(finite.max())
        parts.append((f"all {least}" if least == greatest else f"{least} to {greatest}") + suffix)
    if finite.size < array.size:
        parts.append(f"{array.size - finite.size} not finite")
    return ", ".join(parts)


def _entries(array: np.ndarray) -> str:
    if array.ndim:
        return f"[{', '.join(map(_entries, array))}]"
    # Adding zero turns a negative zero into a plain one.
    return f"{array.item() + 0.0:.4g}" if array.dtype.kind == "f" else str(array.item())


def fields_text(result: Any, **units: str) -> str:
    """The result's class, and each field that is named here with its unit."""
    rows = [(field, show(getattr(result, field), unit)) for field, unit in units.items()]
    return table(type(result).__name__, rows)
