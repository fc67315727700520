"""A kernel for a GPU, in LLVM's IR. Each thread computes one member of a batch at a time.

A block is a single warp of 32 threads, so a member that needs many steps holds up at most 31
others. No thread waits for what another writes, so the kernel needs no barrier, and its threads
may take different branches.

Arguments are read where XLA has put them, and results are written there. All other buffers lie in
the block's scratch memory. There they are interleaved: the 32 threads' copies of an element lie
side by side, so that a warp reads them all at once. What is the same for all members is kept once,
at the start of the first block's scratch memory. Each thread writes it there before it reads it.
"""

from collections.abc import Sequence
from typing import NamedTuple

from jax.extend.core import ClosedJaxpr

from soromox.native._masks import pick
from soromox.native.cache import _cache
from soromox.native.cuda._elementary import SUBSTITUTES
from soromox.native.cuda._spills import choose_spills
from soromox.native.graph._graph import Buffer, Graph
from soromox.native.graph._memory import allocate
from soromox.native.graph._operations import Unsupported
from soromox.native.graph._scratch import rounded_up
from soromox.native.graph._translation import translate
from soromox.native.llvm import _llvm
from soromox.native.llvm._emit import Emitter
from soromox.native.llvm._frame import Layout, Place
from soromox.native.llvm._ir import Writer

__all__ = ["ENTRY", "OLDEST_GPU", "THREADS", "Kernel", "build", "ptx_of"]

ENTRY = "soromox_kernel"
THREADS = 32  # of a block
# The driver compiles PTX for any GPU of this major compute capability or a later one.
OLDEST_GPU = 7
_PROCESSOR = _llvm.Processor("nvptx64-nvidia-cuda", f"sm_{OLDEST_GPU}0", "+ptx70")
_GLOBAL_MEMORY = 1  # its address space
_MOST_ARRAYS = 500  # A kernel's parameters may take 4096 bytes.
# Each element in the scratch memory has room for one double for each thread. With smaller cells for
# smaller types, a thread that reuses memory would write where another thread may still read.
_CELL = 8 * THREADS


class Kernel(NamedTuple):
    """Its parameters are those that `launcher.ll` passes."""

    module: str  # LLVM IR
    reads: tuple[bool, ...]  # for each of the program's arguments
    scratch: int  # the bytes that one block needs
    operations: int


def build(jaxpr: ClosedJaxpr, batched: Sequence[bool], shows_nan: bool) -> Kernel:
    """For a batch of any size, in which only the `batched` arguments differ between the members.

    Raises `Unsupported`. For `shows_nan`, see `translate`.
    """
    g = Graph(lanes=1, width=1, substitutes=SUBSTITUTES)
    g.saves_memory = True
    translation = translate(g, jaxpr, shows_nan)
    ir = Writer(_GLOBAL_MEMORY, has_c_library=False)
    arrays = _Arrays(g, ir)
    scratch = common = 0  # in bytes

    def one_member() -> list[str]:
        nonlocal scratch, common
        arguments = zip(translation.inputs, batched, translation.reads, strict=True)
        for buffer, is_batched, is_read in arguments:
            if is_read:
                arrays.put_in_next(buffer, is_batched)
        copies = []
        for output in translation.outputs:
            target = g.origin(output)
            # A buffer that is written only once can be the result itself. Others are copied.
            is_written_once = g.args[target].kind in ("gathered", "stacked", "table")
            if not is_written_once or target in arrays.places:
                target = allocate(g, Buffer("plain", g.args[output].size), g.dtypes[output], g.root)
                copies += [(output, target)] if g.args[output].size else []
            arrays.put_in_next(target, is_batched=True)
        shared = pick(translation.inputs, [not is_batched for is_batched in batched])
        layout = Layout(_CELL, arrays.places, choose_spills(translation.schedule, shared))
        emitter = Emitter(translation.schedule, arrays.places, layout, on_cpu=False)
        frame = emitter.root(ir, copies)
        frame.close()
        # It is never empty, so that XLA always allocates the scratch memory.
        common = max(rounded_up(frame.common_size, _CELL), _CELL)
        scratch = common + frame.scratch_size
        return [ir.do("add i64 %member, %all_threads")]

    # A batch with more members than there is scratch memory for takes several rounds.
    is_in_batch = lambda: ir.do("icmp ult i64 %member, %members")
    ir.while_loop(is_in_batch, one_member, {"%member": ("i64", "%first_member")})
    if len(arrays.parameters) > _MOST_ARRAYS:
        raise Unsupported(f"it has more than {_MOST_ARRAYS} arrays as arguments and results")
    operations = translation.schedule.operations(g.root)
    module = _module(ir, arrays.parameters, scratch, common)
    return Kernel(module, translation.reads, scratch, operations)


def ptx_of(kernel: Kernel) -> str:
    """The kernel in NVIDIA's portable assembly language."""
    compile_it = lambda: _llvm.compile_assembly(kernel.module, _PROCESSOR).encode()
    return _cache.cached(_llvm.key_of(repr(_PROCESSOR) + kernel.module), compile_it).decode()


class _Arrays:
    """The buffers of the current member that lie in XLA's arrays."""

    def __init__(self, g: Graph, ir: Writer) -> None:
        self.g, self.ir = g, ir
        self.places: dict[int, Place] = {}
        self.parameters: list[str] = []  # a pointer to each array

    def put_in_next(self, buffer: int, is_batched: bool) -> None:
        """The buffer is this member's row of one more parameter, or all of one that is shared."""
        self.parameters.append(base := f"%array{len(self.parameters)}")
        itemsize = self.g.dtypes[buffer].itemsize
        if is_batched:
            row_bytes = self.g.args[buffer].size * itemsize
            base = self.ir.offset(base, self.ir.do(f"mul i64 %member, {row_bytes}"))
        self.places[buffer] = Place(base, 0, itemsize)


def _module(ir: Writer, arrays: Sequence[str], scratch: int, common: int) -> str:
    """The function around the loop over members. It starts by finding the thread's own place."""
    pointer, prologue = ir.pointer, []
    for name, register in {"thread": "tid", "block": "ctaid", "blocks": "nctaid"}.items():
        function = f"i32 @llvm.nvvm.read.ptx.sreg.{register}.x()"
        ir.globals[f"declare {function}"] = None
        prologue += [f"%{register} = call {function}", f"%{name} = zext i32 %{register} to i64"]
    prologue += [
        f"%all_threads = mul i64 %blocks, {THREADS}",
        f"%earlier_threads = mul i64 %block, {THREADS}",
        "%first_member = add i64 %earlier_threads, %thread",
        f"%earlier_scratch = mul i64 %block, {scratch}",
        f"%after_common = getelementptr i8, {pointer} %common, i64 {common}",
        f"%own_scratch = getelementptr i8, {pointer} %after_common, i64 %earlier_scratch",
        f"%scratch = getelementptr i64, {pointer} %own_scratch, i64 %thread",
    ]
    pointers = [f"{pointer} {name}" for name in (*arrays, "%common")]
    parameters = ", ".join(["i64 %members", *pointers])
    # Without the second bound, NVIDIA's assembler gives a long kernel few registers.
    attributes = f'nounwind "nvvm.maxntid"="{THREADS}" "nvvm.minctasm"="1"'
    return ir.function(f"@{ENTRY}({parameters})", prologue).module("ptx_kernel", attributes)
