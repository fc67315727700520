"""Kernels that a second run finds without tracing, also under `jit`, `vmap` and `grad`.

A stored executable cannot be transformed. But JAX transforms a fused call without looking inside:
it needs only the types of the results, and in the end the name of the kernel. Both are kept on
disk, for the function and for its first derivatives. The function is traced as soon as anything
else is asked of it.
"""

import contextlib
import functools
import hashlib
import pickle
from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr

from soromox.native import _backend
from soromox.native._arguments import Call
from soromox.native._masks import Mask, merge, pick
from soromox.native._primitive import run
from soromox.native._program import Check, Deferred, Origin, Program, jaxpr_of, trace
from soromox.native._sharding import has_strict_types, plain, without_mesh
from soromox.native.cache import _cache
from soromox.native.cache._fingerprint import Uncertain
from soromox.native.cache._installation import check_unedited, settings
from soromox.native.cache._stored import key_of

__all__ = ["call_stored"]


def call_stored(f: Callable, args: tuple, check: Check | None = None) -> Any:
    """`f(*args)` as one kernel, for one of our functions. `check` looks at its derivatives.

    The result is a pair, of which only the first part has derivatives. Where no key on disk would
    be safe, `f` is called as it is, so its costly parts must be fused calls themselves.
    """
    call, arrays = Call.split(args, {})
    if _backend.default_platform() == "cpu" and not has_strict_types(arrays):
        with without_mesh():  # so that `jax.shard_map` shares the program of one device
            found = _find(f, call, [plain(jax.typeof(x)) for x in arrays], check)
        if found is not None:
            program, tree = found
            return tree.unflatten(run(program, arrays))
    return f(*args)


def _find(f: Callable, call: Call, avals: list, check: Check | None) -> tuple[Program, Any] | None:
    """The program and the tree of its result, unless no key would be safe."""
    find_key = lambda: key_of(f, call, list(map(repr, avals)))
    if (key := find_key()) is None:
        return None
    shelf, traced = _Shelf(key), lambda: trace(call.of(f), *avals, hoists=jax.core.Tracer)

    def traced_later() -> ClosedJaxpr:
        shelf.verify()
        with without_mesh():
            return traced()[0]

    tree: Any
    if entry := shelf.read("types"):
        types, example = entry
        jaxpr: Any = Deferred(traced_later, avals, _avals(types))
        tree = jax.tree.structure(example)
    else:
        jaxpr, closed_over, tree = traced()
        # Only the trace shows whether all that a user's function reads is among the arguments.
        if closed_over or jaxpr.effects or find_key() is None:
            return None
        shelf.write("types", (_types(jaxpr), tree.unflatten([0] * tree.num_leaves)))
    program = _Whole(f.__name__, jaxpr, shelf, tree.children()[0].num_leaves)
    program.check_derivatives = check
    return program, tree


class _Shelf:
    """The entries on disk of one call and of its derivatives. A `label` tells them apart.

    Those are traced at later times than the key was made. If the program has changed a constant or
    a function of ours in between, the key no longer describes them, and nothing more is written.
    """

    def __init__(self, key: str) -> None:
        self.key, self.settings, self.is_valid = key, set(settings()), True

    def read(self, label: Hashable) -> Any:
        with contextlib.suppress(Exception):  # Tracing will do.
            return pickle.loads(_cache.read(self._key_of(label)) or b"")
        return None

    def write(self, label: Hashable, entry: Any) -> None:
        self.verify()
        with contextlib.suppress(Exception):  # The cache is never worth an error.
            if self.is_valid:
                _cache.write(self._key_of(label), pickle.dumps(entry))

    def verify(self) -> None:
        """It comes before each later trace."""
        try:
            check_unedited()
            self.is_valid &= self.settings <= set(settings())
        except (Uncertain, OSError):
            self.is_valid = False

    def _key_of(self, label: Hashable) -> str:
        return hashlib.sha256(repr((self.key, label)).encode()).hexdigest()[: len(self.key)]


class _StoredProgram(Program):
    """The shelf has the names of its kernels."""

    def __init__(
        self, name: str, jaxpr: ClosedJaxpr | Deferred, shelf: _Shelf, label: tuple = ()
    ) -> None:
        super().__init__(name, jaxpr)
        self.shelf, self.label = shelf, label

    def _load(self, is_batch: bool) -> tuple[str, Mask]:
        from soromox.native.cpu._runtime import restore

        label = "kernel", is_batch, self.label
        if not ((target := self.shelf.read(label)) and restore(target[0])):
            self.shelf.write(label, target := super()._load(is_batch))
        return target

    def _derived(self, name: str, jaxpr: ClosedJaxpr | Deferred, num_seeds: int) -> Program:
        """A higher derivative. Its large arrays suit XLA, and the calls inside it get kernels."""
        program = super()._derived(name, jaxpr, num_seeds)
        program.wants_kernel = False
        return program


class _Whole(_StoredProgram):
    """The function itself. Its first `num_varying` results have derivatives."""

    def __init__(
        self, name: str, jaxpr: ClosedJaxpr | Deferred, shelf: _Shelf, num_varying: int
    ) -> None:
        super().__init__(name, jaxpr, shelf)
        self.num_varying, self.digest = num_varying, shelf.key
        self._linearized: dict[Mask, Program] = {}

    def linearized(self, perturbed: Mask) -> Program:
        if perturbed not in self._linearized:
            with self.precision.context():
                self._linearized[perturbed] = _Linearized(self, perturbed)
        return self._linearized[perturbed]


class _Linearized(Program):
    """A function as `jax.linearize` splits it: into a recording, and a linear map of tangents."""

    def __init__(self, whole: _Whole, perturbed: Mask) -> None:
        super().__init__(whole.name, Deferred(lambda: whole.jaxpr, whole.in_avals, whole.out_avals))
        self.whole, self.shelf, self.perturbed = whole, whole.shelf, perturbed
        self.check_derivatives = whole.check_derivatives
        self._recording = self._part(self.name, lambda: self._split[0], [self.in_avals])
        self.saved_avals = self._recording.out_avals[len(self.out_avals) :]

    @property
    def recording(self) -> Program:
        return self._recording

    @functools.cached_property
    def _split(self) -> tuple[ClosedJaxpr, Callable[[list, list], Callable]]:
        """The recording's jaxpr, and what makes the linear map of arguments and saved values."""
        count = self.whole.num_varying
        structures: list[Any] = []
        places: list[int] = []  # of the leaves of the linear map, among arguments and saved values

        def record(primals: list) -> list:
            def function(*xs: Any) -> tuple[list, list]:
                results = self.whole.run(*merge(xs, primals, self.perturbed))
                return results[:count], results[count:]

            point = pick(primals, self.perturbed)
            varying, linear_map, fixed = jax.linearize(function, *point, has_aux=True)
            needed, structure = jax.tree.flatten(linear_map)
            # The derivatives get the arguments anyway, so only other values are saved, each once.
            known = {id(x): x for x in (*primals, *needed)}
            place_of = {name: place for place, name in enumerate(known)}
            structures.append(structure)
            places.extend(place_of[id(x)] for x in needed)
            return [*varying, *fixed, *list(known.values())[len(primals) :]]

        def linear_map_at(primals: list, saved: list) -> Callable:
            known = [*primals, *saved]
            return structures[0].unflatten([known[place] for place in places])

        self.shelf.verify()
        return jaxpr_of(record, self.in_avals), linear_map_at

    def _tangent(self, perturbed: Mask) -> Program:
        def tangents(primals: list, saved: list, given: list) -> list:
            return self._split[1](primals, saved)(*given)

        count, seeds = self.whole.num_varying, pick(self.in_avals, perturbed)
        avals = [list(self.in_avals), list(self.saved_avals), seeds]
        results = [aval.update(weak_type=False) for aval in self.out_avals[:count]]
        # Reverse mode only transposes the tangent program, and never looks inside it.
        jaxpr = Deferred(lambda: self._traced(tangents, avals), sum(avals, []), results)
        program: Program = _StoredProgram(
            f"jvp({self.name})", jaxpr, self.shelf, ("jvp", perturbed)
        )
        program = self._as_derivative(program, len(seeds))
        reached = tuple(k < count for k in range(len(self.out_avals)))
        program.origin = Origin(self, perturbed, reached, len(self.saved_avals))
        return program

    def _pullback(self, wanted: Mask, given: Mask) -> Program:
        def cotangents(primals: list, saved: list, seeds: list) -> tuple:
            linear_map, zeros = self._split[1](primals, saved), list(map(jnp.zeros_like, primals))

            def chosen(*xs: Any) -> list:
                changes = linear_map(*pick(merge(xs, zeros, wanted), self.perturbed))
                return pick(changes, given[: len(changes)])

            return jax.linear_transpose(chosen, *pick(primals, wanted))(seeds)

        seeds = pick(self.out_avals, given)
        avals = [list(self.in_avals), list(self.saved_avals), seeds]
        traced = lambda: self._traced(cotangents, avals)
        program = self._part(f"vjp({self.name})", traced, avals, wanted, given)
        return self._as_derivative(program, len(seeds))

    def _traced(self, derivative: Callable, avals: list[list]) -> ClosedJaxpr:
        _ = self._split  # It must not be traced inside the derivative.
        self.shelf.verify()
        return jaxpr_of(derivative, *avals)

    def _part(
        self, name: str, traced: Callable[[], ClosedJaxpr], avals: list, *details: Mask
    ) -> Program:
        """A program that is traced now only if the disk does not have the types of its results."""
        label = name, self.perturbed, details
        if types := self.shelf.read(("types", label)):
            in_avals = [aval for group in avals for aval in group]
            return _StoredProgram(
                name, Deferred(traced, in_avals, _avals(types)), self.shelf, label
            )
        jaxpr = traced()
        if not jaxpr.effects:
            self.shelf.write(("types", label), _types(jaxpr))
        return _StoredProgram(name, jaxpr, self.shelf, label)


def _types(jaxpr: ClosedJaxpr) -> list[tuple]:
    """Those of its results, in a form that can be pickled."""
    return [(aval.shape, aval.dtype, aval.weak_type) for aval in jaxpr.out_avals]


def _avals(types: list[tuple]) -> list:
    return [jax.core.ShapedArray(*description) for description in types]
