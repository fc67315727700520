"""LLVM, through llvmlite: from text to object code, and from that to addresses in this process."""

import contextlib
import ctypes
import functools
import hashlib
import sys
import threading
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import llvmlite
import llvmlite.binding as llvm
from llvmlite.binding import ffi

__all__ = [
    "Library",
    "Processor",
    "compile_assembly",
    "compile_object",
    "host",
    "key_of",
    "link",
    "unload",
]

Library: TypeAlias = llvm.ResourceTracker  # It gives the address of an export by its name.

_lock = threading.Lock()  # for the linker and the list of targets, which all threads share
# Threads may still run this code when Python exits, so only `unload` ever frees a library.
_libraries: set[Library] = set()


class Processor(NamedTuple):
    """What code is compiled for, in LLVM's words."""

    triple: str
    name: str
    features: str

    @property
    def vector_bytes(self) -> int:
        """The width of its SIMD registers."""
        features = self.features.split(",")
        return 64 if "+avx512f" in features else 32 if "+avx" in features else 16


@functools.cache
def host() -> Processor:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = ""
    with contextlib.suppress(RuntimeError):  # On some systems LLVM knows only the processor's name.
        features = ",".join(sorted(llvm.get_host_cpu_features().flatten().split(",")))
    return Processor(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def key_of(text: str) -> str:
    """A name for that text, which differs between processors and between releases of llvmlite."""
    described = "\n".join([llvmlite.__version__, *host(), text])
    return hashlib.sha256(described.encode()).hexdigest()[:40]


def compile_object(module: str, processor: Processor, optimize: bool = False) -> bytes:
    """Kernels gain nothing from LLVM's passes, but the runtime's copying loops do.

    Several threads can compile at once.
    """
    with _parsed(module, processor) as (parsed, machine):
        if optimize:
            options = llvm.PipelineTuningOptions(1)
            options.loop_vectorization = options.loop_interleaving = False
            passes = llvm.create_pass_builder(machine, options)
            passes.getModulePassManager().run(parsed, passes)
        return _emit_object(parsed, machine)


def compile_assembly(module: str, processor: Processor) -> str:
    """For any processor that LLVM knows. A GPU's driver takes its code in this form."""
    with _lock:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    with _parsed(module, processor) as (parsed, machine):
        return machine.emit_assembly(parsed)


def link(
    name: str, objects: Sequence[bytes], exports: Sequence[str], needs: Sequence[str] = ()
) -> Library:
    """Load object code as one library, which may call those it `needs`."""
    builder = llvm.JITLibraryBuilder()
    for code in objects:
        builder.add_object_img(code)
    for symbol in exports:
        builder.export_symbol(symbol)
    for other in needs:
        builder.add_jit_library(other)
    with _lock:
        _libraries.add(library := builder.add_current_process().link(_linker(), name))
    return library


def unload(library: Library) -> None:
    """None of its code may be running."""
    with _lock:
        _libraries.remove(library)
        library.close()


@contextlib.contextmanager
def _parsed(module: str, processor: Processor) -> Iterator[tuple[Any, llvm.TargetMachine]]:
    """The verified module, and what compiles it. Neither shares anything with another thread."""
    with (
        _machine(processor) as machine,
        llvm.create_context() as context,
        llvm.parse_assembly(module, context) as parsed,
    ):
        # The layout also says how symbols are spelled, which differs on macOS.
        parsed.triple, parsed.data_layout = machine.triple, str(machine.target_data)
        parsed.verify()
        yield parsed, machine


def _emit_object(parsed: Any, machine: llvm.TargetMachine) -> bytes:
    """`machine.emit_object(parsed)`, without the one lock under which llvmlite makes all calls.

    LLVM needs none for modules with their own contexts and machines.
    """
    unlocked = getattr(ffi.lib.LLVMPY_TargetMachineEmitToMemory, "_cfn", None)
    if unlocked is None:  # Another release of llvmlite may keep it elsewhere.
        return machine.emit_object(parsed)
    with ffi.OutputString() as error:
        if not (buffer := unlocked(machine, parsed, 1, error)):
            raise RuntimeError(str(error))
    try:
        size = ffi.lib.LLVMPY_GetBufferSize(buffer)
        return ctypes.string_at(ffi.lib.LLVMPY_GetBufferStart(buffer), size)
    finally:
        ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)


def _machine(processor: Processor) -> llvm.TargetMachine:
    # The linker that we have on Windows may put code and data any distance apart. For such a
    # linker llvmlite's "jitdefault" writes full addresses, in the ELF format.
    on_windows = "windows" in processor.triple
    reloc, codemodel = ("static", "jitdefault") if on_windows else ("pic", "small")
    return llvm.Target.from_triple(processor.triple).create_target_machine(
        processor.name, processor.features, opt=2, reloc=reloc, codemodel=codemodel, jit=on_windows
    )


@functools.cache
def _linker() -> Any:
    host()
    return llvm.create_lljit_compiler(use_jit_link=sys.platform != "win32")
