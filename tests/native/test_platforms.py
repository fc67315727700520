"""What differs between machines: macOS's symbols, a container's limits, and XLA's version."""

import contextlib
import ctypes
import struct

import jax
import jax.numpy as jnp
import llvmlite.binding as llvm
import numpy as np
import pytest

from soromox import presets
from soromox.native import fuse
from soromox.native.cpu import _machine, _runtime
from soromox.native.cpu._call_frame import OFFSETS
from soromox.native.graph._operations import OPERATIONS
from soromox.native.llvm import _llvm
from soromox.simulation import SystemState
from soromox.simulation._options import check_fits

# Of C99's library, which macOS has in full, and three that LLVM calls only on Apple's systems.
MATH = (
    "sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh exp exp2 expm1 log log1p "
    "log2 pow cbrt erf erfc lgamma fmod nextafter"
)
ON_MACOS = {
    *(f"_{name}{suffix}" for name in MATH.split() for suffix in ("", "f")),
    *("_malloc", "_free", "_memcpy", "_memset", "_bzero", "___sincos_stret", "___chkstk_darwin"),
}


def symbols_of(macho):
    """The names that a Mach-O object defines, and those that it imports."""
    magic, cpu, _, _, commands = struct.unpack_from("<5I", macho)
    assert (magic, cpu) == (0xFEEDFACF, 0x0100000C)  # 64 bits, ARM
    place, defined, imported = 32, set(), set()
    for _ in range(commands):
        kind, size, table, count, strings = struct.unpack_from("<5I", macho, place)
        for entry in range(count) if kind == 2 else ():  # It is the table of symbols.
            name, flags = struct.unpack_from("<IB", macho, table + 16 * entry)
            text = macho[strings + name : macho.index(0, strings + name)].decode()
            (defined if flags & 0x0E else imported).add(text)
        place += size
    return defined, imported


def programs_in(jaxpr):
    for eqn in jaxpr.eqns:
        if "program" in eqn.params:
            yield eqn.params["program"]
        for inner in jax.extend.core.jaxprs_in_params(eqn.params):
            yield from programs_in(inner)


def test_code_builds_for_macos_and_imports_only_what_it_has(monkeypatch):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    mac = _llvm.Processor("arm64-apple-macosx11.0.0", "apple-m1", "")
    monkeypatch.setattr(_llvm, "host", lambda: mac)

    def arithmetic(x):
        binary = {"rem", "pow", "atan2", "nextafter", "max", "min", "add", "sub", "mul", "div"}
        names = [name for name, op in OPERATIONS.items() if op.floating and not op.compares]
        function = lambda name: getattr(jax.lax, name, None) or getattr(jnp, name)
        return [function(name)(*x[: 1 + (name in binary)]) for name in names]

    def everything():
        arm = presets.tendon_arm(1)
        rollout = arm.rollout_to(SystemState(0.0, np.zeros(arm.state_size)), t1=1.0)
        return rollout, [jax.vmap(fuse(arithmetic))(np.ones((3, 2), kind)) for kind in "fd"]

    defined, imported = symbols_of(_llvm.compile_object(_runtime.source(), mac, optimize=True))
    assert "_soromox_run" in defined
    for program in programs_in(jax.make_jaxpr(everything)().jaxpr):
        kernel = program.kernel(is_batch=program.name == "arithmetic")
        objects = [_llvm.compile_object(x, mac) for x in (kernel.module, *kernel.functions)]
        own, needed = (set().union(*sets) for sets in zip(*map(symbols_of, objects), strict=True))
        assert "_handler" in own
        imported |= needed - own - defined
    assert {"_malloc", "_erf", "_erff"} <= imported <= ON_MACOS


def test_a_kernel_answers_with_the_version_of_the_xla_that_asks():
    frame, api, extension, metadata = (ctypes.create_string_buffer(256) for _ in range(4))
    put = lambda into, name, kind, value: struct.pack_into(kind, into, OFFSETS[name][2], value)
    put(frame, "FRAME_API", "Q", ctypes.addressof(api))
    put(frame, "FRAME_EXTENSION", "Q", ctypes.addressof(extension))
    put(extension, "EXTENSION_TYPE", "i", 1)
    put(extension, "EXTENSION_METADATA", "Q", ctypes.addressof(metadata))
    put(api, "API_MAJOR", "i", 5)
    put(api, "API_MINOR", "i", 77)
    pointer = ctypes.c_void_p
    run = ctypes.CFUNCTYPE(pointer, pointer, pointer)(_runtime.address_of("soromox_run"))
    assert run(frame, None) is None
    assert struct.unpack_from("QQii", metadata, OFFSETS["METADATA_VERSION"][2]) == (24, 0, 5, 77)


CONTAINERS = {
    "0::/jobs/7": {
        "jobs/7/memory.max": "max",
        "jobs/7/cpu.max": "max 100000",
        "jobs/memory.max": "3000000",
        "jobs/cpu.max": "50000 100000",
    },
    "4:memory:/docker/7\n3:cpu,cpuacct:/docker/7": {
        "memory/memory.limit_in_bytes": "3000000",
        "cpu/docker/cpu.cfs_quota_us": "-1",
        "cpu/docker/cpu.cfs_period_us": "100000",
        "cpu/cpu.cfs_quota_us": "100000",
        "cpu/cpu.cfs_period_us": "100000",
    },
}


@pytest.mark.parametrize("membership", CONTAINERS, ids=["cgroups 2", "cgroups 1"])
def test_the_limits_of_a_container_hold(membership, tmp_path, monkeypatch):
    check_fits(4e6, "A result", "")
    for name, text in {"membership": membership, **CONTAINERS[membership]}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(_machine, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(_machine, "_GROUPS", tmp_path)
    monkeypatch.setattr(
        "soromox.simulation._options.usable_memory", _machine.usable_memory.__wrapped__
    )
    assert _machine.usable_cores.__wrapped__() == 1
    with pytest.raises(ValueError, match="only 0.003 GB"):
        check_fits(4e6, "A result", "")


@contextlib.contextmanager
def changed(symbol, value, offset=0):
    word = ctypes.c_int64.from_address(_runtime.address_of(symbol) + offset)
    original, word.value = word.value, value
    try:
        yield original
    finally:
        word.value = original


def locks_taken(rounds):
    """By a batch of loops: one for sharing the work, and a second for sleeping until it is done."""
    taken, signature = [], ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)
    spy = signature(lambda *args: taken.append(1) or signature(acquire)(*args))
    with changed("soromox_locks", ctypes.cast(spy, ctypes.c_void_p).value, offset=8) as acquire:
        np.testing.assert_array_equal(count_to(rounds), rounds)
    return len(taken)


count_to = jax.vmap(fuse(lambda n: jax.lax.while_loop(lambda k: k < n, lambda k: k + 1, 0.0)))


def test_a_batch_takes_no_more_threads_than_there_are_usable_cores():
    with changed("soromox_cores", 1) as cores:
        assert cores == _machine.usable_cores()
        assert locks_taken(np.ones(100_000)) == 0
    with changed("soromox_cores", 2):
        assert locks_taken(np.ones(100_000)) > 0


@pytest.mark.skipif(_machine.usable_cores() < 2, reason="It needs a second thread.")
def test_a_thread_that_waits_for_another_sleeps():
    # While the caller is on the first member, another thread usually gets to the longer last one.
    rounds = np.concatenate([[2e6], np.ones(100_000), [6e6]])
    assert any(locks_taken(rounds) == 2 for _ in range(100))
