"""A kernel for a GPU, in LLVM's IR. Each thread computes one member of a batch at a time.

A block is a single warp of 32 threads, so a member that needs many steps holds up at most 31
others. No thread reads what another has written, so the kernel needs no barrier, and its threads
may take different branches.

Arguments are read where XLA has put them, and results are written there. All other buffers lie in
the block's scratch memory. There they are interleaved: the 32 threads' copies of an element lie
side by side, so that a warp reads them all at once.
"""

from collections.abc import Sequence
from typing import NamedTuple

from jax.extend.core import ClosedJaxpr

from soromox.native import _cache, _llvm
from soromox.native._cuda._elementary import SUBSTITUTES
from soromox.native._emit import Emitter, Place
from soromox.native._graph import Buffer, Graph
from soromox.native._ir import Writer
from soromox.native._memory import allocate
from soromox.native._operations import Unsupported
from soromox.native._translation import translate

__all__ = ["ENTRY", "OLDEST_GPU", "THREADS", "Kernel", "build", "ptx_of"]

ENTRY = "soromox_kernel"
THREADS = 32  # of a block
# The driver compiles PTX for any GPU of this major compute capability or a later one.
OLDEST_GPU = 7
_PROCESSOR = _llvm.Processor("nvptx64-nvidia-cuda", f"sm_{OLDEST_GPU}0", "+ptx70")
_GLOBAL_MEMORY = 1  # its address space
_MOST_ARRAYS = 500  # A kernel's parameters may take 4096 bytes.
_ALIGNMENT = 256  # of each buffer in the scratch memory; it is one double for each thread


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
    translation = translate(g, jaxpr, shows_nan)
    ir = Writer(_GLOBAL_MEMORY, has_c_library=False)
    memory = _Memory(g, ir)
    emitter = Emitter(translation.schedule, ir, memory.place, is_interruptible=False)

    def one_member() -> list[str]:
        arguments = zip(translation.inputs, batched, translation.reads, strict=True)
        for buffer, is_batched, is_read in arguments:
            if is_read:
                memory.put_in_next_array(buffer, is_batched)
        copies = []
        for output in translation.outputs:
            target = g.origin(output)
            # A buffer that is written only once can be the result itself. Others are copied.
            if g.args[target].kind not in ("gathered", "stacked") or target in memory.places:
                target = allocate(g, Buffer("plain", g.args[output].size), g.dtypes[output], g.root)
                copies += [(output, target)] if g.args[output].size else []
            memory.put_in_next_array(target, is_batched=True)
        emitter.statements(g.root)
        for output, target in copies:
            emitter.copy(output, target)
        return [ir.do("add i64 %member, %all_threads")]

    # A batch with more members than there is scratch memory for takes several rounds.
    is_in_batch = lambda: ir.do("icmp ult i64 %member, %members")
    ir.while_loop(is_in_batch, one_member, {"%member": ("i64", "%first_member")})
    if len(memory.arrays) > _MOST_ARRAYS:
        raise Unsupported(f"it has more than {_MOST_ARRAYS} arrays as arguments and results")
    operations = translation.schedule.operations(g.root)
    return Kernel(_module(ir, memory), translation.reads, memory.scratch, operations)


def ptx_of(kernel: Kernel) -> str:
    """The kernel in NVIDIA's portable assembly language."""
    compile_it = lambda: _llvm.compile_assembly(kernel.module, _PROCESSOR).encode()
    return _cache.cached(_llvm.key_of(repr(_PROCESSOR) + kernel.module), compile_it).decode()


class _Memory:
    """Where the buffers of the current member lie."""

    def __init__(self, g: Graph, ir: Writer) -> None:
        self.g, self.ir = g, ir
        self.places: dict[int, Place] = {}
        self.arrays: list[str] = []  # the parameters that point to XLA's arrays
        self.scratch = _ALIGNMENT  # in bytes; it is never empty, so that XLA always allocates it

    def put_in_next_array(self, buffer: int, is_batched: bool) -> None:
        """The buffer is this member's row of one more parameter, or all of one that is shared."""
        self.arrays.append(base := f"%array{len(self.arrays)}")
        itemsize = self.g.dtypes[buffer].itemsize
        if is_batched:
            row_bytes = self.g.args[buffer].size * itemsize
            base = self.ir.offset(base, self.ir.do(f"mul i64 %member, {row_bytes}"))
        self.places[buffer] = Place(base, 0, itemsize)

    def place(self, buffer: int) -> Place:
        if buffer not in self.places:
            itemsize = self.g.dtypes[buffer].itemsize
            spacing = THREADS * itemsize
            self.places[buffer] = Place(f"%scratch{itemsize}", self.scratch, spacing)
            self.scratch += -(-self.g.args[buffer].size * spacing // _ALIGNMENT) * _ALIGNMENT
        return self.places[buffer]


def _module(ir: Writer, memory: _Memory) -> str:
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
        f"%earlier_scratch = mul i64 %block, {memory.scratch}",
        f"%own_scratch = getelementptr i8, {pointer} %scratch, i64 %earlier_scratch",
        # All threads store the same value, so their order does not matter.
        f"store i32 %is_unchecked, {pointer} %wants_check, align 4",
    ]
    for size in (1, 2, 4, 8):
        start = f"getelementptr i{8 * size}, {pointer} %own_scratch, i64 %thread"
        prologue.append(f"%scratch{size} = {start}")
    arrays = [f"{pointer} {name}" for name in (*memory.arrays, "%wants_check", "%scratch")]
    parameters = ", ".join(["i64 %members", "i32 %is_unchecked", *arrays])
    attributes = f'nounwind "nvvm.maxntid"="{THREADS}"'
    return ir.function(f"define ptx_kernel void @{ENTRY}({parameters}) {attributes}", prologue)
