"""From a jaxpr to the LLVM IR of its kernel."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jax.extend.core import ClosedJaxpr

from soromox.native import _llvm
from soromox.native._emit import Emitter
from soromox.native._graph import BOOL, ELEMENT, Buffer, Graph, Ids
from soromox.native._interpreter import dtype_of, evaluate
from soromox.native._memory import allocate, dense, elements
from soromox.native._regions import elementwise
from soromox.native._rules import RULES
from soromox.native._runtime import Port, with_handler
from soromox.native._schedule import Schedule, schedule

__all__ = ["Kernel", "build"]

_WORTH_A_THREAD = 30_000  # vector operations; waking one takes some microseconds


class Kernel(NamedTuple):
    module: str  # LLVM IR
    reads: tuple[bool, ...]  # for each of the program's arguments
    operations: int


def build(jaxpr: ClosedJaxpr, is_batch: bool, shows_nan: bool) -> Kernel:
    """Raises `Unsupported`. For `shows_nan`, see `_with_hidden_nan`."""
    avals, width = jaxpr.in_avals, _vector_length(jaxpr)
    lanes = width if is_batch else 1
    g = Graph(lanes, width)
    inputs = [allocate(g, Buffer("input", a.size), dtype_of(a), g.root) for a in avals]
    arguments = [elements(g, x).reshape(a.shape) for x, a in zip(inputs, avals, strict=True)]
    results = evaluate(g, jaxpr, arguments)
    nothing = allocate(g, Buffer("input", 0), BOOL, g.root)

    def scheduled(results: list[Ids]) -> tuple[list[int], Schedule]:
        outputs = [dense(g, ids) if ids.size else nothing for ids in results]
        return outputs, schedule(g, outputs)

    outputs, order = scheduled(results)
    if shows_nan and (hidden := _hidden_inputs(order, inputs)):
        outputs, order = scheduled(_with_hidden_nan(g, results, hidden))
    emitter, reads = Emitter(order), tuple(x in order.live for x in inputs)
    code = emitter.module(outputs)

    def ports(buffers: list[int], avals: Sequence) -> list[Port]:
        pairs = zip(buffers, avals, strict=True)
        return [Port(emitter.offset(x), a.size, g.dtypes[x].itemsize, a.ndim) for x, a in pairs]

    read = list(itertools.compress(ports(inputs, avals), reads))
    written = ports(outputs, jaxpr.out_avals)
    grain = 1 + _WORTH_A_THREAD // (1 + order.operations(g.root, rounds=10))
    module = with_handler(code, emitter.scratch, lanes, grain, read, written)
    return Kernel(module, reads, order.operations(g.root))


def _vector_length(jaxpr: ClosedJaxpr) -> int:
    """How many of its floats one of the processor's vectors holds."""
    dtypes = [aval.dtype for aval in (*jaxpr.in_avals, *jaxpr.out_avals)]
    is_single = np.float32 in dtypes and np.float64 not in dtypes
    return _llvm.host().vector_bytes // (4 if is_single else 8)


def _hidden_inputs(order: Schedule, inputs: list[int]) -> list[int]:
    """The floats among the inputs that the kernel ignores, but IEEE arithmetic would have used."""
    g = order.graph
    ignored = schedule(g, [], g.dropped).inputs_read - order.inputs_read
    floats = {buffer for buffer in inputs if g.dtypes[buffer].kind == "f"}
    return sorted(x for x in ignored if x // ELEMENT - 1 in floats)


def _with_hidden_nan(g: Graph, results: list[Ids], hidden: list[int]) -> list[Ids]:
    """The results, with all their floats NaN if one of the hidden inputs is."""
    tests = [
        elementwise(g, lambda x: g.apply("ne", x, x), np.array(list(ids)))
        for _, ids in itertools.groupby(hidden, g.dtype)
    ]
    found = RULES["reduce_or"](g, BOOL, np.concatenate(tests), axes=(0,))

    def marked(ids: Ids) -> Ids:
        if ids.size == 0 or (dtype := g.dtype(int(ids.flat[0]))).kind != "f":
            return ids
        return elementwise(g, g.select, found, np.array(g.constant(np.nan, dtype)), ids)

    return list(map(marked, results))
