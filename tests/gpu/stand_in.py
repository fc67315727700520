"""Run the GPU's path on the CPU: the real lowering, launcher and kernels, with `driver.c`.

A kernel's IR is compiled twice. Its PTX goes to the stand-in driver, which then runs the same IR,
built for this machine.
"""

import contextlib
import ctypes
import functools
import re
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import jax

from soromox.native import _backend, _primitive, use_xla
from soromox.native.cpu import _runtime
from soromox.native.cuda import _driver, _kernel, _launch
from soromox.native.llvm import _llvm

HAS_GPU = _backend.default_platform() == "cuda"
SOURCE = Path(__file__).with_name("driver.c")
_LONGEST_CHECKED = 6000  # lines; the checks of memory make a longer kernel slow to compile
_host_kernels = {}  # PTX → the address of the same kernel on the CPU
_find_kernel = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)(_host_kernels.get)
_register_handler = _runtime.register_handler


def on_gpu(f, *args):
    """`f` compiled for the GPU, or for the stand-in. It must launch a kernel and leave out none."""
    fallbacks = len(_backend.fallbacks)
    lowered = lower(f, *args)
    assert _backend.fallbacks[fallbacks:] == [] and "soromox_cuda_" in lowered.as_text()
    return lowered.compile()


def lower(f, *args, backend="cuda"):
    """As with that value of SOROMOX_BACKEND."""
    traced = jax.jit(lambda *args: f(*args)).trace(*args)
    with mock.patch.object(_backend, "_requested_backend", lambda: backend), _as_a_gpu():
        return traced.lower()


def through_xla(f, *args):
    with use_xla(), jax.default_device("cpu"):
        return jax.device_get(jax.jit(lambda *args: f(*args))(*args))


def variable(name):
    """One of the settings and counters in `driver.c`."""
    return ctypes.c_int64.in_dll(library(), name)


@functools.cache
def library():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "libcuda.so"
        options = ["-shared", "-fPIC", "-O1", "-Wall", "-Werror", f"-I{jax.ffi.include_dir()}"]
        subprocess.run(["cc", *options, SOURCE, "-o", path], check=True)
        loaded = ctypes.CDLL(path)
    hook = ctypes.c_void_p.in_dll(loaded, "kernel_of")
    hook.value = ctypes.cast(_find_kernel, ctypes.c_void_p).value
    return loaded


@contextlib.contextmanager
def _as_a_gpu():
    if HAS_GPU:
        yield
        return
    devices = [
        SimpleNamespace(local_hardware_id=k, device_kind="stand-in", memory_stats=lambda: None)
        for k in range(2)
    ]
    # A library that is loaded already is found by its name, though its file is gone.
    with (
        mock.patch.multiple(_driver, _LIBRARY=library()._name, cuda_devices=lambda: devices),
        mock.patch.object(_launch, "ptx_of", _compile_for_both),
        mock.patch.object(_runtime, "register_handler", _register_with_a_stream),
        mock.patch.dict(_primitive._KERNEL_CALLS, cpu=_primitive._KERNEL_CALLS["cuda"]),
    ):
        yield


def _register_with_a_stream(name, handler, platform):
    if platform == "CUDA":
        call = f"call ptr {_pointer('stand_in_call')}(ptr inttoptr (i64 {handler} to ptr), ptr %0)"
        module = f"define ptr @run(ptr) {{\n%error = {call}\nret ptr %error\n}}"
        handler = _link(f"{name}_with_stream", _llvm.compile_object(module, _llvm.host()))
    _register_handler(name, handler, "cpu")


def _compile_for_both(kernel):
    ptx = _kernel.ptx_of(kernel)
    if ptx.encode() not in _host_kernels:
        code = _runtime.object_code(for_the_host(kernel.module))
        _host_kernels[ptx.encode()] = _link(f"on_host_{len(_host_kernels)}", code)
    return ptx


def for_the_host(module):
    """The kernel as a function `@run`, which is told which thread it is."""
    parameters = re.search(rf"@{_kernel.ENTRY}\((.*)\) nounwind", module)[1]
    registers = "i32 %tid, i32 %ctaid, i32 %nctaid"
    module = module.replace(f"({parameters})", f"({parameters}, {registers})")
    module = re.sub(r"(?m)^.*@llvm\.nvvm\..*", "", module).replace("ptx_kernel", "internal")
    lines = [f"define void @run(ptr %addresses, {registers}) {{"]
    for k, parameter in enumerate(parameters.split(", ")):
        kind, name = parameter.rsplit(" ", 1)
        lines += [
            f"{name}_slot = getelementptr ptr, ptr %addresses, i64 {k}",
            f"{name}_at = load ptr, ptr {name}_slot",
            f"{name} = load {kind}, ptr {name}_at",
        ]
    if module.count("\n") <= _LONGEST_CHECKED:
        for table, size in re.findall(r"(@\w+) = .* constant \[(\d+) x i8\]", module):
            lines.append(f"call void {_pointer('stand_in_table')}({_GLOBAL} {table}, i64 {size})")
        module = _ACCESS.sub(functools.partial(_reported, _common_addresses(module)), module)
    lines += [f"call void @{_kernel.ENTRY}({parameters}, {registers})", "ret void", "}"]
    return "\n".join([module, *lines])


_GLOBAL = "ptr addrspace(1)"
_ACCESS = re.compile(
    r"^(store|\S+ = load) .*, ptr addrspace\(1\) (%t\d+), align (\d)$", re.MULTILINE
)


def _common_addresses(module):
    """Those of the values that all members share. Every thread writes them."""
    common = {"%common"}
    for address, base in re.findall(r"(%t\d+) = getelementptr i8, \S+ \S+ (%\w+),", module):
        if base in common:
            common.add(address)
    return common


def _reported(common, access):
    kind, address, size = access.groups()
    is_own_store = kind == "store" and address not in common
    arguments = f"{_GLOBAL} {address}, i64 {size}, i32 {int(is_own_store)}"
    return f"call void {_pointer('stand_in_access')}({arguments})\n{access[0]}"


def _pointer(function):
    return f"inttoptr (i64 {ctypes.cast(library()[function], ctypes.c_void_p).value} to ptr)"


def _link(name, code):
    return _llvm.link(name, [code], ["run"])["run"]
