"""A jaxpr, taken apart into its numbers and its structure."""

import dataclasses
import enum
import functools
import hashlib
import weakref
from collections.abc import Hashable, Sequence
from types import FunctionType, MethodType
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

from soromox.native._precision import WIDENED, Precision
from soromox.native._program import Program
from soromox.native.functions._origin import is_users_jaxpr, library_name, package_of

__all__ = ["Place", "Structure", "inner_jaxprs", "is_passed_whole", "needs_two_words", "take_apart"]

# Where a constant is in nested jaxprs: the indices of the equations and branches that lead to its
# jaxpr, and then the index of its equation with that of the operand, or "const" or "result" with
# an index.
Place = tuple[int | str, ...]

_PLAIN = (type(None), bool, int, float, complex, str, bytes, np.dtype, enum.Enum)
# The operands that say where in an array an operation works. Constant ones fold away in a kernel.
_INDEX_OPERANDS = {
    "gather": slice(1, 2),
    "dynamic_slice": slice(1, None),
    "dynamic_update_slice": slice(2, None),
    **{f"scatter{kind}": slice(1, 2) for kind in ("", "-add", "-sub", "-mul", "-min", "-max")},
}
_RULES = ("custom_jvp_call", "custom_vjp_call")
_TYPED = ("random_bits", "pure_callback", "io_callback", "ffi_call")
_DEEPEST_CLOSURE = 6  # A function may close over itself.


class Structure(NamedTuple):
    """Jaxprs of equal structure compute the same function of their arguments and their numbers."""

    digest: str
    opaque: tuple[Hashable, ...]  # what no text describes, such as the function of a callback
    depends_on_types: bool  # whether it would be another function in another precision


_structures: weakref.WeakKeyDictionary[Any, Structure] = weakref.WeakKeyDictionary()


def take_apart(
    jaxpr: ClosedJaxpr, result: Any, numbers_are_data: bool
) -> tuple[Structure, dict[Place, Any]]:
    """The structure of a jaxpr and of the static part of its `result`, and its numbers.

    Indices count as structure, and so do the constants inside functions of libraries.
    """
    reader = _Reader()
    reader.read_jaxpr(jaxpr, () if numbers_are_data else None)
    reader.read(result)
    return reader.structure(), reader.numbers


def is_passed_whole(constant: Any) -> bool:
    """Whether a number of a trace is an argument of its own, and is not packed with others."""
    if isinstance(constant, jax.core.Tracer) or not isinstance(constant, jax.Array):
        return isinstance(constant, jax.core.Tracer)
    return not needs_two_words(constant.dtype)


def needs_two_words(dtype: Any) -> bool:
    """Whether JAX would round numbers of that type on their way into a widened function."""
    return (
        isinstance(dtype, np.dtype)
        and dtype.itemsize == 8
        and dtype.kind in "fiu"
        and Precision.current() == WIDENED
    )


def inner_jaxprs(equation: Any) -> Sequence[ClosedJaxpr]:
    """The bodies of a call, a branch or a loop, if a user wrote one of them."""
    name, params = equation.primitive.name, equation.params
    if name in ("jit", "scan"):
        bodies = [params["jaxpr"]]
    elif name == "while":
        bodies = [params["cond_jaxpr"], params["body_jaxpr"]]
    else:
        is_plain_branch = name == "cond" and params.get("branches_platforms") is None
        bodies = params["branches"] if is_plain_branch else []
    return bodies if any(is_users_jaxpr(body.jaxpr) for body in bodies) else []


class _Reader:
    """Writes down everything about a jaxpr, apart from the numbers that it takes out."""

    def __init__(self, follows_rules: bool = True) -> None:
        self.words: list[Any] = []
        self.opaque: list[Hashable] = []
        self.numbers: dict[Place, Any] = {}
        self.follows_rules, self.depends_on_types = follows_rules, False

    def structure(self) -> Structure:
        digest = hashlib.sha256(repr(self.words).encode()).hexdigest()
        return Structure(digest, tuple(self.opaque), self.depends_on_types)

    def read_jaxpr(self, closed: Any, path: Place | None) -> None:
        """Without a `path` that leads to it, its numbers stay in the structure."""
        jaxpr, consts = getattr(closed, "jaxpr", closed), getattr(closed, "consts", ())
        names = {var: k for k, var in enumerate([*jaxpr.constvars, *jaxpr.invars])}
        indices = set() if path is None else _indices(jaxpr)
        self.words.append([_type_text(var.aval) for var in names])

        def constant(value: Any, is_index: bool, *place: int | str) -> None:
            if path is None or (is_index and not isinstance(value, jax.core.Tracer)):
                self._read_array(value)
            else:
                self.numbers[*path, *place] = value
                self.words.append(is_passed_whole(value))

        def operands(atoms: Sequence, where: int | str) -> None:
            for k, atom in enumerate(atoms):
                if isinstance(atom, Literal):
                    self.words.append(_type_text(atom.aval))
                    value = np.asarray(atom.val, _dtype(atom))
                    constant(value, (where, k) in indices, where, k)
                else:
                    self.words.append(names[atom])

        for k, (var, value) in enumerate(zip(jaxpr.constvars, consts, strict=False)):
            constant(value, var in indices, "const", k)
        for row, equation in enumerate(jaxpr.eqns):
            self.words.append(equation.primitive.name)
            self.depends_on_types |= equation.primitive.name in _TYPED
            operands(equation.invars, row)
            self._read_params(equation, None if path is None else (*path, row))
            for var in equation.outvars:
                names[var] = len(names)
        operands(jaxpr.outvars, "result")

    def _read_params(self, equation: Any, path: Place | None) -> None:
        params = equation.params
        if equation.primitive.name in _RULES:
            self.read(body := params["call_jaxpr"])
            self.words.append(body.jaxpr.debug_info.func_src_info)
            if self.follows_rules and is_users_jaxpr(body.jaxpr):
                self._read_rule(equation)
        elif path is not None and (bodies := inner_jaxprs(equation)):
            for k, body in enumerate(bodies):
                self.read_jaxpr(body, (*path, k))
            self.read({k: v for k, v in params.items() if "jaxpr" not in k and k != "branches"})
        elif params:
            self.read(params)

    def _read_rule(self, equation: Any) -> None:
        """A derivative that a user wrote shows only once it is taken."""
        bind_params = equation.primitive.get_bind_params(equation.params)
        call = lambda *args: equation.primitive.bind(*args, **bind_params)

        def pulled_back(*args: Any) -> Any:
            results, pull_back = jax.vjp(call, *args)
            return [x for x in pull_back(results) if x.dtype != jax.dtypes.float0]

        reader = _Reader(follows_rules=False)
        try:
            reader.read_jaxpr(jax.make_jaxpr(pulled_back)(*(x.aval for x in equation.invars)), None)
        except Exception:  # Not every rule works in reverse mode. This one then equals no other.
            reader.opaque.append(object())
        self._include(reader.structure())

    def read(self, thing: Any) -> None:
        """Any parameter of an equation."""
        if isinstance(thing, _PLAIN):
            self.words.append(thing)
        elif isinstance(thing, tuple | list | dict):
            self.words.append((len(thing),))
            for item in thing.items() if isinstance(thing, dict) else thing:
                self.read(item)
        elif isinstance(thing, Program) and thing.digest is not None:
            self.words.append(thing.digest)
        elif isinstance(thing, Jaxpr | ClosedJaxpr | Program):
            self._include(self._whole(thing))
        elif isinstance(thing, np.ndarray | np.generic | jax.Array):
            self._read_array(thing)
        elif isinstance(thing, jax.tree_util.PyTreeDef):
            self.read((thing.node_data(), thing.children()))
        elif name := library_name(thing):
            self.words.append(name)
        elif isinstance(thing, type) and thing.__module__ == "builtins":
            self.words.append(thing.__name__)
        elif (text := _full_description(thing)) is not None:
            self.words.append(text)
        else:
            self.words.append(...)
            self.opaque.append(_identity(thing))

    def _read_array(self, array: Any) -> None:
        if isinstance(array, jax.core.Tracer):
            self.opaque.append(_Same(array))
            return
        if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
            array = jax.random.key_data(array)
        array = np.asarray(array)
        content = array.tobytes() if array.size < 16 else hashlib.sha256(array.tobytes()).digest()
        self.words.append((array.dtype.name, array.shape, content))

    def _whole(self, thing: Any) -> Structure:
        """That of a jaxpr with all its numbers. A robot's methods give the same one every time."""
        if (known := _structures.get(thing)) is not None:
            return known
        reader = _Reader(self.follows_rules)
        if isinstance(thing, Program):
            reader.words.append(
                (thing.name, thing.shows_nan, thing.precision, thing.check_derivatives is None)
            )
        reader.read_jaxpr(thing.jaxpr if isinstance(thing, Program) else thing, None)
        if self.follows_rules:
            _structures[thing] = reader.structure()
        return reader.structure()

    def _include(self, structure: Structure) -> None:
        self.words.append(structure.digest)
        self.opaque += structure.opaque
        self.depends_on_types |= structure.depends_on_types


def _dtype(atom: Any) -> Any:
    return atom.aval.dtype


def _type_text(aval: Any) -> tuple:
    return aval.dtype, aval.shape, aval.weak_type


def _indices(jaxpr: Jaxpr) -> set:
    """The integer variables that go into an index, and the (equation, operand) of such literals."""
    found: set = set()
    for row, equation in reversed(list(enumerate(jaxpr.eqns))):
        operands = list(enumerate(equation.invars))
        if not any(var in found for var in equation.outvars):
            operands = operands[_INDEX_OPERANDS.get(equation.primitive.name, slice(0))]
        for k, atom in operands:
            if not jax.dtypes.issubdtype(_dtype(atom), np.floating):
                found.add((row, k) if isinstance(atom, Literal) else atom)
    return found


def _full_description(thing: Any) -> str | None:
    """The text of a library's object, such as a sharding, unless that leaves something out."""
    if callable(thing) or package_of(type(thing)) not in ("jax", "jaxlib", "soromox"):
        return None
    text = repr(thing)
    return None if " at 0x" in text or "..." in text else text


def _identity(thing: Any, depth: int = _DEEPEST_CLOSURE) -> Any:
    """Equal for callbacks that run the same code on the same objects, though each is a new one."""
    if depth == 0 or isinstance(thing, type):
        return _Same(thing)
    if isinstance(thing, FunctionType):
        cells = [cell.cell_contents for cell in thing.__closure__ or ()]
        parts = [*cells, thing.__defaults__, thing.__kwdefaults__]
        kind: Any = thing.__code__, _Same(thing.__globals__)
    elif isinstance(thing, functools.partial):
        kind, parts = type(thing), [thing.func, thing.args, tuple(thing.keywords.items())]
    elif isinstance(thing, MethodType):
        kind, parts = _Same(thing.__self__), [thing.__func__]
    elif isinstance(thing, tuple):
        kind, parts = type(thing), list(thing)
    elif dataclasses.is_dataclass(thing) and package_of(type(thing)) == "jax":
        kind, parts = type(thing), [getattr(thing, x.name) for x in dataclasses.fields(thing)]
    else:
        try:
            hash(thing)
        except (TypeError, ValueError):
            return _Same(thing)
        return _Same(thing) if isinstance(thing, jax.Array) else (type(thing), thing)
    return kind, *(_identity(part, depth - 1) for part in parts)


class _Same:
    """Compares by the identity of an object, which it keeps alive."""

    def __init__(self, thing: Any) -> None:
        self.thing = thing

    def __hash__(self) -> int:
        return id(self.thing)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.thing is self.thing
