"""Reading the long form, in which a table names a `class` and gives its constructor's arguments.

It is the description of `_description.py`, so it knows no class and no field by name.
"""

import base64
import math
import zlib
from typing import Any

import numpy as np

from soromox._base.npz import MAX_UNPACKED_BYTES
from soromox._base.printing import nearest
from soromox._base.units import is_quantity, quantity
from soromox._files._description import CLASSES, construct, fields_of
from soromox._files._table import Table, keywords_of, takes_text, unit_of_field

__all__ = ["LongForm"]


class _Fields(dict):
    """A field that the file leaves out is None. `asked` has those that `construct` looked for."""

    def __init__(self, given: dict[str, Any]) -> None:
        super().__init__(given)
        self.asked: list[str] = []

    def __missing__(self, key: str) -> None:
        self.asked.append(key)

    def pop(self, key: str, default: Any = None) -> Any:  # type: ignore[override]
        self.asked.append(key)
        return super().pop(key, default)


class LongForm:
    """Reads such tables. One limit holds for the bytes unpacked from all files of a robot."""

    def __init__(self) -> None:
        self.unpacked = 0

    def instance(self, table: Table) -> Any:
        """The object that a table describes."""
        name = table.text("class")
        if name not in CLASSES:
            raise table.error(
                f"there is no class {name[:100]!r}. {nearest(name, CLASSES)}", "class"
            )
        keywords, given = keywords_of(CLASSES[name]), [k for k in table.entries if k != "class"]

        def field(key: str) -> Any:
            if takes_text(keywords.get(key)):
                return self._value(table, key, table.raw(key), unit=None, is_text=True)
            return self._value(table, key, table.raw(key), unit_of_field(name, key), is_text=False)

        fields = _Fields({key: field(key) for key in given})
        with table.naming_errors():
            try:
                instance = construct(CLASSES[name], fields, table.version)
            except TypeError as error:
                if "argument" in str(error):  # One is unexpected or missing.
                    table.allow("class", *keywords, *fields.asked)
                raise
        table.allow("class", *keywords, *fields.asked, *fields_of(instance))
        return instance

    def _value(self, table: Table, key: str, value: Any, unit: str | None, is_text: bool) -> Any:
        if isinstance(value, dict):
            inner = Table(value, table.path, table.place(key), table.version)
            if not value:  # TOML has no word for None, so an empty table stands for it.
                return None
            return self._array(inner) if "dtype" in inner else self.instance(inner)
        if isinstance(value, list):
            items = [
                self._value(table, f"{key}[{i}]", item, unit, is_text)
                for i, item in enumerate(value)
            ]
            return np.array(items, float) if _is_array(items) else tuple(items)
        if isinstance(value, str) and not is_text and (unit or is_quantity(value)):
            with table.naming_errors(key):
                return quantity(value, unit)
        return value

    def _array(self, table: Table) -> np.ndarray:
        """An array whose type or shape a plain list would lose, or that is too long to list."""
        table.allow("dtype", "shape", "values", "packed")
        with table.naming_errors():
            dtype, shape = np.dtype(table.text("dtype")).newbyteorder("<"), table.raw("shape")
            if dtype.kind not in "biuf" or not all(type(n) is int and n >= 0 for n in shape):
                raise ValueError("it must be an array of real numbers, with a list for its shape.")
            if table.one_of("values", "packed") == "values":
                return np.array(table.raw("values"), dtype).reshape(shape)
            size = math.prod(shape) * dtype.itemsize
            self.unpacked += size
            if self.unpacked > MAX_UNPACKED_BYTES:
                raise ValueError(f"it unpacks to more than {MAX_UNPACKED_BYTES // 2**20} MB.")
            try:
                unpacker = zlib.decompressobj()
                content = unpacker.decompress(base64.b64decode(table.text("packed")), size + 1)
            except zlib.error as error:
                raise ValueError(f"it is damaged: {error}.") from error
            if not unpacker.eof:
                raise ValueError("it is damaged: its length does not match its shape.")
            return np.frombuffer(content, dtype).reshape(shape).copy()


def _is_array(items: list) -> bool:
    """Whether the items are numbers of which some are floats, or like rows of such numbers."""
    is_row = lambda x: isinstance(x, tuple) and all(type(n) is int for n in x)
    is_float = lambda x: type(x) is float or (isinstance(x, np.ndarray) and x.dtype == float)
    if not all(type(x) is int or is_float(x) or is_row(x) for x in items):
        return False
    return any(map(is_float, items)) and len({np.shape(x) for x in items}) == 1
