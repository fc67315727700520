"""A kernel for the CPU, in LLVM's IR. Its SIMD lanes take the members of a batch."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jax.extend.core import ClosedJaxpr

from soromox.native import _llvm
from soromox.native._emit import ALIGNMENT, Emitter, Place
from soromox.native._graph import Buffer, Graph
from soromox.native._ir import Writer
from soromox.native._masks import pick
from soromox.native._memory import allocate
from soromox.native._runtime import Port, with_handler
from soromox.native._translation import translate

__all__ = ["Kernel", "build"]

_WORTH_A_THREAD = 30_000  # vector operations; waking one takes some microseconds
_PARAMETERS = "ptr noalias %scratch, ptr %interrupts, i64 %interrupts_at_start"


class Kernel(NamedTuple):
    module: str  # LLVM IR
    reads: tuple[bool, ...]  # for each of the program's arguments
    operations: int


def build(jaxpr: ClosedJaxpr, is_batch: bool, shows_nan: bool) -> Kernel:
    """Raises `Unsupported`. For `shows_nan`, see `translate`."""
    width = _vector_length(jaxpr)
    g = Graph(lanes=width if is_batch else 1, width=width)
    translation = translate(g, jaxpr, shows_nan)
    scratch, ir = _Scratch(g), Writer()
    emitter = Emitter(translation.schedule, ir, scratch.place, is_interruptible=True)
    emitter.statements(g.root)

    def in_scratch(output: int) -> int:
        """The runtime takes all results from the scratch memory, so a constant is copied there."""
        if g.args[output].kind != "constant":
            return output
        copy = allocate(g, Buffer("plain", g.args[output].size), g.dtypes[output], g.root)
        emitter.copy(output, copy)
        return copy

    def ports(buffers: Sequence[int], avals: Sequence) -> list[Port]:
        return [
            Port(scratch.place(g.origin(x)).start, aval.size, g.dtypes[x].itemsize, aval.ndim)
            for x, aval in zip(buffers, avals, strict=True)
        ]

    outputs = list(map(in_scratch, translation.outputs))
    read = pick(ports(translation.inputs, jaxpr.in_avals), translation.reads)
    written = ports(outputs, jaxpr.out_avals)
    code = ir.function(f"define internal void @kernel({_PARAMETERS}) #0")
    operations = translation.schedule.operations
    chunks_worth_a_thread = 1 + _WORTH_A_THREAD // (1 + operations(g.root, rounds=10))
    module = with_handler(code, scratch.size, g.root.lanes, chunks_worth_a_thread, read, written)
    return Kernel(module, translation.reads, operations(g.root))


class _Scratch:
    """One block of memory for all buffers. The lanes of an element lie side by side in it."""

    def __init__(self, g: Graph) -> None:
        self.g = g
        self.places: dict[int, Place] = {}
        self.size = 0  # in bytes

    def place(self, buffer: int) -> Place:
        if buffer not in self.places:
            lanes = self.g.regions[buffer].lanes
            spacing = self.g.dtypes[buffer].itemsize * lanes
            self.places[buffer] = Place("%scratch", self.size, spacing, lanes)
            self.size += -(-self.g.args[buffer].size * spacing // ALIGNMENT) * ALIGNMENT
        return self.places[buffer]


def _vector_length(jaxpr: ClosedJaxpr) -> int:
    """How many of its floats one of the processor's vectors holds."""
    dtypes = [aval.dtype for aval in (*jaxpr.in_avals, *jaxpr.out_avals)]
    is_single = np.float32 in dtypes and np.float64 not in dtypes
    return _llvm.host().vector_bytes // (4 if is_single else 8)
