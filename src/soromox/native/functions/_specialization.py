"""Compiled code for one structure of users' functions, and the search for that code."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import jax
from jax.sharding import AbstractMesh

from soromox._base.checks import tracing
from soromox.native._arguments import join, split
from soromox.native._precision import SINGLE, WIDENED, Precision, narrowed, widened
from soromox.native._sharding import without_mesh
from soromox.native.functions._origin import is_ours, library_name
from soromox.native.functions._stand_ins import StandIn, UsersFunction, map_stand_ins, restored
from soromox.native.functions._trace import ArrayType, Trace, trace_function
from soromox.native.functions._unchanged import Snapshot

__all__ = ["AllFunctionsSeen", "Caller", "Signature", "Specialization", "Traces"]

_MOST_SIGNATURES = 16  # of a function, in case its arguments are new objects in every trace


class Signature(NamedTuple):
    """One way in which compiled code calls a user's function."""

    function: int  # its index
    static: tuple  # the arguments, as `split` gives them
    types: tuple[ArrayType, ...]
    precision: Precision
    mesh: AbstractMesh | None  # inside `jax.shard_map`


Traces = list[tuple[Signature, Trace | None]]  # None where a function cannot be traced


class AllFunctionsSeen(BaseException):
    """Ends a first trace, which had to find out how the users' functions are called."""


class Caller:
    """What is known of one of our functions, for arguments that differ only in users' functions."""

    def __init__(self, signatures: list[Signature]) -> None:
        self.signatures = signatures
        self._latest: tuple[Snapshot, Traces] | None = None

    def traces(self, functions: list[UsersFunction]) -> Traces:
        """For each signature, the function as it is now."""
        if not self.signatures:
            return []
        # The methods of a user's class reach further methods and attributes through `self`.
        is_plain = all(x.form not in ("method", "object") for x in functions)
        snapshot = Snapshot([x.function for x in functions] if is_plain else [object()])
        latest = self._latest
        if latest and len(latest[1]) == len(self.signatures) and snapshot.equals(latest[0]):
            return latest[1]
        traces = [(signature, _trace(signature, functions)) for signature in list(self.signatures)]
        is_reusable = snapshot.is_complete and all(map(_has_known_arguments, self.signatures))
        self._latest = (snapshot, traces) if is_reusable else None
        return traces


def _trace(signature: Signature, functions: list[UsersFunction]) -> Trace | None:
    function, form, numbers_are_data = functions[signature.function]

    def on_arrays(*arrays: Any) -> Any:
        args, kwargs = restored(join(signature.static, list(arrays)), functions)
        return function(*args, **kwargs)

    makes_arrays = numbers_are_data and form != "method"
    trace = lambda f: trace_function(f, signature.types, numbers_are_data, makes_arrays)

    def in_single(*arrays: Any) -> Any:
        singles = narrowed(arrays)
        with SINGLE.context():
            result = on_arrays(*singles)
        return widened(result)

    # A function that fails is called again where it is needed, and raises its error there.
    with signature.precision.context(), _on_mesh(signature.mesh):
        with contextlib.suppress(Exception):
            found = trace(on_arrays)
            if signature.precision != WIDENED or not found.structure.depends_on_types:
                return found
        # The user wrote it for single precision, and it may work only in that.
        with contextlib.suppress(Exception):
            return trace(in_single) if signature.precision == WIDENED else None
    return None


def _described(function: Callable) -> str:
    """A user's function as a message names it. Its line tells one lambda from another."""
    name = getattr(function, "__qualname__", type(function).__name__).rpartition("<locals>.")[2]
    code = getattr(function, "__code__", None)
    where = f" ({os.path.basename(code.co_filename)}, line {code.co_firstlineno})" if code else ""
    return f"The function `{name}`{where}"


def _on_mesh(mesh: AbstractMesh | None) -> contextlib.AbstractContextManager:
    return without_mesh() if mesh is None else jax.sharding.use_abstract_mesh(mesh)


def _has_known_arguments(signature: Signature) -> bool:
    """Whether they hold no object of a user's class, whose methods might read anything."""

    def is_known(structure: Any) -> bool:
        kind = (structure.node_data() or [tuple])[0]
        is_plain = kind.__module__ == "builtins" or is_ours(kind) or library_name(kind)
        return bool(is_plain) and all(map(is_known, structure.children()))

    structure, _, others = signature.static
    is_plain = all(x is None or isinstance(x, int | str) for x in others or ())
    return is_plain and is_known(structure)


class Specialization:
    """The owner of the stand-ins in one compiled call. They run the templates that it holds."""

    def __init__(self, caller: Caller, traces: Traces, functions: list[UsersFunction]) -> None:
        self.caller, self.functions = caller, functions
        self.signatures = [signature for signature, _ in traces]
        self.structures = [trace and trace.structure for _, trace in traces]
        self.templates = [trace and trace.template for _, trace in traces]
        self.found: Traces = []  # the further ways in which its stand-ins have been called
        self.is_exploring = False  # whether a trace ends once it has called every function
        self.is_reusable = True  # until a function has run whose numbers are no arguments
        # The compiled functions that take its stand-ins. They are freed along with it.
        self.compiled: dict[Hashable, Any] = {}

    def adopt(self, tree: Any, numbers: list[tuple]) -> Any:
        """The tree with stand-ins that can be called. `numbers` has those of each trace."""

        def adopted(stand_in: StandIn) -> StandIn:
            is_data = self.functions[stand_in.index].numbers_are_data
            own = tuple(numbers[k] for k in self._traces_of(stand_in)) if is_data else ()
            return dataclasses.replace(stand_in, owner=self, numbers=own)

        return map_stand_ins(tree, None, adopted)

    def release(self, tree: Any) -> Any:
        """The reverse of `adopt`."""
        return map_stand_ins(tree, self, lambda x: dataclasses.replace(x, owner=None, numbers=()))

    def run(self, stand_in: StandIn, args: tuple, kwargs: dict) -> Any:
        arguments = self.release((args, kwargs))
        static, arrays = split(arguments)
        types = tuple(map(ArrayType.of, arrays))
        mesh = jax.sharding.get_abstract_mesh()
        context = Precision.current(), None if mesh.empty else mesh
        signature = Signature(stand_in.index, static, types, *context)
        for place, k in enumerate(self._traces_of(stand_in)):
            if self.signatures[k] == signature and (template := self.templates[k]):
                numbers = stand_in.numbers[place] if stand_in.numbers else ()
                return template(numbers, arrays)
        if trace := self._learn(signature):
            return trace.template(trace.numbers, arrays)
        args, kwargs = restored(arguments, self.functions)
        function, form, _ = self.functions[stand_in.index]
        with tracing(_described(args[0] if form == "object" else function)):
            return function(*args, **kwargs)

    def _traces_of(self, stand_in: StandIn) -> list[int]:
        return [k for k, x in enumerate(self.signatures) if x.function == stand_in.index]

    def _learn(self, signature: Signature) -> Trace | None:
        """Trace a function that is called in a new way, and note that way for later calls."""
        self.is_reusable = False
        for other, trace in self.found:
            if other == signature:
                return trace
        if signature in self.signatures:  # Its trace has failed.
            return None
        trace, known = _trace(signature, self.functions), self.caller.signatures
        if signature not in known and len(known) < _MOST_SIGNATURES * len(self.functions):
            known.append(signature)
            self.found.append((signature, trace))
        if self.is_exploring and len({x.function for x in known}) == len(self.functions):
            raise AllFunctionsSeen
        return trace
