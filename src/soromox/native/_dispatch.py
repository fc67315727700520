"""From the arguments of a call to the compiled code that serves them."""

import contextlib
from collections.abc import Callable
from types import FunctionType
from typing import Any, NamedTuple

import jax

from soromox.native import _sharding
from soromox.native._arguments import join, split
from soromox.native._entry import call_inside_jit, name_of
from soromox.native._precision import Precision
from soromox.native.cache._recent import Recent
from soromox.native.functions._specialization import (
    AllFunctionsSeen,
    Caller,
    Signature,
    Specialization,
    Traces,
)
from soromox.native.functions._stand_ins import Search, UsersFunction, restored

__all__ = ["Compiled", "Dispatcher"]

Functions = list[UsersFunction]

# For each of our functions, compiled code is kept for this many kinds of arguments, and for this
# many structures of users' functions. One rollout takes a few megabytes.
_MOST_KINDS, _MOST_STRUCTURES = 128, 32
_MOST_SEARCHES = 4  # Each keeps its functions alive, and all that they close over.
_MOST_TRACES = 4  # of one call, each of which may find new ways in which it calls users' functions


class Compiled:
    """A function of a list of arrays under `jax.jit`. JAX frees its code once this is gone.

    `describe` gives all that decides what the function computes.
    """

    def __init__(self, function: Callable[[list], Any], describe: Callable[[], Any]) -> None:
        self.jitted, self.describe = jax.jit(function), describe

    def run(self, arrays: list) -> Any:
        return self.jitted(arrays)

    def prepare(self, arrays: list) -> None:
        """Do all the tracing that a run on these arrays needs."""
        self.jitted.eval_shape(arrays)


class _Found(NamedTuple):
    """The users' functions in some arguments."""

    functions: Functions
    static: tuple  # that of the arguments with stand-ins, which have the same arrays


class Dispatcher:
    """Calls `f` under `jax.jit`, with arrays and floats traced and all other leaves static.

    In single precision, `f` is widened if it `widens`. With False, nor are the functions that it
    calls, and with None, those decide for themselves.
    """

    compiled_class = Compiled

    def __init__(self, f: Callable, widens: bool | None = True) -> None:
        self.f, self.widens = f, widens
        self.plain: Recent[Compiled] = Recent(_MOST_KINDS)
        self.searches: Recent[_Found] = Recent(_MOST_SEARCHES)
        self.callers: Recent[Caller] = Recent(_MOST_KINDS)
        self.specializations: Recent[Specialization] = Recent(_MOST_STRUCTURES, _free)

    def call(self, args: tuple, kwargs: dict) -> Any:
        static, arrays = split((args, kwargs))
        return self.find(args, kwargs, static, arrays)(arrays)

    def find(self, args: tuple, kwargs: dict, static: tuple, arrays: list) -> Callable[[list], Any]:
        """The call as a function of its arrays, with the users' functions as they are now."""
        try:
            if compiled := self.plain.get(static):
                return compiled.run
            found = self.searches.get(static)
        except TypeError:  # A callable object may have no hash.
            found = None
        if found is None:
            search = Search((args, kwargs))
            if not search.functions:
                return self._without_functions(_hashable(static), search.owners).run
            found = _Found(search.functions, _hashable(split(search.tree)[0]))
            # Other callables may be equal without being the same, and a class may get new methods.
            if all(
                type(x.function) is FunctionType and x.form != "method" for x in found.functions
            ):
                self.searches.put(static, found)
        if jax.config.jax_disable_jit or _sharding.has_strict_types([]):  # type: ignore[attr-defined]
            return self._compile(static).jitted
        compiled, numbers = self._with_functions(found, arrays)
        return lambda arrays: restored(compiled.run([arrays, numbers]), found.functions)

    def known_signatures(self, kind: tuple) -> list[Signature]:
        """How earlier runs of the program saw users' functions called, for that kind of call."""
        return []

    def note_signatures(self, kind: tuple, signatures: list[Signature]) -> None:
        """For later runs of the program."""

    def _without_functions(self, static: tuple, owners: list) -> Compiled:
        """Code that takes stand-ins is kept by their owner, so that it is freed with that."""
        if not owners:
            return self.plain.put(static, self._compile(static))
        return owners[0].compiled.setdefault((self, static), self._compile(static))

    def _compile(self, static: tuple) -> Compiled:
        f, widens = (
            self.f,
            self.widens,
        )  # JAX keeps the function below, which must not lead back to its cache.

        def traced(arrays: list) -> Any:
            args, kwargs = join(static, arrays)
            return call_inside_jit(f, widens, args, kwargs, arrays)

        traced.__name__ = name_of(f)
        return self.compiled_class(traced, lambda: (f, static))

    def _with_functions(self, found: _Found, arrays: list) -> tuple[Compiled, list[tuple]]:
        """The code for the structures of these functions, and their numbers."""
        functions, static = found
        types = tuple([(getattr(x, "shape", ()), getattr(x, "dtype", None)) for x in arrays])
        forms = tuple([x[1:] for x in functions])
        kind = static, types, forms, Precision.current()
        caller = self.callers.get(kind) or self.callers.put(
            kind, Caller(self.known_signatures(kind))
        )
        known = caller.traces(functions)
        owner = self.specializations.get((caller, _structures(known)))
        if owner is not None and owner.is_reusable:
            owner.functions, traces = functions, known
        else:
            owner, traces = self._explore(static, arrays, caller, known, functions)
            self.specializations.put((caller, _structures(traces)), owner)
            if len(traces) > len(known):
                self.note_signatures(kind, owner.signatures)
        return owner.compiled[None], _numbers(traces)

    def _explore(
        self, static: tuple, arrays: list, caller: Caller, traces: Traces, functions: Functions
    ) -> tuple[Specialization, Traces]:
        """Trace `f` until it calls the users' functions in no new way."""
        for traces_left in reversed(range(_MOST_TRACES)):
            owner = self._specialize(static, caller, traces, functions)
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
        self, static: tuple, caller: Caller, traces: Traces, functions: Functions
    ) -> Specialization:
        f, widens, owner = self.f, self.widens, Specialization(caller, traces, functions)

        def traced(operands: list) -> Any:
            arrays, numbers = operands
            args, kwargs = owner.adopt(join(static, arrays), numbers)
            return owner.release(call_inside_jit(f, widens, args, kwargs, arrays))

        traced.__name__ = name_of(f)
        owner.compiled[None] = self.compiled_class(traced, lambda: (f, static, owner))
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
