"""A digest of Python objects that changes whenever tracing them could give another result.

It is the hash of a pickle, in which a user's function is replaced by its bytecode, its defaults,
its closure and the globals that it reads. Our own code and that of a few libraries is only named;
`_installation` covers it. Anything else raises `Uncertain`, so that it is traced.
"""

import builtins
import dis
import enum
import functools
import hashlib
import io
import pickle
import re
import sys
from collections.abc import Iterator
from types import (
    CodeType,
    EllipsisType,
    FunctionType,
    MethodType,
    ModuleType,
    NoneType,
)
from typing import Any, NamedTuple

import jax
from jax.extend.core import Primitive

__all__ = ["Fingerprint", "Uncertain", "fingerprint", "is_library"]

_LIBRARIES = {"soromox", "jax", "jaxlib", "equinox", "numpy", "math"}
_PLAIN_TYPES = {
    *(NoneType, EllipsisType, bool, int, float, complex, str, bytes, range, slice),
    *(tuple, list, dict, set, frozenset, functools.partial),
}
# These depend on their arguments alone, and leave no trace outside.
_BUILTINS = {
    *("abs", "all", "any", "callable", "divmod", "enumerate", "filter", "isinstance", "len"),
    *("map", "max", "min", "pow", "reversed", "round", "sorted", "sum", "zip"),
    *("AssertionError", "RuntimeError", "TypeError", "ValueError"),
}
# Within the libraries, these read files or random state, or reach into an object's insides.
_IMPURE_NAME = re.compile(r"__|load|from|genfrom|memmap|read|save|tofile|tree_(de)?serialise")
_IMPURE_MODULE = re.compile(r"numpy\.(random|ctypeslib|lib\.|testing)")
_IMPURE_INSTRUCTIONS = {"IMPORT_NAME", "LOAD_NAME", "STORE_GLOBAL", "DELETE_GLOBAL"}
_ATTRIBUTE_INSTRUCTIONS = {"LOAD_ATTR", "LOAD_METHOD"}
_Jitted = type(jax.jit(abs))


class Uncertain(Exception):
    """An object may depend on something that a fingerprint cannot see."""


class Fingerprint(NamedTuple):
    digest: str
    has_user_code: bool


def fingerprint(thing: Any) -> Fingerprint:
    """Raises `Uncertain`."""
    file = io.BytesIO()
    pickler = _Pickler(file)
    try:
        pickler.dump(thing)
    except Exception as error:  # What cannot be pickled raises errors of many kinds.
        raise Uncertain(str(error)) from error
    return Fingerprint(hashlib.sha256(file.getvalue()).hexdigest(), pickler.has_user_code)


def is_library(module: Any) -> bool:
    """Whether the module of that name is ours, or one whose functions depend on no hidden state."""
    name = str(module)
    return name.partition(".")[0] in _LIBRARIES and not _IMPURE_MODULE.match(name)


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.fast = True  # Otherwise the bytes would depend on which equal objects are identical.
        self.has_user_code = False
        self.functions: dict[FunctionType, int] = {}

    def persistent_id(self, thing: Any) -> Any:
        """What to pickle in place of `thing`, or None if it can be pickled as it is."""
        kind = type(thing)
        if kind in _PLAIN_TYPES:
            return None
        if name := _library_name(thing):
            return name
        if kind is FunctionType:
            return self._function(thing)
        if kind is CodeType:
            arguments = thing.co_argcount, thing.co_posonlyargcount, thing.co_kwonlyargcount
            names = thing.co_names, thing.co_varnames, thing.co_freevars, thing.co_cellvars
            instructions = thing.co_code, thing.co_exceptiontable, thing.co_flags
            return "code", instructions, thing.co_consts, names, arguments
        if kind is MethodType:
            return "method", thing.__func__, thing.__self__
        if kind is _Jitted:
            state = thing.__getstate__()
            return "jitted", state["fun"], state["static_argnums"], state["static_argnames"]
        if kind is jax.tree_util.PyTreeDef:
            return "tree", thing.node_data(), thing.children()
        if isinstance(thing, enum.Enum):
            return "member", kind, thing.name
        if kind is type and thing in _PLAIN_TYPES:
            return thing.__name__
        owner = thing if isinstance(thing, type) else kind
        # The rules of a primitive lie in tables elsewhere.
        if not is_library(owner.__module__) or issubclass(owner, Primitive):
            raise Uncertain(f"it depends on {owner}")
        return None  # A class is pickled as its name, and an instance as its class and its state.

    def _function(self, f: FunctionType) -> tuple:
        if f in self.functions:  # It may call itself.
            return "repeated", self.functions[f]
        self.functions[f] = len(self.functions)
        closure = [cell.cell_contents for cell in f.__closure__ or ()]
        parts = f.__code__, f.__defaults__, f.__kwdefaults__, closure, vars(f)
        if is_library(module := f.__globals__.get("__name__")):
            return "library function", module, parts
        self.has_user_code = True
        return "function", f.__name__, parts, list(_globals_read(f.__code__, f))


def _library_name(thing: Any) -> str | None:
    """The name under which a function of a library is imported, if `thing` is one."""
    if not callable(thing) or isinstance(thing, MethodType):
        return None
    module, name = getattr(thing, "__module__", None), getattr(thing, "__name__", None)
    path = getattr(thing, "__qualname__", name)
    if not isinstance(path, str):
        return None
    if path in _BUILTINS and thing is getattr(builtins, path):
        return path
    if isinstance(thing, type) or not is_library(module) or module not in sys.modules:
        return None
    if _IMPURE_NAME.match(path):
        raise Uncertain(f"it calls `{path}`")
    # A user's wrapper can take both the name and the place of the function that it wraps.
    if isinstance(thing, FunctionType) and not is_library(thing.__globals__.get("__name__")):
        return None
    found: Any = sys.modules[module]
    for attribute in path.split("."):
        found = getattr(found, attribute, None)
    return f"{module}:{path}" if found is thing else None


def _globals_read(code: CodeType, f: FunctionType) -> Iterator[Any]:
    """The values of the globals that the code names, followed through modules as in `np.pi`."""
    instructions = [i for i in dis.get_instructions(code) if i.opname != "EXTENDED_ARG"]
    for place, instruction in enumerate(instructions):
        operation, name = instruction.opname, instruction.argval
        if operation in _IMPURE_INSTRUCTIONS:
            raise Uncertain(f"`{code.co_name}` imports a module, or sets a global")
        if operation in _ATTRIBUTE_INSTRUCTIONS and _IMPURE_NAME.match(name):
            raise Uncertain(f"`{code.co_name}` uses `{name}`")
        if operation == "LOAD_GLOBAL":
            value = f.__globals__[name] if name in f.__globals__ else getattr(builtins, name)
            for following in instructions[place + 1 :]:
                if isinstance(value, ModuleType) and following.opname in _ATTRIBUTE_INSTRUCTIONS:
                    value = getattr(value, following.argval)
                else:
                    break
            yield value
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _globals_read(constant, f)
