"""Keeps only the recently used kernels in memory.

XLA never forgets a target, and does not tell when its last executable is gone. So it is given a
*gate*, a few instructions that stay for good and lead on to the kernel. A kernel that has gone
unused is unloaded, and its gate loads it again if it is ever called.
"""

import collections
import ctypes
import dataclasses
import functools
import itertools
import marshal
import threading
import zlib
from collections.abc import Callable

from soromox.native.llvm import _llvm

__all__ = ["Residence"]

MOST_LOADED = 128  # Each kernel takes a few of the memory maps, of which Linux allows 65,530.
_GATES_PER_LIBRARY = 128

_PASSAGE = """
%State = type { ptr, i64, i64, i64, ptr }

define internal ptr @pass(ptr %frame, ptr %state) noinline nounwind {
entry:
  %callers = getelementptr %State, ptr %state, i64 0, i32 1
  %entered = atomicrmw add ptr %callers, i64 1 seq_cst
  %was_called = getelementptr %State, ptr %state, i64 0, i32 2
  store atomic i64 1, ptr %was_called monotonic, align 8
  br label %look
look:
  %handler = load atomic ptr, ptr %state seq_cst, align 8
  %is_unloaded = icmp eq ptr %handler, null
  br i1 %is_unloaded, label %load, label %call
load:
  %number_at = getelementptr %State, ptr %state, i64 0, i32 3
  %number = load i64, ptr %number_at
  %loader_at = getelementptr %State, ptr %state, i64 0, i32 4
  %loader = load ptr, ptr %loader_at
  call void %loader(i64 %number)
  br label %look
call:
  %error = call ptr %handler(ptr %frame)
  %left = atomicrmw sub ptr %callers, i64 1 seq_cst
  ret ptr %error
}

; Shuts a gate, and gives the number of calls that have already passed it.
define i64 @shut(ptr %state) nounwind {
  store atomic ptr null, ptr %state seq_cst, align 8
  %callers = getelementptr %State, ptr %state, i64 0, i32 1
  %count = load atomic i64, ptr %callers seq_cst, align 8
  ret i64 %count
}
"""
# A gate is too short to gain from optimization, which takes most of the time of compiling it.
_GATE = """
define ptr @gate{k}(ptr %frame) nounwind noinline optnone {{
  %state = getelementptr %State, ptr @states, i64 {k}
  %error = call ptr @pass(ptr %frame, ptr %state)
  ret ptr %error
}}
"""
_Loader = ctypes.CFUNCTYPE(None, ctypes.c_int64)
_Shut = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)


class _State(ctypes.Structure):
    """What a gate shares with Python, as `%State`."""

    _fields_ = (
        ("handler", ctypes.c_void_p),
        ("callers", ctypes.c_int64),
        ("was_called", ctypes.c_int64),
        ("number", ctypes.c_int64),
        ("loader", _Loader),
    )


@dataclasses.dataclass
class _Kernel:
    state: _State
    shut: Callable[[int], int]
    compressed_code: bytes
    library: _llvm.Library | None = None


class Residence:
    """The kernels of this process. `compile_module` gives the object code of LLVM IR."""

    def __init__(self, compile_module: Callable[[str], bytes]) -> None:
        self._compile_module, self._lock = compile_module, threading.RLock()
        self._kernels: list[_Kernel] = []
        self._loaded: collections.deque[_Kernel] = collections.deque()
        self._gates: list[_llvm.Library] = []
        self._loader = _Loader(lambda number: self._load(self._kernels[number]))
        self._serial_numbers = itertools.count()  # LLVM takes no library's name twice.

    def admit(self, code: bytes) -> int:
        """Load a kernel, and give the address under which its handler can be called for good.

        `code` is the marshalled list of its objects.
        """
        with self._lock:
            page, k = divmod(len(self._kernels), _GATES_PER_LIBRARY)
            if page == len(self._gates):
                exports = ["states", "shut", *(f"gate{k}" for k in range(_GATES_PER_LIBRARY))]
                self._gates.append(_llvm.link(self._new_name(), [self._gate_code], exports))
            gates = self._gates[page]
            state = _State.from_address(gates["states"] + k * ctypes.sizeof(_State))
            state.number, state.loader = len(self._kernels), self._loader
            kernel = _Kernel(state, _Shut(gates["shut"]), zlib.compress(code, 1))
            self._make_room()
            self._load(kernel)
            self._kernels.append(kernel)
            return gates[f"gate{k}"]

    @functools.cached_property
    def _gate_code(self) -> bytes:
        states = f"@states = global [{_GATES_PER_LIBRARY} x %State] zeroinitializer\n"
        gates = "".join(_GATE.format(k=k) for k in range(_GATES_PER_LIBRARY))
        return self._compile_module(_PASSAGE + states + gates)

    def _new_name(self) -> str:
        return f"residence {id(self)} {next(self._serial_numbers)}"

    def _load(self, kernel: _Kernel) -> None:
        with self._lock:
            if kernel.library is None:
                code = marshal.loads(zlib.decompress(kernel.compressed_code))
                kernel.library = _llvm.link(self._new_name(), code, ["handler"], needs=["runtime"])
                self._loaded.append(kernel)
            kernel.state.handler = kernel.library["handler"]

    def _make_room(self) -> None:
        """Each kernel that has been called since it was last looked at gets a second chance."""
        for _ in range(len(self._loaded)):
            if len(self._loaded) < MOST_LOADED:
                return
            kernel = self._loaded.popleft()
            state, library = kernel.state, kernel.library
            assert library is not None
            if state.was_called or kernel.shut(ctypes.addressof(state)):
                state.was_called, state.handler = 0, library["handler"]
                self._loaded.append(kernel)
            else:
                kernel.library = None
                _llvm.unload(library)
