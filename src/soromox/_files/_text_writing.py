"""Writing a robot's description in the long form."""

import base64
import zlib
from typing import Any

import numpy as np
import tomlkit
from tomlkit.items import Item

from soromox._files._description import CLASSES, NEWEST_VERSION
from soromox._files._reader import MAX_TEXT_BYTES
from soromox._files._table import keywords_of, unit_of_field

__all__ = ["as_toml"]

_HEAD = f"""\
# A robot for faster-soromox. Each table names a class, and gives its constructor's arguments.
# A bare number is in SI units. Text such as "12 mm" or "0.5 MPa" can take its place.

version = {NEWEST_VERSION}
"""
_MOST_LISTED = 20_000  # The entries of a larger array are packed.
_WIDTH = 72  # Rows that are longer than this together get a line each.


def as_toml(robot: dict, loads: list, arrays: dict[str, Any]) -> bytes:
    description = robot | {"fields": robot["fields"] | {"loads": loads or None}}
    text = (_HEAD + tomlkit.dumps(_filled(tomlkit.document(), description, arrays))).encode()
    if len(text) > MAX_TEXT_BYTES:
        raise ValueError(
            f"As text, `robot` takes {len(text) / 2**20:.0f} MB, above the limit of "
            f"{MAX_TEXT_BYTES // 2**20} MB. Save it as an .npz archive."
        )
    return text


def _filled(table: Any, node: dict, arrays: dict[str, Any], is_inline: bool = False) -> Any:
    """The table, with the class and the fields of one node of the description."""
    keywords = keywords_of(CLASSES[node["class"]])
    table["class"] = node["class"]
    sections: dict[str, Any] = {}  # TOML wants inner tables after all plain keys.
    for key, value in node["fields"].items():
        if value is None and (key not in keywords or keywords[key].default is None):
            continue
        if not is_inline and _is_instance(value):
            sections[key] = _filled(tomlkit.table(), value, arrays)
        elif not is_inline and isinstance(value, list) and value and all(map(_is_instance, value)):
            sections[key] = tomlkit.aot()
            for item in value:
                sections[key].append(_filled(tomlkit.table(), item, arrays))
        else:
            table[key] = _item(value, arrays)
            is_array = isinstance(value, dict) and "array" in value
            if is_array and not is_inline and (unit := unit_of_field(node["class"], key)):
                table.item(key).comment(unit)
    for key, section in sections.items():
        table[key] = section
    return table


def _is_instance(node: Any) -> bool:
    return isinstance(node, dict) and "class" in node


def _item(node: Any, arrays: dict[str, Any]) -> Item:
    if node is None:  # TOML has no word for None, so an empty table stands for it.
        return tomlkit.inline_table()
    if _is_instance(node):
        return _filled(tomlkit.inline_table(), node, arrays, is_inline=True)
    if isinstance(node, dict):
        return _array(arrays[node["array"]])
    if isinstance(node, list):
        return _rows([_item(item, arrays) for item in node])
    return tomlkit.item(int(node) if isinstance(node, int) and type(node) is not bool else node)


def _array(array: Any) -> Item:
    """A plain list, if that is read back as the same array."""
    values = np.asarray(array)
    # A list is read as float64. A constructor turns that into JAX's precision where it stores a JAX
    # array, so any JAX float comes back as it was. Of NumPy's types, only float64 does.
    is_jax_float = values.dtype.kind == "f" and not isinstance(array, np.ndarray | np.generic)
    keeps_type = values.dtype == float or is_jax_float
    if keeps_type and 0 < values.size <= _MOST_LISTED:
        return _listed(values)
    table = tomlkit.inline_table()
    table.update(dtype=values.dtype.name, shape=list(values.shape))
    if values.size <= _MOST_LISTED:
        table["values"] = _listed(values.ravel())
    else:
        content = values.astype(values.dtype.newbyteorder("<")).tobytes()
        packed = base64.b64encode(zlib.compress(content)).decode()
        table["packed"] = tomlkit.string(packed, literal=True)
    return table


def _listed(values: np.ndarray) -> Item:
    if values.ndim > 1:
        return _rows(list(map(_listed, values)))
    # The text of a NumPy number has the fewest digits that tell it apart in its own precision.
    numbers = [float(str(x)) if values.dtype.kind == "f" else x.item() for x in values.ravel()]
    return tomlkit.value(str(numbers if values.ndim else numbers[0]).lower())


def _rows(items: list[Item]) -> Item:
    """A list on one line, or with a line for each item if those are long and no bare numbers."""
    texts = [item.as_string() for item in items]
    if sum(len(text) + 2 for text in texts) <= _WIDTH or not texts[0].startswith(("[", '"', "{")):
        return tomlkit.value(f"[{', '.join(texts)}]")
    lines = "".join(f"\n{text}," for text in texts).replace("\n", "\n    ")
    return tomlkit.value(f"[{lines}\n]")
