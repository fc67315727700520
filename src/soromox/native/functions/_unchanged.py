"""A quick proof that tracing a function again would give what it gave before.

Tracing takes from a fraction of a millisecond to seconds, which a control loop cannot spare at
every call. The proof covers plain functions of numbers, arrays and robots. All else is traced.
"""

import dis
import enum
import functools
import re
import weakref
from collections.abc import Hashable, Iterable
from types import CodeType, FunctionType, ModuleType
from typing import Any

import jax
import numpy as np

from soromox.native.functions._origin import is_ours, library_name
from soromox.native.functions._stand_ins import Search

__all__ = ["Snapshot"]

_IMMUTABLE = (type(None), bool, int, float, complex, str, bytes, range, slice, np.generic, np.dtype)
_LARGEST = 4096  # entries of a NumPy array, which must be copied to see whether it is changed
# The builtins that depend on their arguments alone.
_PURE_BUILTINS = {
    *("abs", "all", "any", "bool", "dict", "divmod", "enumerate", "float", "int", "isinstance"),
    *("len", "list", "map", "max", "min", "pow", "range", "reversed", "round", "sum", "tuple"),
    *("zip", "TypeError", "ValueError"),
}
_PURE_MODULE = re.compile(r"(soromox|jax|equinox|math)(\.|$)|numpy(\.linalg)?$")
# Within those modules, these read files or flags, or reach into an object's insides.
_IMPURE_NAME = re.compile(r"__|config|load|from[fr]|genfrom|memmap|read|tree_deserialise")


class _Unknown(Exception):
    """The function may read something that a snapshot cannot hold."""


class Snapshot:
    """The code of some functions, and every value that they can reach."""

    def __init__(self, functions: Iterable) -> None:
        self._values: list = []
        self._objects: list = []  # These are compared by identity.
        self._visited: set[int] = set()
        try:
            self._add(tuple(functions), ())
            self.is_complete = True
        except (_Unknown, RecursionError, ValueError):  # The last comes from an empty cell.
            self.is_complete = False

    def equals(self, other: "Snapshot") -> bool:
        return (
            self.is_complete
            and other.is_complete
            and list(map(id, self._objects)) == list(map(id, other._objects))
            and self._values == other._values
        )

    def _add(self, thing: Any, names: tuple[str, ...]) -> None:
        """`names` are those that the code which reads the thing may ask of a module."""
        kind = type(thing)
        if isinstance(thing, jax.core.Tracer):
            raise _Unknown
        if isinstance(thing, _IMMUTABLE):
            self._values.append((kind, repr(thing)))
        elif kind is np.ndarray and thing.size <= _LARGEST and thing.dtype != object:
            self._values.append((thing.dtype, thing.shape, thing.tobytes()))
        elif kind in (tuple, list, dict):
            self._values.append((kind, len(thing)))
            for item in thing.items() if kind is dict else thing:
                self._add(item, names)
        elif kind is ModuleType:
            self._add_module(thing, names)
        elif isinstance(thing, jax.Array | enum.Enum) or _is_pure(thing):
            self._objects.append(thing)
        elif kind is FunctionType:
            self._add_function(thing)
        elif kind is functools.partial:
            self._add((thing.func, thing.args, thing.keywords), names)
        else:
            self._add_tree(thing)

    def _add_function(self, function: FunctionType) -> None:
        self._objects.append(function.__code__)
        if id(function) in self._visited:
            return
        self._visited.add(id(function))
        names, read = _names(function.__code__)
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        self._add((cells, function.__defaults__, function.__kwdefaults__, vars(function)), names)
        for name in read:
            if name in function.__globals__:
                self._add(function.__globals__[name], names)
            elif name not in _PURE_BUILTINS:
                raise _Unknown

    def _add_module(self, module: ModuleType, names: tuple[str, ...]) -> None:
        if not _PURE_MODULE.match(module.__name__):
            raise _Unknown
        if module is np and "random" in names:
            raise _Unknown
        self._objects.append(module)

    def _add_tree(self, tree: Any) -> None:
        """A robot, a state or another pytree of ours."""
        if not is_ours(type(tree)) or jax.tree_util.all_leaves([tree]):
            raise _Unknown
        leaves, structure = jax.tree.flatten(tree)
        if structure not in _without_functions:
            if Search(tree).functions:
                raise _Unknown
            _remember(structure)
        self._values.append(structure)
        self._add(leaves, ())


_without_functions: dict[Hashable, None] = {}  # the structures of some such trees
_MOST_STRUCTURES = 64


def _remember(structure: Hashable) -> None:
    if len(_without_functions) >= _MOST_STRUCTURES:
        _without_functions.clear()
    _without_functions[structure] = None


def _is_pure(thing: Any) -> bool:
    """Whether it is a function or a class of a library that reads nothing but its arguments."""
    module, _, name = (callable(thing) and library_name(thing) or "").partition(":")
    return bool(_PURE_MODULE.match(module)) and not _IMPURE_NAME.match(name)


_known_names: weakref.WeakKeyDictionary[CodeType, tuple] = weakref.WeakKeyDictionary()


def _names(code: CodeType) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """All names in the code and its inner functions, and those that it reads as globals."""
    if code not in _known_names:
        instructions = list(dis.get_instructions(code))
        names = list(code.co_names)
        read = [x.argval for x in instructions if x.opname == "LOAD_GLOBAL"]
        for inner in code.co_consts:
            if isinstance(inner, CodeType):
                names += _names(inner)[0]
                read += _names(inner)[1]
        is_impure = any(x.opname in ("IMPORT_NAME", "LOAD_NAME") for x in instructions)
        if is_impure or any(map(_IMPURE_NAME.match, names)):
            raise _Unknown
        _known_names[code] = tuple(names), tuple(dict.fromkeys(read))
    return _known_names[code]
