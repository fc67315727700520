"""From LLVM IR to a target that XLA can call."""

import ctypes
import functools
import hashlib
import string
import threading
from collections.abc import Sequence
from importlib import resources
from typing import Any, NamedTuple

import jax
import llvmlite
import llvmlite.binding as llvm

from soromox.native._cache import cached

__all__ = ["OFFSETS", "Port", "address_of", "register", "vector_bytes", "with_handler"]

# name: (struct, field, offset) in xla/ffi/api/c_api.h. A test holds these against the header.
OFFSETS = {
    "FRAME_EXTENSION": ("XLA_FFI_CallFrame", "extension_start", 8),
    "FRAME_API": ("XLA_FFI_CallFrame", "api", 16),
    "FRAME_CONTEXT": ("XLA_FFI_CallFrame", "ctx", 24),
    "FRAME_ARGS": ("XLA_FFI_CallFrame", "args.args", 72),
    "FRAME_RESULTS": ("XLA_FFI_CallFrame", "rets.rets", 112),
    "BUFFER_DATA": ("XLA_FFI_Buffer", "data", 24),
    "BUFFER_RANK": ("XLA_FFI_Buffer", "rank", 32),
    "BUFFER_DIMS": ("XLA_FFI_Buffer", "dims", 40),
    "EXTENSION_TYPE": ("XLA_FFI_Metadata_Extension", "extension_base.type", 8),
    "EXTENSION_METADATA": ("XLA_FFI_Metadata_Extension", "metadata", 24),
    "METADATA_VERSION": ("XLA_FFI_Metadata", "api_version", 8),
    "METADATA_TRAITS": ("XLA_FFI_Metadata", "traits", 32),
    "API_ERROR_CREATE": ("XLA_FFI_Api", "XLA_FFI_Error_Create", 48),
    "API_ERROR_DESTROY": ("XLA_FFI_Api", "XLA_FFI_Error_Destroy", 64),
    "API_SCHEDULE": ("XLA_FFI_Api", "XLA_FFI_ThreadPool_Schedule", 136),
    "API_NUM_THREADS": ("XLA_FFI_Api", "XLA_FFI_ThreadPool_NumThreads", 144),
}

_LONG = 30_000  # instructions
_lock = threading.Lock()  # LLVM's context is not thread-safe
_libraries: dict[str, Any] = {}  # XLA never forgets a target, so its code must stay


class Port(NamedTuple):
    """Where an argument or a result lies in a kernel's scratch memory."""

    offset: int
    items: int
    itemsize: int
    rank: int


def vector_bytes() -> int:
    """The width of this processor's SIMD registers."""
    features = _host()[1].split(",")
    return 64 if "+avx512f" in features else 32 if "+avx" in features else 16


def with_handler(
    kernel: str,
    scratch: int,
    lanes: int,
    grain: int,
    inputs: Sequence[Port],
    outputs: Sequence[Port],
) -> str:
    """A module of `@kernel`, and a `@handler` that runs it. `grain` chunks are worth a thread."""
    ports = [f"i64 {number}" for port in (*inputs, *outputs) for number in port]
    sizes = ", ".join(f"i64 {size}" for size in (scratch, lanes, grain, len(inputs), len(outputs)))
    widths = (f'"{name}-vector-width"="{8 * vector_bytes()}"' for name in ("min-legal", "prefer"))
    # Tuning for some processors adds a scheduling pass that is quadratic in the length of the code.
    tuning = '"tune-cpu"="generic"' if kernel.count("\n") > _LONG else ""
    return f"""{kernel}
@ports = private constant [{len(ports)} x i64] [{", ".join(ports)}]
@plan = private constant {{ptr, i64, i64, i64, i64, i64, ptr}} {{ptr @kernel, {sizes}, ptr @ports}}
declare ptr @soromox_run(ptr, ptr)
define ptr @handler(ptr %frame) {{
  %error = call ptr @soromox_run(ptr %frame, ptr @plan)
  ret ptr %error
}}
attributes #0 = {{ nounwind {" ".join(widths)} {tuning} }}
"""


def register(module: str) -> str:
    """Compile a module, or find it in the cache; give the name of its handler's target."""
    name = f"soromox_{_key(module)}"
    with _lock:
        if name not in _libraries:
            builder = (
                llvm.JITLibraryBuilder().add_object_img(_object(module)).export_symbol("handler")
            )
            library = builder.add_jit_library("runtime").add_current_process().link(_engine(), name)
            handler = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(library["handler"])
            jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(handler), platform="cpu")
            _libraries[name] = library
    return name


@functools.cache
def address_of(symbol: str) -> int:
    """Of something that the runtime exports."""
    with _lock:
        _engine()
        return _libraries["runtime"][symbol]


@functools.cache
def _host() -> tuple[str, str]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


@functools.cache
def _machine() -> llvm.TargetMachine:
    cpu, features = _host()
    target = llvm.Target.from_default_triple()
    return target.create_target_machine(cpu, features, opt=2, reloc="pic", codemodel="small")


@functools.cache
def _engine() -> Any:
    source = string.Template(resources.files(__package__).joinpath("runtime.ll").read_text("utf-8"))
    offsets = {name: offset for name, (_, _, offset) in OFFSETS.items()}
    runtime = _object(source.substitute(offsets, DOUBLES=vector_bytes() // 8), optimize=True)
    engine = llvm.create_lljit_compiler(use_jit_link=True)
    builder = llvm.JITLibraryBuilder().add_object_img(runtime)
    for symbol in ("soromox_run", "soromox_interrupt", "soromox_next_handler"):
        builder.export_symbol(symbol)
    _libraries["runtime"] = builder.add_current_process().link(engine, "runtime")
    return engine


def _key(module: str) -> str:
    text = "\n".join([llvmlite.__version__, llvm.get_default_triple(), *_host(), module])
    return hashlib.sha256(text.encode()).hexdigest()[:40]


def _object(module: str, optimize: bool = False) -> bytes:
    """Kernels gain nothing from LLVM's passes, but the runtime's copying loops do."""

    def build() -> bytes:
        with llvm.create_context() as context, llvm.parse_assembly(module, context) as parsed:
            parsed.verify()
            if optimize:
                passes = llvm.create_pass_builder(_machine(), llvm.PipelineTuningOptions(1))
                passes.getModulePassManager().run(parsed, passes)
            return _machine().emit_object(parsed)

    return cached(_key(module), build)
