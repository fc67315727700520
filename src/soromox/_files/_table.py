"""One table of a TOML file, whose values come out in SI and whose errors say where they are."""

import contextlib
import inspect
import re
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np

from soromox._base.printing import nearest
from soromox._base.units import is_quantity, quantity
from soromox.systems.interface import unit_of

__all__ = [
    "LOAD_UNITS",
    "FileError",
    "Table",
    "keywords_of",
    "takes_text",
    "unit_of_field",
]

_REQUIRED: Any = object()
_MOST_COPIES = 2000  # as many as a robot may have coordinates

# Keys whose unit does not follow from how their name ends. An empty unit is a pure number.
_UNITS = {
    **dict.fromkeys(("s", "offset", "end_offset", "intercept", "center_of_mass"), "m"),
    **dict.fromkeys(("center", "start", "end", "half_extents", "height", "width"), "m"),
    **dict.fromkeys(("semi_major", "semi_minor", "guides", "point"), "m"),
    **dict.fromkeys(("friction", "poisson_ratio", "shear_factor"), ""),
    **{"angle": "rad", "rotation": "rad", "time_constant": "s", "pretension": "N"},
}
# Those of the numbers of each load.
LOAD_UNITS = {
    "Contact": {"friction": "", "stiffness": "N/m²", "damping": "s/m", "creep_speed": "m/s"},
    "Fluid": {
        **{"density": "kg/m³", "viscosity": "Pa·s", "velocity": "m/s"},
        **dict.fromkeys(("normal_drag", "tangential_drag", "added_mass"), ""),
    },
    "Magnetic": {"field": "T", "magnetization": "A/m"},
    "PointLoad": {"force": "N", "moment": "N·m"},
}


class FileError(ValueError):
    """Its message names the file and the key."""


def _unit_of_key(key: str) -> str | None:
    """The SI unit that a key has everywhere, or None if that depends on the robot."""
    return _UNITS.get(key, unit_of(key) or None)


def unit_of_field(class_name: str, key: str) -> str | None:
    """The same in the long form. The offset of a mimicking joint may be a length or an angle."""
    if class_name == "Mimic":
        return None
    if (class_name, key) == ("BondedFiber", "stiffness"):
        return "N"
    return LOAD_UNITS.get(class_name, {}).get(key, _unit_of_key(key))


def keywords_of(function: Callable) -> dict[str, inspect.Parameter]:
    """The arguments that a function or a class takes by name."""
    parameters = inspect.signature(function).parameters.values()
    return {p.name: p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}


def takes_text(parameter: inspect.Parameter | None) -> bool:
    """Whether it is a name or a label, which stays text even if it reads like "2 mm"."""
    return parameter is not None and re.search(r"\bstr\b", str(parameter.annotation)) is not None


class Table:
    """The `entries` of a table in the file at `path`. `where` is its dotted key in that file.

    `version` is that of the file's format. The key came with version 3, so a file without it has 2.
    """

    def __init__(self, entries: Any, path: str, where: str = "", version: int = 2) -> None:
        self.entries, self.path, self.where, self.version = entries, path, where, version
        self.set_aside: tuple[str, ...] = ()  # keys that another reader takes care of
        if not isinstance(entries, dict):
            raise self.error(f"it must be a table; got {_shown(entries)}.")

    def __contains__(self, key: str) -> bool:
        return key in self.entries

    def without(self, *keys: str) -> "Table":
        """The rest of it. A misspelt key is still told of those that were set aside."""
        entries = {key: x for key, x in self.entries.items() if key not in keys}
        rest = Table(entries, self.path, self.where, self.version)
        rest.set_aside = keys
        return rest

    def place(self, key: str) -> str:
        """The whole dotted key of one of its entries."""
        return ".".join(filter(None, (self.where, key)))

    def error(self, message: str, key: str = "") -> FileError:
        place = f", at {self.place(key)!r}" if self.place(key) else ""
        return FileError(f"In '{self.path}'{place}: {message}")

    @contextlib.contextmanager
    def naming_errors(self, key: str = "") -> Iterator[None]:
        """Put the file and the key before the errors of constructors, which know neither."""
        try:
            yield
        except FileError:
            raise
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise self.error(str(error), key) from error

    def allow(self, *keys: str) -> None:
        """Refuse any other key. Call it first, since a misspelt key is also a missing one."""
        for key in self.entries:
            if key not in keys:
                hint = nearest(key, (*keys, *self.set_aside))
                raise self.error(f"there is no such key. {hint}", key[:100])

    def one_of(self, *keys: str) -> str:
        """The key that is given, of several that exclude each other."""
        given = [key for key in keys if key in self]
        if len(given) != 1:
            got = " and ".join(map(repr, given)) or "none"
            raise self.error(f"give one of {', '.join(map(repr, keys))}; got {got}.")
        return given[0]

    def raw(self, key: str, default: Any = _REQUIRED) -> Any:
        """The value as TOML gives it, unchecked."""
        if key not in self and default is _REQUIRED:
            raise self.error(f"the key {key!r} is missing.")
        return self.entries.get(key, default)

    def text(self, key: str, default: Any = _REQUIRED) -> str:
        if not isinstance(value := self.raw(key, default), str):
            raise self.error(f"it must be text in quotes; got {_shown(value)}.", key)
        return value

    def choice(self, key: str, choices: Collection[str], default: Any = _REQUIRED) -> str:
        if (word := self.text(key, default).lower()) not in choices:
            raise self.error(f"it cannot be {_shown(word)}. {nearest(word, choices)}", key)
        return word

    def integer(self, key: str, default: int, least: int = 1, most: int = _MOST_COPIES) -> int:
        value = self.raw(key, default)
        if type(value) is not int or not least <= value <= most:
            wanted = f"a whole number from {least} to {most}"
            raise self.error(f"it must be {wanted}; got {_shown(value)}.", key)
        return value

    def numbers(self, key: str, default: Any = _REQUIRED, unit: str | None = None) -> Any:
        """A float or an array. `unit` is needed only where the key's name does not tell."""
        if key not in self:
            return self.raw(key, default)
        unit = _unit_of_key(key) if unit is None else unit

        def convert(value: Any) -> Any:
            if isinstance(value, list):
                return list(map(convert, value))
            if type(value) not in (int, float, str):
                raise ValueError(f"it must be a number; got {_shown(value)}.")
            return quantity(value, unit) if isinstance(value, str) else float(value)

        with self.naming_errors(key):
            value = convert(self.entries[key])
            return np.array(value) if isinstance(value, list) else value

    def number(self, key: str, default: Any = _REQUIRED, unit: str | None = None) -> Any:
        if np.ndim(value := self.numbers(key, default, unit)):
            raise self.error("it must be one number; got a list.", key)
        return value

    def options(self, *keys: str) -> dict[str, Any]:
        """Those of the keys that are given: as numbers, unless they are words or switches."""

        def value(key: str) -> Any:
            given = self.entries[key]
            is_word = isinstance(given, str) and not is_quantity(given) and not _unit_of_key(key)
            return given if is_word or isinstance(given, bool) else self.numbers(key)

        return {key: value(key) for key in keys if key in self}

    def table(self, key: str, shorthand: str | None = None) -> "Table":
        """With a `shorthand`, a bare text stands for a table that has it under that key."""
        value = self.raw(key)
        is_short = shorthand is not None and isinstance(value, str)
        entries = {shorthand: value} if is_short else value
        return Table(entries, self.path, self.place(key), self.version)

    def tables(self, key: str, shorthand: str | None = None) -> list["Table"]:
        """Those of `[[key]]`. A lone `[key]` counts as one."""
        items = self.raw(key, [])
        if not isinstance(items, list):
            return [self.table(key, shorthand)]
        entries = {f"{key}[{i}]": item for i, item in enumerate(items)}
        named = Table(entries, self.path, self.where, self.version)
        return [named.table(name, shorthand) for name in named.entries]

    def repeated(self, key: str, read: Callable[["Table"], Any]) -> list:
        """What `read` makes of each of `[[key]]`, as often as its `count` says."""
        tables = self.tables(key)
        counts = [table.integer("count", 1) for table in tables]
        if not 0 < sum(counts) <= _MOST_COPIES:
            raise self.error(f"it needs from 1 to {_MOST_COPIES} [[{key}]]; got {sum(counts)}.")
        return [x for table, n in zip(tables, counts, strict=True) for x in [read(table)] * n]


def _shown(value: Any) -> str:
    if isinstance(value, dict | list):
        return "a table" if isinstance(value, dict) else "a list"
    return repr(value)[:100]
