"""A kernel of the CPU, called from a computation on a GPU.

Each transfer waits for the GPU, so all arguments travel as one array of words, and so do all
results. Words of 32 bits also keep their digits on a thread for which `jax_enable_x64` is off.
"""

import itertools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, UInt32

from soromox.native._precision import Precision
from soromox.native.graph._bindings import dtype_of

__all__ = ["call_on_host"]

Words = UInt32[Array, " words"]


def call_on_host(target: str, arguments: Sequence, results: Sequence) -> Callable[..., list[Array]]:
    """A JAX function that runs the CPU's kernel of that name, on arrays of the given types."""
    arguments, results = (
        [jax.ShapeDtypeStruct(aval.shape, dtype_of(aval)) for aval in avals]
        for avals in (arguments, results)
    )
    precision = Precision.current()

    def on_cpu(words: Words) -> Words:
        return _packed(jax.ffi.ffi_call(target, results)(*_unpacked(words, arguments)))

    def compile_for_the_cpu() -> jax.stages.Compiled:
        with precision.context(), jax.default_device("cpu"):
            return jax.jit(on_cpu).lower(_packed_type(arguments)).compile()

    # A new thread is outside the trace, the mesh and the other contexts of this one.
    with ThreadPoolExecutor(1) as thread:
        compiled = thread.submit(compile_for_the_cpu).result()

    def call(*arrays: Array) -> list[Array]:
        words = jax.pure_callback(lambda x: compiled(x), _packed_type(results), _packed(arrays))
        return _unpacked(words, results)

    return call


def _packed(arrays: Sequence[Array]) -> Words:
    def words_of(x: Array) -> Words:
        x = x.astype(np.int32) if x.dtype.itemsize < 4 else x
        return jax.lax.bitcast_convert_type(x, np.uint32).ravel()

    return jnp.concatenate([jnp.zeros(0, np.uint32), *map(words_of, arrays)])


def _unpacked(words: Words, types: Sequence[jax.ShapeDtypeStruct]) -> list[Array]:
    def array_of(own: Words, kind: jax.ShapeDtypeStruct) -> Array:
        stored = np.dtype(np.int32) if kind.dtype.itemsize < 4 else kind.dtype
        items = own.reshape(kind.size, 2) if stored.itemsize == 8 else own
        return jax.lax.bitcast_convert_type(items, stored).astype(kind.dtype).reshape(kind.shape)

    ends = list(itertools.accumulate(map(_num_words, types)))
    return list(map(array_of, jnp.split(words, ends), types))


def _packed_type(types: Sequence[jax.ShapeDtypeStruct]) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct((sum(map(_num_words, types)),), np.uint32)


def _num_words(kind: jax.ShapeDtypeStruct) -> int:
    return kind.size * max(kind.dtype.itemsize // 4, 1)
