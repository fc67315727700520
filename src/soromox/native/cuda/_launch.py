"""From a GPU's kernel to a target that XLA can call, and the call itself."""

import ctypes
import functools
import math
import threading
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np
from jaxtyping import Array

from soromox.native.cpu import _runtime
from soromox.native.cpu._call_frame import with_offsets
from soromox.native.cuda import _driver
from soromox.native.cuda._kernel import THREADS, Kernel, ptx_of
from soromox.native.graph._bindings import dtype_of
from soromox.native.llvm import _llvm

__all__ = ["Target", "register"]

_SCRATCH_SHARE = 1 / 4  # of the memory that a call's arguments and results leave
_DRIVER_FUNCTIONS = (
    *("cuStreamGetCtx", "cuCtxPushCurrent_v2", "cuCtxPopCurrent_v2"),
    *("cuLaunchKernel", "cuGetErrorString"),
)
# XLA passes a handler nothing but its call frame. So this module is linked once for each kernel,
# and each copy has its own plan.
_HANDLER = """
@plan = global { i64, i64, ptr } zeroinitializer
declare ptr @soromox_launch(ptr, ptr)
define ptr @handler(ptr %frame) {
  %error = call ptr @soromox_launch(ptr %frame, ptr @plan)
  ret ptr %error
}
"""

_lock = threading.Lock()
_targets: dict[str, "Target"] = {}


class _Plan(ctypes.Structure):
    """`launcher.ll` reads this as `%Plan`."""

    _fields_ = [
        ("is_batch", ctypes.c_int64),
        ("num_gpus", ctypes.c_int64),
        ("functions", ctypes.POINTER(_driver.Function)),
    ]


class Target:
    """A kernel that is loaded on all of JAX's GPUs, and that XLA knows by its `name`."""

    def __init__(self, name: str, kernel: Kernel, is_batch: bool) -> None:
        self.name, self.scratch = name, kernel.scratch
        ptx = ptx_of(kernel)
        loaded = [_driver.load(ptx, gpu) for gpu in _driver.gpus()]
        self._functions = (_driver.Function * len(loaded))(*loaded)
        _link_launcher()
        code = _runtime.object_code(_HANDLER)
        addresses = _llvm.link(name, [code], ["handler", "plan"], needs=["launcher"])
        plan = _Plan.from_address(addresses["plan"])
        plan.is_batch, plan.num_gpus, plan.functions = is_batch, len(loaded), self._functions
        _runtime.register_handler(name, addresses["handler"], "CUDA")

    def blocks(self, members: int, avals: Sequence) -> int:
        """How many to launch, for arguments and results of these types.

        Each member gets a thread if there is scratch memory for that many. Otherwise the threads
        take several members each. Raises `ValueError` if the batch cannot fit.
        """
        memory = min(gpu.memory for gpu in _driver.gpus())
        arrays = sum(aval.size * dtype_of(aval).itemsize for aval in avals)
        if arrays + self.scratch > memory:
            raise ValueError(
                f"A batch of {members} needs {(arrays + self.scratch) / 1e9:.3g} GB on the GPU, "
                f"which has {memory / 1e9:.3g} GB for XLA. Run it in chunks with "
                "`soromox.simulation.run_batch`, or save fewer rows with a larger `save_dt`."
            )
        affordable = max(int(_SCRATCH_SHARE * (memory - arrays)) // self.scratch, 1)
        wanted = math.ceil(members / THREADS)
        rounds = math.ceil(wanted / affordable)
        return math.ceil(wanted / rounds)

    def call(self, arguments: Sequence[Array], results: Sequence, blocks: int) -> list[Array]:
        """Results of the given types.

        The scratch memory is one more result, so XLA allocates it and knows when it is free again.
        """
        types = [jax.ShapeDtypeStruct(aval.shape, dtype_of(aval)) for aval in results]
        scratch = jax.ShapeDtypeStruct((blocks, self.scratch // 4), np.uint32)
        return list(jax.ffi.ffi_call(self.name, [*types, scratch])(*arguments)[:-1])


def register(kernel: Kernel, is_batch: bool) -> Target:
    """Compile and load a kernel, unless this process has done so already."""
    name = f"{_runtime.PREFIX}cuda_{_llvm.key_of(f'{is_batch} {kernel.module}')}"
    with _lock:
        if name not in _targets:
            _targets[name] = Target(name, kernel, is_batch)
        return _targets[name]


@functools.cache
def _link_launcher() -> None:
    _runtime.start()
    source = with_offsets(Path(__file__).with_name("launcher.ll"), THREADS=THREADS)
    slots = {f"{function}_at": _driver.address_of(function) for function in _DRIVER_FUNCTIONS}
    addresses = _llvm.link(
        "launcher", [_runtime.object_code(source)], list(slots), needs=["runtime"]
    )
    for slot, function in slots.items():
        ctypes.c_void_p.from_address(addresses[slot]).value = function
