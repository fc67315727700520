"""Find users' functions in a pytree, put stand-ins in their places, and put them back."""

import dataclasses
import functools
import weakref
from collections.abc import Callable
from types import FunctionType
from typing import Any, NamedTuple, Protocol

import equinox as eqx
import jax
import numpy as np
from jax.tree_util import GetAttrKey, Partial
from jaxtyping import PyTree

from soromox.native.functions._origin import SOLVERS, is_ours, is_users_function, package_of

__all__ = [
    "Folded",
    "Search",
    "StandIn",
    "UsersFunction",
    "as_function",
    "map_stand_ins",
    "original_places",
    "restored",
]

_DATA = (jax.Array, np.ndarray, np.generic, float, int, str, type(None))
_NUMBERS = GetAttrKey("traced_numbers")
_METHODS = "_traced_methods"  # the field that a watched class adds


class UsersFunction(NamedTuple):
    function: Callable
    # How the tree held it: as a "leaf", in a "partial", or as the `__call__` of an "object". A
    # "method" belongs to a subclass of one of our classes, and "static" to a static field.
    form: str
    numbers_are_data: bool


class Owner(Protocol):
    """The compiled call in which a stand-in does the work of its function."""

    def run(self, stand_in: "StandIn", args: tuple, kwargs: dict) -> Any: ...


@dataclasses.dataclass(frozen=True)
class Folded:
    """A function whose numbers are to be compiled into its kernel."""

    function: Callable

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


@jax.tree_util.register_pytree_with_keys_class
@dataclasses.dataclass(frozen=True)
class StandIn:
    """It takes the place of the function with this index. It can be called once it has an owner."""

    index: int
    owner: Owner | None = None
    bound: tuple[tuple, dict] | bool | None = None  # the arguments that were bound to the function
    numbers: tuple = ()  # for each trace of the function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        assert self.owner is not None
        first, named = self.bound if isinstance(self.bound, tuple) else ((), {})
        return self.owner.run(self, (*first, *args), named | kwargs)

    def __hash__(self) -> int:
        return hash((self.index, self.owner))

    def tree_flatten_with_keys(self) -> tuple[tuple, tuple]:
        return ((GetAttrKey("bound"), self.bound), (_NUMBERS, self.numbers)), (
            self.index,
            self.owner,
        )

    @classmethod
    def tree_unflatten(cls, static: tuple, children: tuple) -> "StandIn":
        return cls(*static, *children)


class Search:
    """`tree` is the given one, with a stand-in without an owner for each of the `functions`."""

    def __init__(self, tree: PyTree) -> None:
        self.functions: list[UsersFunction] = []
        self.owners: list[Owner] = []  # of the stand-ins that were there before
        self._indices: dict[tuple, int] = {}
        self.tree = self._visit(tree, is_static=False, is_part=False)

    def _visit(self, node: Any, is_static: bool, is_part: bool) -> Any:
        """A callable pytree is a function if it `is_part` of ours. In a state, it is only data."""
        if isinstance(node, _DATA):
            return node
        kind = type(node)
        if package_of(kind) in SOLVERS:
            return node
        if kind is StandIn and node.owner is not None:
            self.owners.append(node.owner)
        if is_static and kind is not tuple:
            is_function = is_users_function(node) and not is_ours(kind)
            return self._stand_in(node, "static", False) if is_function else node
        if kind is Folded:
            return self._stand_in(node.function, "leaf", False, bound=True)
        if not _is_node(node):
            # The leaf `True` keeps the count of the tree's leaves.
            return self._stand_in(node, "leaf", True, True) if is_users_function(node) else node
        if isinstance(node, eqx.Module) and _methods_of_user(kind):
            return self._watched(node)
        if kind in (tuple, list, dict):
            return self._visit_children(node, is_static, is_part)
        if not callable(node) or _extends_ours(kind):
            is_own = isinstance(node, eqx.Module | tuple) and _extends_ours(kind)
            return self._visit_children(node, False, is_own)
        function, bound = _as_partial(node)
        if function is not None and is_users_function(function):
            return self._stand_in(function, "partial", True, self._visit(bound, False, False))
        if function is None and is_part:
            bound = (self._visit_children(node, False, False),), {}
            return self._stand_in(_call, "object", True, bound)
        return self._visit_children(node, False, is_part)

    def _visit_children(self, node: Any, is_static: bool, is_part: bool) -> Any:
        return _map_children(node, lambda x, static: self._visit(x, is_static or static, is_part))

    def _watched(self, module: eqx.Module) -> eqx.Module:
        """A copy whose class runs stand-ins for the methods that the user wrote."""
        fields = vars(self._visit_children(module, False, True))
        # Code that maps over the leaves of other modules, such as params, would meet the numbers.
        is_data = callable(module)
        methods = _methods_of_user(type(module)).items()
        stand_ins = {name: self._stand_in(method, "method", is_data) for name, method in methods}
        return _assemble(_watching(type(module)), fields | {_METHODS: stand_ins})

    def _stand_in(self, function: Callable, form: str, is_data: bool, bound: Any = None) -> StandIn:
        index = self._indices.setdefault((id(function), form, is_data), len(self.functions))
        if index == len(self.functions):
            self.functions.append(UsersFunction(function, form, is_data))
        return StandIn(index, bound=bound)


def map_stand_ins(tree: PyTree, owner: Owner | None, change: Callable[[StandIn], Any]) -> PyTree:
    """The tree with each stand-in of that owner changed, those in static fields too."""

    def visit(node: Any, _: bool = False) -> Any:
        if isinstance(node, _DATA) or not _is_node(node):
            return node
        node = _map_children(node, visit)
        if type(node) is StandIn and node.owner is owner:
            return change(node)
        if (methods := getattr(node, "__dict__", {}).get(_METHODS)) and None in methods.values():
            fields = {name: value for name, value in vars(node).items() if name != _METHODS}
            return _assemble(type(node).__base__, fields)
        return node

    return visit(tree)


def restored(tree: PyTree, functions: list[UsersFunction]) -> PyTree:
    """With the functions in place of the stand-ins that have no owner."""

    def original(stand_in: StandIn) -> Any:
        function, form, _ = functions[stand_in.index]
        if not isinstance(stand_in.bound, tuple):
            return None if form == "method" else function
        args, kwargs = stand_in.bound
        return args[0] if form == "object" else Partial(function, *args, **kwargs)

    return map_stand_ins(tree, None, original)


def original_places(tree: PyTree) -> list[int]:
    """For each leaf that a tree had before it got stand-ins, its index among those of now."""
    paths = [path for path, _ in jax.tree.leaves_with_path(tree)]
    return [k for k, path in enumerate(paths) if _NUMBERS not in path]


def as_function(function: Callable) -> Callable:
    """A callable argument, in a form that counts as a function though it is no part of ours."""
    is_object = _is_node(function) and _as_partial(function)[0] is None
    return _Function(function) if is_object and not _extends_ours(type(function)) else function


class _Function(eqx.Module):
    function: Callable

    def __call__(self, *args: Any) -> Any:
        return self.function(*args)


def _call(function: Callable, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


def _is_node(thing: Any) -> bool:
    return not jax.tree_util.all_leaves([thing])


def _as_partial(node: Any) -> tuple[Callable | None, tuple[tuple, dict] | None]:
    """The function and the bound arguments of JAX's `Partial`, or of a module's bound method."""
    if isinstance(node, Partial):
        return node.func, (node.args, node.keywords)
    if isinstance(node, eqx.Module) and {"__func__", "__self__"} <= vars(node).keys():
        return node.__func__, ((node.__self__,), {})  # type: ignore[attr-defined]
    return None, None


def _map_children(node: Any, change: Callable[[Any, bool], Any]) -> Any:
    """With `change(child, is_static)` for each child. It is the node itself if none differs."""
    if isinstance(node, eqx.Module):
        fields, static, changed = vars(node), _static_fields(type(node)), {}
        for name, old in fields.items():
            is_child = name in static and not isinstance(old, _DATA)
            if is_child and (new := change(old, static[name])) is not old:
                changed[name] = new
        return _assemble(type(node), fields | changed) if changed else node
    children: Any
    structure: Any
    if type(node) is tuple:
        children, rebuild = node, tuple
    else:
        children, structure = jax.tree.flatten(node, is_leaf=lambda x: x is not node)
        rebuild = structure.unflatten
    changes = [change(child, False) for child in children]
    is_same = all(new is old for new, old in zip(changes, children, strict=True))
    return node if is_same else rebuild(changes)


def _assemble(cls: Any, fields: dict) -> Any:
    module = object.__new__(cls)
    vars(module).update(fields)
    return module


def _for_each_class(function: Callable[[type], Any]) -> Callable[[type], Any]:
    """A cache that keeps no class alive."""
    known: weakref.WeakKeyDictionary = weakref.WeakKeyDictionary()
    return lambda cls: known[cls] if cls in known else known.setdefault(cls, function(cls))


@_for_each_class
def _static_fields(cls: type) -> dict[str, bool]:
    return {field.name: field.metadata.get("static", False) for field in dataclasses.fields(cls)}


@_for_each_class
def _extends_ours(cls: type) -> bool:
    return any(map(is_ours, cls.__mro__))


def _methods_of_user(cls: type) -> dict[str, FunctionType]:
    """The public methods that a user's subclass of one of our classes defines."""
    if not _extends_ours(cls) or is_ours(cls) or _METHODS in _static_fields(cls):
        return {}
    names = {
        name
        for base in cls.__mro__
        if package_of(base) not in ("soromox", "equinox", "builtins")
        for name in vars(base)
        if name == "__call__" or not name.startswith("_")
    }
    methods = {name: getattr(cls, name, None) for name in sorted(names)}
    return {
        name: method
        for name, method in methods.items()
        if isinstance(method, FunctionType) and not _is_static_method(cls, name)
    }


def _is_static_method(cls: type, name: str) -> bool:
    definition = next(vars(base)[name] for base in cls.__mro__ if name in vars(base))
    return isinstance(definition, staticmethod)


@functools.cache
def _watching(cls: Any) -> type:
    """The subclass whose methods are the stand-ins that each instance holds."""

    def delegate(name: str) -> Callable:
        def method(self: Any, *args: Any, **kwargs: Any) -> Any:
            stand_in = (getattr(self, _METHODS) or {}).get(name) or getattr(cls, name)
            return stand_in(self, *args, **kwargs)

        return functools.wraps(getattr(cls, name))(method)

    namespace = {name: delegate(name) for name in _methods_of_user(cls)} | {
        "__module__": cls.__module__,
        "__annotations__": {_METHODS: dict | None},
        "__hash__": cls.__hash__,
        _METHODS: dataclasses.field(default=None, kw_only=True, repr=False),
    }
    return type(cls)(cls.__name__, (cls,), namespace)
