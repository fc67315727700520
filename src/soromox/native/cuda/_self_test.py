"""A trial of the whole way from XLA onto the GPU and back, once in each process."""

from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from soromox.native._backend import cuda_devices
from soromox.native.cuda._kernel import build
from soromox.native.cuda._launch import register

__all__ = ["run_self_test"]

_MEMBERS, _BLOCKS = 150, 2  # so that threads take several members, and the last block is not full


def run_self_test() -> None:
    """Raise if kernels cannot be trusted on this GPU."""
    # A new thread is outside the trace, the mesh and the other contexts of this one.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(_run_a_batch).result()


def _decay(rounds: Int[Array, ""], start: Float[Array, " many"]) -> list[Array]:
    """It has a loop in which threads part ways, an array in scratch memory, and a table."""
    rates = np.linspace(0.01, 0.02, len(start), dtype=np.float32)
    step = lambda _, x: x * jnp.exp(-x * rates)
    return [jax.lax.fori_loop(0, rounds, step, start), rounds > 3]


def _run_a_batch() -> None:
    rounds = np.arange(_MEMBERS, dtype=np.int32) % 7
    start = np.linspace(1, 2, 100, dtype=np.float32)
    jaxpr = jax.make_jaxpr(_decay)(rounds[0], start)
    target = register(build(jaxpr, batched=(True, False), shows_nan=False), is_batch=True)
    with jax.default_device(next(iter(cuda_devices()), None)):
        expected = jax.jit(jax.vmap(_decay, (0, None)))(rounds, start)
        found = jax.jit(lambda *arrays: target.call(arrays, expected, _BLOCKS))(rounds, start)
    if not all(np.allclose(a, b, rtol=1e-4) for a, b in zip(found, expected, strict=True)):
        raise RuntimeError("a kernel gave wrong numbers")
