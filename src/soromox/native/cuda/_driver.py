"""NVIDIA's driver, through its C interface: the GPUs that JAX uses, and loading PTX onto them.

XLA works in each GPU's primary context, so our code is loaded into that one too.
"""

import contextlib
import ctypes
import functools
from collections.abc import Iterator
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_void_p
from typing import Any, NamedTuple

import jax

from soromox.native._backend import cuda_devices
from soromox.native.cuda._kernel import ENTRY, OLDEST_GPU

__all__ = ["Function", "Gpu", "address_of", "gpus", "load", "version"]

_LIBRARY = "libcuda.so.1"
_OLDEST_DRIVER = 12_000  # CUDA 12.0, as the driver writes it

# The parameters of the functions that Python calls, as in cuda.h. Each returns an error code.
_PARAMETERS: dict[str, list] = {
    "cuInit": [ctypes.c_uint],
    "cuDriverGetVersion": [POINTER(c_int)],
    "cuGetErrorString": [c_int, POINTER(c_char_p)],
    "cuDeviceGet": [POINTER(c_int), c_int],
    "cuDeviceGetAttribute": [POINTER(c_int), c_int, c_int],
    "cuDeviceTotalMem_v2": [POINTER(c_size_t), c_int],
    "cuDevicePrimaryCtxRetain": [POINTER(c_void_p), c_int],
    "cuCtxPushCurrent_v2": [c_void_p],
    "cuCtxPopCurrent_v2": [POINTER(c_void_p)],
    "cuMemGetInfo_v2": [POINTER(c_size_t), POINTER(c_size_t)],
    "cuModuleLoadDataEx": [
        *(POINTER(c_void_p), c_char_p),
        *(ctypes.c_uint, POINTER(c_int), POINTER(c_void_p)),
    ],
    "cuModuleGetFunction": [POINTER(c_void_p), c_void_p, c_char_p],
    "cuFuncGetAttribute": [POINTER(c_int), c_int, c_void_p],
}
# Members of the enumerations CUdevice_attribute, CUfunction_attribute and CUjit_option.
_MULTIPROCESSOR_COUNT, _MAX_THREADS_PER_MULTIPROCESSOR, _COMPUTE_CAPABILITY_MAJOR = 16, 39, 75
_LOCAL_SIZE_BYTES = 3
_ERROR_LOG_BUFFER, _ERROR_LOG_BUFFER_SIZE_BYTES = 5, 6


class Gpu(NamedTuple):
    name: str
    context: int
    memory: int  # the bytes that XLA may use
    threads: int  # that it can hold at once


class Function(ctypes.Structure):
    """A kernel on one GPU. `launcher.ll` reads this as `%Function`."""

    _fields_ = [("context", c_void_p), ("handle", c_void_p)]


def version() -> int:
    """The newest CUDA release that the driver supports, as 1000 · major + 10 · minor."""
    return _ask(c_int, "cuDriverGetVersion")


@functools.cache
def gpus() -> list[Gpu]:
    """Those of JAX in this process. Raises `RuntimeError` if they cannot run our kernels."""
    if (found := version()) < _OLDEST_DRIVER:
        raise RuntimeError(
            f"NVIDIA's driver supports CUDA {found // 1000}.{found % 1000 // 10}, and the kernels "
            f"need {_OLDEST_DRIVER // 1000}.0 or later; update the driver"
        )
    _call("cuInit", 0)
    if not (devices := cuda_devices()):
        raise RuntimeError("JAX has found no NVIDIA GPU")
    return list(map(_describe, devices))


def load(ptx: str, gpu: Gpu) -> Function:
    """The driver compiles the PTX, or finds it in its own cache. The code is never unloaded."""
    log = ctypes.create_string_buffer(4096)
    options = (c_int * 2)(_ERROR_LOG_BUFFER, _ERROR_LOG_BUFFER_SIZE_BYTES)
    values = (c_void_p * 2)(ctypes.addressof(log), len(log) - 1)
    with _in_context_of(gpu):
        try:
            module = _ask(c_void_p, "cuModuleLoadDataEx", ptx.encode(), 2, options, values)
        except RuntimeError as error:
            raise RuntimeError(f"{error}: {log.value.decode(errors='replace')}") from None
        handle = _ask(c_void_p, "cuModuleGetFunction", module, ENTRY.encode())
        _check_room_for_spills(handle, gpu)
    return Function(gpu.context, handle)


def address_of(function: str) -> int | None:
    """Of one of the driver's functions."""
    return ctypes.cast(_library()[function], c_void_p).value


def _describe(device: jax.Device) -> Gpu:
    handle = _ask(c_int, "cuDeviceGet", device.local_hardware_id)
    attribute = lambda which: _ask(c_int, "cuDeviceGetAttribute", which, handle)
    if (capability := attribute(_COMPUTE_CAPABILITY_MAJOR)) < OLDEST_GPU:
        raise RuntimeError(
            f"the {device.device_kind} has compute capability {capability}, and the kernels need "
            f"{OLDEST_GPU} or later"
        )
    total = _ask(c_size_t, "cuDeviceTotalMem_v2", handle)
    return Gpu(
        name=device.device_kind,
        context=_ask(c_void_p, "cuDevicePrimaryCtxRetain", handle),
        memory=(device.memory_stats() or {}).get("bytes_limit") or total,
        threads=attribute(_MULTIPROCESSOR_COUNT) * attribute(_MAX_THREADS_PER_MULTIPROCESSOR),
    )


def _check_room_for_spills(function: int, gpu: Gpu) -> None:
    """Values that do not fit into a thread's registers go to its local memory.

    At a launch, the driver reserves that for all the threads that the GPU can hold, however small
    the batch is, and takes it from the memory that XLA has left free.
    """
    needed = gpu.threads * _ask(c_int, "cuFuncGetAttribute", _LOCAL_SIZE_BYTES, function)
    free = _ask(c_size_t, "cuMemGetInfo_v2", byref(c_size_t()))
    if needed > free:
        raise RuntimeError(
            f"the kernel needs {needed / 1e9:.3g} GB of the GPU's memory outside XLA's share, and "
            f"{free / 1e9:.3g} GB are free; a lower XLA_PYTHON_CLIENT_MEM_FRACTION leaves more"
        )


@contextlib.contextmanager
def _in_context_of(gpu: Gpu) -> Iterator[None]:
    """XLA remembers which context each thread has, so the one from before is put back."""
    _call("cuCtxPushCurrent_v2", gpu.context)
    try:
        yield
    finally:
        _ask(c_void_p, "cuCtxPopCurrent_v2")


def _ask(kind: type, function: str, *arguments: Any) -> Any:
    """Call a function that writes a result of that type through its first parameter."""
    result = kind()
    _call(function, byref(result), *arguments)
    return result.value


def _call(function: str, *arguments: Any) -> None:
    if code := getattr(_library(), function)(*arguments):
        text = c_char_p()
        _library().cuGetErrorString(code, byref(text))
        raise RuntimeError(f"`{function}` gave error {code}, {(text.value or b'unknown').decode()}")


@functools.cache
def _library() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(_LIBRARY)
    except OSError as error:
        raise RuntimeError(f"NVIDIA's driver is not installed: {error}") from None
    for function, parameters in _PARAMETERS.items():
        getattr(library, function).argtypes = parameters
    return library
