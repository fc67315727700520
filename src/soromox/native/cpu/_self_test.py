"""A trial of the whole way from XLA into a kernel and back, once for each installation."""

import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import jaxlib.version
import numpy as np

from soromox.native.cache import _cache
from soromox.native.cpu import _runtime
from soromox.native.cpu._call_frame import check_offsets
from soromox.native.cpu._runtime import Port
from soromox.native.llvm import _llvm

__all__ = ["pass_once"]

# The remainder of two floats, which also shows that the C library's functions are found.
_KERNEL = """
declare float @fmodf(float, float)
define internal void @kernel(ptr %scratch, ptr %interrupts, i64 %interrupts_at_start) {
  %divisor_at = getelementptr i8, ptr %scratch, i64 64
  %result_at = getelementptr i8, ptr %scratch, i64 128
  %dividend = load float, ptr %scratch
  %divisor = load float, ptr %divisor_at
  %result = call float @fmodf(float %dividend, float %divisor)
  store float %result, ptr %result_at
  ret void
}
"""


def pass_once() -> None:
    """Raise if kernels cannot be trusted here. A pass is kept in the cache."""
    installation = [sys.version, jax.__version__, jaxlib.version.__version__, _runtime.source()]
    key = _llvm.key_of("\n".join(installation))
    if _cache.read(key) is None:
        check_offsets()
        # A new thread is outside the trace, the mesh and the other contexts of this one.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(_run_a_batch).result()
        _cache.write(key, b"passed")


def _run_a_batch() -> None:
    dividend, divisor, result = (Port(offset, 1, 4, 0) for offset in (0, 64, 128))
    module = _runtime.with_handler(_KERNEL, 192, 1, 1, [dividend, divisor], [result])
    dividends = np.arange(100, dtype=np.float32)
    call = jax.ffi.ffi_call(_runtime.register(module), jax.ShapeDtypeStruct((100,), np.float32))
    arguments = jax.device_put((dividends, np.float32(7)), jax.local_devices(backend="cpu")[0])
    if not np.array_equal(jax.device_get(call(*arguments)), dividends % 7):
        raise RuntimeError("a kernel gave wrong numbers")
