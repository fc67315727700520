"""A kernel for the CPU, in LLVM's IR. Its SIMD lanes take the members of a batch."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jax.extend.core import ClosedJaxpr

from soromox.native._masks import pick
from soromox.native.cpu._runtime import Port, with_handler
from soromox.native.graph._graph import Buffer, Graph
from soromox.native.graph._memory import allocate
from soromox.native.graph._translation import translate
from soromox.native.llvm import _llvm
from soromox.native.llvm._emit import INTERRUPTS, Emitter
from soromox.native.llvm._frame import Layout
from soromox.native.llvm._ir import Function, Writer

__all__ = ["Kernel", "build"]

_WORTH_A_THREAD = 30_000  # vector operations; waking one takes some microseconds
_LONG = 4000  # instructions of one function


class Kernel(NamedTuple):
    module: str  # LLVM IR
    functions: tuple[str, ...]  # a module for each of the functions that it calls
    reads: tuple[bool, ...]  # for each of the program's arguments
    operations: int


def build(jaxpr: ClosedJaxpr, is_batch: bool, shows_nan: bool) -> Kernel:
    """Raises `Unsupported`. For `shows_nan`, see `translate`."""
    width = _vector_length(jaxpr)
    g = Graph(lanes=width if is_batch else 1, width=width)
    g.posts = not is_batch
    translation = translate(g, jaxpr, shows_nan)
    # The runtime takes all results from the scratch memory, so a constant is copied there.
    copies = {
        x: allocate(g, Buffer("plain", g.args[x].size), g.dtypes[x], g.root)
        for x in translation.outputs
        if g.args[x].kind == "constant"
    }
    inputs = pick(translation.inputs, translation.reads)
    outputs = [g.origin(copies.get(x, x)) for x in translation.outputs]
    layout, ir = Layout(cell=None, outside={}), Writer()
    emitter = Emitter(translation.schedule, [*inputs, *outputs], layout, on_cpu=True)
    frame = emitter.root(ir, copies.items())
    places = {x: frame.place(x) for x in (*inputs, *outputs)}
    frame.close()

    def ports(buffers: Sequence[int], avals: Sequence) -> list[Port]:
        return [
            Port(places[x].offset, aval.size, g.dtypes[x].itemsize, aval.ndim)
            for x, aval in zip(buffers, avals, strict=True)
        ]

    read = ports(inputs, pick(jaxpr.in_avals, translation.reads))
    written = ports(outputs, jaxpr.out_avals)
    code = _text(ir.function(f"@kernel(ptr noalias %scratch, {', '.join(INTERRUPTS)})"), "internal")
    operations = translation.schedule.operations
    chunks_worth_a_thread = 1 + _WORTH_A_THREAD // (1 + operations(g.root, rounds=10))
    size, lanes = frame.scratch_size, g.root.lanes
    module = with_handler(code, size, lanes, chunks_worth_a_thread, read, written)
    functions = tuple(_text(function, "dso_local") for function in emitter.functions.values())
    return Kernel(module, functions, translation.reads, operations(g.root))


def _text(function: Function, linkage: str) -> str:
    """A module that defines the function."""
    bits = 8 * _llvm.host().vector_bytes
    attributes = ["nounwind", *(f'"{x}-vector-width"="{bits}"' for x in ("min-legal", "prefer"))]
    # LLVM would not align the vectors that it spills, and those across two cache lines are slow.
    attributes.append(f"alignstack({bits // 8})")
    # Tuning for some processors adds a scheduling pass that is quadratic in the length of the code.
    if function.body.count("\n") > _LONG:
        attributes.append('"tune-cpu"="generic"')
    return function.module(linkage, " ".join(attributes))


def _vector_length(jaxpr: ClosedJaxpr) -> int:
    """How many of its floats one of the processor's vectors holds."""
    dtypes = [aval.dtype for aval in (*jaxpr.in_avals, *jaxpr.out_avals)]
    is_single = np.float32 in dtypes and np.float64 not in dtypes
    return _llvm.host().vector_bytes // (4 if is_single else 8)
