"""From LLVM IR to a target that XLA can call."""

import ctypes
import functools
import marshal
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import jax

from soromox.native.cache import _cache
from soromox.native.cache._recent import Recent
from soromox.native.cpu._call_frame import with_offsets
from soromox.native.cpu._machine import usable_cores
from soromox.native.cpu._residence import Residence
from soromox.native.llvm import _llvm

__all__ = [
    "PREFIX",
    "Port",
    "address_of",
    "object_code",
    "register",
    "register_handler",
    "restore",
    "source",
    "start",
    "with_handler",
]

PREFIX = "soromox_"  # of the name of every target
_MOST_FUNCTIONS = 256  # whose object code stays in memory; each takes some tens of kilobytes
_MOST_THREADS = 8  # that compile at once; a kernel has few more long functions than that
_EXPORTS = ("run", "interrupt", "next_handler", "cores", "locks", "gauge")
# Python's locks put a thread to sleep on every system, and need no interpreter.
_LOCK_FUNCTIONS = ("allocate_lock", "acquire_lock", "release_lock", "free_lock")

_lock = threading.RLock()
_targets: set[str] = set()
_functions: Recent[bytes] = Recent(_MOST_FUNCTIONS)
_residence = Residence(lambda module: object_code(module))


class Port(NamedTuple):
    """Where an argument or a result lies in a kernel's scratch memory."""

    offset: int
    items: int
    itemsize: int
    rank: int


def with_handler(
    kernel: str,
    scratch: int,
    lanes: int,
    chunks_worth_a_thread: int,
    inputs: Sequence[Port],
    outputs: Sequence[Port],
) -> str:
    """A module of `@kernel`, and a `@handler` that runs it. `scratch` is in bytes.

    A chunk is as many members of a batch as there are `lanes`. The handler wakes one thread for
    each `chunks_worth_a_thread` of them.
    """
    ports = [f"i64 {number}" for port in (*inputs, *outputs) for number in port]
    sizes = ", ".join(
        f"i64 {size}" for size in (scratch, lanes, chunks_worth_a_thread, len(inputs), len(outputs))
    )
    return f"""{kernel}
@ports = private constant [{len(ports)} x i64] [{", ".join(ports)}]
@plan = private constant {{ptr, i64, i64, i64, i64, i64, ptr}} {{ptr @kernel, {sizes}, ptr @ports}}
declare ptr @soromox_run(ptr, ptr)
define ptr @handler(ptr %frame) {{
  %error = call ptr @soromox_run(ptr %frame, ptr @plan)
  ret ptr %error
}}
"""


def register(module: str, functions: Sequence[str] = ()) -> str:
    """Compile a module, or find it in the cache; give the name of its handler's target.

    `functions` are the modules of all that it calls. Their names are hashes of their texts, so the
    module alone identifies the whole.
    """
    build = lambda: marshal.dumps(_compile_kernel(module, functions))
    name = PREFIX + (key := _llvm.key_of(module))
    with _lock:
        if name not in _targets:
            _link(name, _cache.cached(key, build))
    return name


def restore(name: str) -> bool:
    """Register a target that an earlier process has compiled, if it is still in the cache."""
    with _lock:
        if name not in _targets and (code := _cache.read(name.removeprefix(PREFIX))):
            _link(name, code)
        return name in _targets


def address_of(symbol: str) -> int:
    """Of something that the runtime exports."""
    with _lock:
        return start()[symbol]


def source() -> str:
    """The runtime's LLVM IR."""
    doubles = _llvm.host().vector_bytes // 8
    return with_offsets(
        Path(__file__).with_name("runtime.ll"), DOUBLES=doubles, SINGLES=2 * doubles
    )


@functools.cache
def start() -> _llvm.Library:
    """Load the runtime, and give the addresses of its exports."""
    code = object_code(source(), optimize=True)
    addresses = _llvm.link("runtime", [code], [PREFIX + name for name in _EXPORTS])
    ctypes.c_int64.from_address(addresses["soromox_cores"]).value = usable_cores()
    table = (ctypes.c_void_p * len(_LOCK_FUNCTIONS)).from_address(addresses["soromox_locks"])
    for place, name in enumerate(_LOCK_FUNCTIONS):
        table[place] = ctypes.cast(ctypes.pythonapi[f"PyThread_{name}"], ctypes.c_void_p)
    return addresses


def register_handler(name: str, address: int, platform: str) -> None:
    """Tell XLA which function to call for the target of that name."""
    handler = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(address)
    jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(handler), platform=platform)


def _compile_kernel(module: str, functions: Sequence[str]) -> list[bytes]:
    """The object code of the module and of its functions, compiled on several cores.

    Kernels have many functions in common, as a rollout has with its derivatives.
    """
    keys = {function: _llvm.key_of(function) for function in functions}
    codes = {text: code for text, key in keys.items() if (code := _functions.get(key))}
    # The longest come first, so that no core is left with one of them at the end.
    missing = sorted([module, *(keys.keys() - codes.keys())], key=len, reverse=True)
    arguments = _llvm.compile_object, missing, [_llvm.host()] * len(missing)
    with ThreadPoolExecutor(min(usable_cores(), _MOST_THREADS)) as threads:
        try:
            compiled = (threads.map if len(missing) > 1 else map)(*arguments)
        except RuntimeError:  # Python starts no threads once its main thread has ended.
            compiled = map(*arguments)
        codes.update(zip(missing, compiled, strict=True))
    return [codes[module], *(_functions.put(keys[text], codes[text]) for text in functions)]


def _link(name: str, code: bytes) -> None:
    start()
    register_handler(name, _residence.admit(code), "cpu")
    _targets.add(name)


def object_code(module: str, optimize: bool = False) -> bytes:
    """A module compiled for this processor, from the cache if it is there."""
    build = lambda: _llvm.compile_object(module, _llvm.host(), optimize)
    return _cache.cached(_llvm.key_of(module), build)
