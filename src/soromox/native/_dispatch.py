"""From the arguments of a call to the compiled code that serves them."""

import contextlib
import itertools
import threading
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

import jax

from soromox.native import _sharding
from soromox.native._arguments import Call, join, split
from soromox.native._functions._specialization import (
    AllFunctionsSeen,
    Caller,
    Signature,
    Specialization,
    Traces,
)
from soromox.native._functions._stand_ins import Search, restored
from soromox.native._notice import compiling
from soromox.native._primitive import run
from soromox.native._program import Program, trace

__all__ = ["Compiled", "Dispatcher", "name_of"]

Value = TypeVar("Value")

# For each of our functions, compiled code is kept for this many kinds of arguments, and for this
# many structures of users' functions. One rollout takes a few megabytes.
_MOST_KINDS, _MOST_STRUCTURES = 128, 32
_MOST_TRACES = 4  # of one call, each of which may find new ways in which it calls users' functions


class Compiled:
    """A function of a list of arrays under `jax.jit`. JAX frees its code once this is gone.

    `describe` gives all that decides what the function computes, or None if that is not known.
    """

    def __init__(self, function: Callable[[list], Any], describe: Callable[[], Any]) -> None:
        self.jitted, self.describe = jax.jit(function), describe

    def run(self, arrays: list) -> Any:
        return self.jitted(arrays)

    def prepare(self, arrays: list) -> None:
        """Do all the tracing that a run on these arrays needs."""
        self.jitted.eval_shape(arrays)


class _Recent(Generic[Value]):
    """A cache that drops the entry which has gone unused for longest."""

    def __init__(self, size: int, on_drop: Callable[[Value], None] = lambda _: None) -> None:
        self.size, self.on_drop = size, on_drop
        self.entries: dict[Hashable, list] = {}  # the value, and when it was last used
        self.clock, self.lock = itertools.count(), threading.Lock()

    def get(self, key: Hashable) -> Value | None:
        if (entry := self.entries.get(key)) is None:
            return None
        entry[1] = next(self.clock)
        return entry[0]

    def put(self, key: Hashable, value: Value) -> Value:
        with self.lock:
            if key not in self.entries and len(self.entries) >= self.size:
                key_of_oldest = min(self.entries.items(), key=lambda item: item[1][1])[0]
                self.on_drop(self.entries.pop(key_of_oldest)[0])
            if (replaced := self.entries.get(key)) is not None:
                self.on_drop(replaced[0])
            self.entries[key] = [value, next(self.clock)]
        return value


class Dispatcher:
    """Calls `f` under `jax.jit`, with arrays and floats traced and all other leaves static."""

    compiled_class = Compiled

    def __init__(self, f: Callable) -> None:
        self.f = f
        self.plain: _Recent[Compiled] = _Recent(_MOST_KINDS)
        self.callers: _Recent[Caller] = _Recent(_MOST_KINDS)
        self.specializations: _Recent[Specialization] = _Recent(_MOST_STRUCTURES, _free)

    def call(self, args: tuple, kwargs: dict) -> Any:
        static, arrays = split((args, kwargs))
        try:
            compiled = self.plain.get(static)
        except TypeError:  # A callable object may have no hash.
            compiled = None
        if compiled is not None:
            return compiled.run(arrays)
        search = Search((args, kwargs))
        if search.functions and (jax.config.jax_disable_jit or _sharding.has_strict_types(arrays)):  # type: ignore[attr-defined]
            return self._compile(static).jitted(arrays)
        if search.functions:
            return restored(self._call_with_functions(search), search.functions)
        if not search.owners:
            return self.plain.put(_hashable(static), self._compile(static)).run(arrays)
        cache, key = search.owners[0].compiled, (self, _hashable(static))  # type: ignore[attr-defined]
        return (cache.get(key) or cache.setdefault(key, self._compile(static))).jitted(arrays)

    def known_signatures(self, kind: tuple) -> list[Signature]:
        """How earlier runs of the program saw users' functions called, for that kind of call."""
        return []

    def note_signatures(self, kind: tuple, signatures: list[Signature]) -> None:
        """For later runs of the program."""

    def _compile(self, static: tuple) -> Compiled:
        f = self.f  # JAX keeps the function below, which must not lead back to its cache.

        def traced(arrays: list) -> Any:
            return _trace(f, *join(static, arrays), arrays)

        traced.__name__ = name_of(f)
        return self.compiled_class(traced, lambda: (f, static))

    def _call_with_functions(self, search: Search) -> Any:
        static, arrays = split(search.tree)
        types = tuple([(getattr(x, "shape", ()), getattr(x, "dtype", None)) for x in arrays])
        forms = tuple([x[1:] for x in search.functions])
        kind = _hashable(static), types, forms, jax.enable_x64.value
        caller = self.callers.get(kind) or self.callers.put(
            kind, Caller(self.known_signatures(kind))
        )
        known = caller.traces(search.functions)
        owner = self.specializations.get((caller, _structures(known)))
        if owner is not None and owner.is_reusable:
            owner.functions, traces = search.functions, known
        else:
            owner, traces = self._explore(static, arrays, caller, known, search)
            self.specializations.put((caller, _structures(traces)), owner)
            if len(traces) > len(known):
                self.note_signatures(kind, owner.signatures)
        return owner.compiled[None].run([arrays, _numbers(traces)])

    def _explore(
        self, static: tuple, arrays: list, caller: Caller, traces: Traces, search: Search
    ) -> tuple[Specialization, Traces]:
        """Trace `f` until it calls the users' functions in no new way."""
        for traces_left in reversed(range(_MOST_TRACES)):
            owner = self._specialize(static, caller, traces, search)
            owner.is_exploring = not traces
            try:
                with contextlib.suppress(AllFunctionsSeen):
                    owner.compiled[None].prepare([arrays, _numbers(traces)])
            except BaseException:
                _free(owner)
                raise
            owner.is_exploring = False
            if not (owner.found and traces_left):
                break
            _free(owner)
            traces = [*traces, *owner.found]
        return owner, traces

    def _specialize(
        self, static: tuple, caller: Caller, traces: Traces, search: Search
    ) -> Specialization:
        f, owner = self.f, Specialization(caller, traces, search.functions)
        structures = [trace and trace.structure for _, trace in traces]

        def traced(operands: list) -> Any:
            arrays, numbers = operands
            args, kwargs = owner.adopt(join(static, arrays), numbers)
            return owner.release(_trace(f, args, kwargs, arrays))

        def describe() -> Any:
            return (f, static, owner.signatures, structures) if owner.is_reusable else None

        traced.__name__ = name_of(f)
        owner.compiled[None] = self.compiled_class(traced, describe)
        return owner


def _structures(traces: Traces) -> tuple:
    return tuple([(id(signature), trace and trace.structure) for signature, trace in traces])


def _numbers(traces: Traces) -> list[tuple]:
    return [trace.numbers if trace else () for _, trace in traces]


def _free(owner: Specialization) -> None:
    """JAX's caches hold its stand-ins, and so itself, for as long as it holds their functions."""
    owner.compiled = {}


def _hashable(static: tuple) -> tuple:
    try:
        hash(static)
    except TypeError as error:
        raise ValueError(
            f"An argument must be an array, a float, a function or hashable; {error}."
        ) from None
    return static


def _trace(f: Callable, args: tuple, kwargs: dict, arrays: list) -> Any:
    with compiling():
        if _sharding.has_strict_types(arrays):
            return _call_on_mesh(f, args, kwargs)
        return f(*args, **kwargs)


def _call_on_mesh(f: Callable, args: tuple, kwargs: dict) -> Any:
    """As a single operation, traced on plain types. See `_sharding`."""
    call, arrays = Call.split(args, kwargs)
    types = [_sharding.plain(jax.typeof(x)) for x in arrays]
    with _sharding.without_mesh():
        jaxpr, closed_over, tree = trace(call.of(f), *types)
    program = Program(name_of(f), jaxpr)
    program.wants_kernel = False
    return tree.unflatten(run(program, _sharding.varying_alike([*closed_over, *arrays])))


def name_of(f: Callable) -> str:
    return getattr(f, "__name__", type(f).__name__)
