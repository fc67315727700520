"""A traced function, its derivatives, and the kernels built from it."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from soromox.native import _runtime
from soromox.native._emit import Emitter
from soromox.native._graph import Buffer, Graph
from soromox.native._interpreter import dtype_of, evaluate
from soromox.native._memory import allocate, dense, elements
from soromox.native._notice import compiling
from soromox.native._operations import Unsupported
from soromox.native._schedule import schedule

__all__ = ["Check", "Kernel", "Mask", "Origin", "Program", "merge", "pick", "trace", "traced"]

Mask = tuple[bool, ...]
# (tangents or cotangents that go in, those that come out) -> the latter. It runs through XLA.
Check = Callable[[Sequence, Sequence], list]
_WORTH_A_THREAD = 30_000  # vector operations; waking one takes some microseconds


def pick(items: Sequence, mask: Sequence[bool]) -> list:
    return [item for item, chosen in zip(items, mask, strict=True) if chosen]


def merge(chosen: Sequence, others: Sequence, mask: Sequence[bool]) -> list:
    """`others`, with `chosen` in the places of the mask."""
    rest = iter(chosen)
    return [
        next(rest) if is_chosen else other for other, is_chosen in zip(others, mask, strict=True)
    ]


@compiling()
def trace(f: Callable, *args: Any) -> tuple[ClosedJaxpr, list, Any]:
    """The jaxpr of `f(*args)`, the JAX arrays that `f` closes over, and the tree of its result.

    Those arrays become the jaxpr's first arguments, so that their values never cause a recompile.
    NumPy constants stay inside, and fold.
    """
    with jax.default_matmul_precision("highest"):
        traced, shapes = jax.make_jaxpr(f, return_shape=True)(*args)
    jaxpr, hoisted = traced.jaxpr, [isinstance(const, jax.Array) for const in traced.consts]
    kept = [not is_hoisted for is_hoisted in hoisted]
    if any(hoisted):
        inputs = [*pick(jaxpr.constvars, hoisted), *jaxpr.invars]
        debug_info = jaxpr.debug_info._replace(arg_names=None)
        parts = (
            pick(jaxpr.constvars, kept),
            inputs,
            jaxpr.outvars,
            jaxpr.eqns,
            jaxpr.effects,
            debug_info,
        )
        opened = ClosedJaxpr(jax.extend.core.Jaxpr(*parts), pick(traced.consts, kept))
        return opened, pick(traced.consts, hoisted), jax.tree.structure(shapes)
    return traced, [], jax.tree.structure(shapes)


class Kernel(NamedTuple):
    module: str  # LLVM IR
    reads: Mask  # of the program's arguments
    operations: int


class Origin(NamedTuple):
    """Of a tangent program, which takes (arguments, saved values, tangents of the perturbed)."""

    program: "Program"
    perturbed: Mask
    reached: Mask  # the results that have tangents
    num_saved: int = 0


class Program:
    """`reverse`, if given, is the same function in a form that `jax.vjp` can differentiate."""

    def __init__(self, name: str, jaxpr: ClosedJaxpr, reverse: Callable | None = None) -> None:
        self.name, self.jaxpr, self.reverse = name, jaxpr, reverse
        self.run = jaxpr_as_fun(jaxpr)
        self.origin: Origin | None = None
        self.check_derivatives: Check | None = None
        self.check: Callable[[Sequence, Sequence], list] | None = None  # (arguments, results)
        # The same function as a program whose derivatives are right.
        self.differentiable: Callable[[], Program] = lambda: self
        self.tangent = functools.cache(self._tangent)
        self.pullback = functools.cache(self._pullback)
        self.target = functools.cache(self._target)

    @property
    def recording(self) -> "Program":
        """The program with further results, which its derivatives take as saved values."""
        return self

    def __repr__(self) -> str:
        return self.name

    def lanes(self, batch: int) -> int:
        """How many members of a batch of that size a kernel takes at once."""
        avals = (*self.jaxpr.in_avals, *self.jaxpr.out_avals)
        single = any(a.dtype == np.float32 for a in avals) and not any(
            a.dtype == np.float64 for a in avals
        )
        return 1 if batch == 1 else _runtime.vector_bytes() // (4 if single else 8)

    def kernel(self, lanes: int) -> Kernel:
        """Raises `Unsupported`."""
        g, avals = Graph(lanes, self.lanes(batch=2)), self.jaxpr.in_avals
        inputs = [allocate(g, Buffer("input", a.size), dtype_of(a), g.root) for a in avals]
        results = evaluate(
            g,
            self.jaxpr,
            [elements(g, x).reshape(a.shape) for x, a in zip(inputs, avals, strict=True)],
        )
        nothing = allocate(g, Buffer("input", 0), np.dtype(bool), g.root)
        outputs = [dense(g, ids) if ids.size else nothing for ids in results]
        order = schedule(g, outputs)
        emitter, reads = Emitter(order), tuple(x in order.live for x in inputs)
        code = emitter.module(outputs)

        def ports(buffers: list[int], avals: Sequence) -> list[_runtime.Port]:
            pairs = zip(buffers, avals, strict=True)
            return [
                _runtime.Port(emitter.offset(x), a.size, g.dtypes[x].itemsize, a.ndim)
                for x, a in pairs
            ]

        ends = pick(ports(inputs, avals), reads), ports(outputs, self.jaxpr.out_avals)
        grain = 1 + _WORTH_A_THREAD // (1 + order.operations(g.root, rounds=10))
        return Kernel(
            _runtime.with_handler(code, emitter.scratch, lanes, grain, *ends),
            reads,
            order.operations(g.root),
        )

    @compiling()
    def _target(self, lanes: int) -> tuple[str, Mask] | None:
        """The name under which XLA finds the kernel and the arguments it reads, if there is one."""
        try:
            kernel = self.kernel(lanes)
        except Unsupported:
            return None
        return _runtime.register(kernel.module), kernel.reads

    def _tangent(self, perturbed: Mask) -> "Program":
        """(arguments, tangents of the perturbed ones) → tangents of the results that they reach."""
        avals = self.jaxpr.in_avals
        reached: list[bool] = []

        def tangents(primals: list, given: list) -> list:
            function = lambda *xs: self.run(*merge(xs, primals, perturbed))
            results = eqx.filter_jvp(function, pick(primals, perturbed), given)[1]
            reached.extend(t is not None and t.dtype != jax.dtypes.float0 for t in results)
            return pick(results, reached)

        seeds = pick(avals, perturbed)
        program = self._derived(f"jvp({self.name})", traced(tangents, avals, seeds), len(seeds))
        program.origin = Origin(self, perturbed, tuple(reached))
        return program

    def _pullback(self, wanted: Mask, given: Mask) -> "Program":
        """(arguments, cotangents of the given results) → cotangents of the wanted arguments."""

        def cotangents(primals: list, seeds: list) -> tuple:
            function = lambda *xs: pick(
                (self.reverse or self.run)(*merge(xs, primals, wanted)), given
            )
            return jax.vjp(function, *pick(primals, wanted))[1](seeds)

        seeds = pick(self.jaxpr.out_avals, given)
        jaxpr = traced(cotangents, self.jaxpr.in_avals, seeds)
        return self._derived(f"vjp({self.name})", jaxpr, len(seeds))

    def _derived(self, name: str, jaxpr: ClosedJaxpr, num_seeds: int) -> "Program":
        """A derivative, whose last arguments are its tangents or cotangents."""
        program, check = Program(name, jaxpr), self.check_derivatives
        if check is not None:
            program.check = lambda args, results: check(args[len(args) - num_seeds :], results)
        return program


@compiling()
def traced(f: Callable, *avals: Sequence) -> ClosedJaxpr:
    """For a function of lists of arrays."""
    shapes = [
        [jax.ShapeDtypeStruct(a.shape, a.dtype, weak_type=a.weak_type) for a in group]
        for group in avals
    ]
    with jax.default_matmul_precision("highest"):
        return jax.make_jaxpr(f)(*shapes)
