"""The first result of each GPU kernel is held against what XLA computes on the CPU."""

import functools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
from jaxtyping import Array, Int, PyTree

from soromox.native import _cache, _llvm
from soromox.native._backend import use_xla
from soromox.native._cuda import _driver
from soromox.native._cuda._launch import Target
from soromox.native._masks import Mask
from soromox.native._program import Program

__all__ = ["check_first_result"]

_SAMPLES = 5  # members, spread over the batch
# A result may differ from XLA's by this many times what rounding does to XLA's own.
_ROUNDING_MARGIN = 100
_NUDGES = (-61, -23, -7, 5, 19, 53)  # relative changes of the arguments, in rounding errors


def check_first_result(
    target: Target,
    program: Program,
    batched: Mask,
    arguments: Sequence[Array],
    results: Sequence[Array],
    is_unchecked: Int[Array, ""],
) -> None:
    """Add the check to the computation that is being traced. It raises if the kernel is wrong.

    A pass is kept in the cache for this kernel, these GPUs and this driver.
    """
    gpus = [gpu.name for gpu in _driver.gpus()]
    key = _llvm.key_of(repr([target.name, gpus, _driver.version()]))
    if _cache.read(key) is not None:
        return
    is_double = jax.enable_x64.value
    reference = jax.jit(lambda *member: program.run(*member))

    def through_xla(member: list[np.ndarray]) -> list[np.ndarray]:
        cpu = jax.local_devices(backend="cpu")[0]
        with use_xla(), jax.enable_x64(is_double), jax.default_device(cpu):
            return list(map(np.asarray, reference(*member)))

    def check(members: list[tuple[list, list]]) -> None:
        # A new thread is outside the mesh and the other contexts of the one that has called back.
        with ThreadPoolExecutor(1) as thread:
            agreed = list(thread.map(lambda member: _agrees(through_xla, *member), members))
        # Rounding can tip a decision, such as that to repeat a step, in a member now and then.
        if 2 * sum(agreed) <= len(agreed):
            raise RuntimeError(
                f"The GPU's kernel of `{program.name}` disagrees with XLA in "
                f"{agreed.count(False)} of the {len(agreed)} members that were checked. "
                "Please report this. SOROMOX_BACKEND=xla runs without kernels."
            )
        target.mark_as_checked()
        _cache.write(key, b"passed")

    def call_back() -> None:
        _call_with_all_digits(check, _sample(batched, arguments, results))

    jax.lax.cond(is_unchecked != 0, call_back, lambda: None)


def _call_with_all_digits(f: Callable, tree: PyTree) -> None:
    """Call back with NumPy arrays. Items of 64 bits travel as pairs of words.

    JAX would cut them to 32 bits if `enable_x64` holds for the user's thread but not for XLA's.
    """
    arrays, structure = jax.tree.flatten(tree)
    types = [(x.dtype, x.shape) for x in arrays]
    split = lambda x: jax.lax.bitcast_convert_type(x, np.uint32) if x.dtype.itemsize == 8 else x

    def receive(*received: Array) -> None:
        pairs = zip(map(np.asarray, received), types, strict=True)
        whole = [x.ravel().view(dtype).reshape(shape) for x, (dtype, shape) in pairs]
        f(jax.tree.unflatten(structure, whole))

    jax.debug.callback(receive, *map(split, arrays))


def _sample(batched: Mask, arguments: Sequence, results: Sequence) -> list[tuple[list, list]]:
    """The arguments and the results of a few members, of the first and the last among them."""
    if not any(batched):
        return [(list(arguments), list(results))]

    def member(index: int) -> tuple[list, list]:
        own = [x[index] if differs else x for x, differs in zip(arguments, batched, strict=True)]
        return own, [x[index] for x in results]

    indices = np.unique(np.linspace(0, len(results[0]) - 1, _SAMPLES).astype(int))
    return list(map(member, indices.tolist()))


def _agrees(through_xla: Callable, arguments: list, found: list) -> bool:
    """Whether a member's results are XLA's, as far as rounding allows.

    Some results are made of rounding, as a solver's error estimate can be. So where the two differ,
    XLA runs again on slightly changed arguments, which shows how much each result is worth.
    """
    expected = through_xla(arguments)
    errors = list(map(_distance, found, expected))
    allowed = np.array(list(map(_tolerance, expected)))
    if np.all(errors <= allowed):
        return True
    for nudge in _NUDGES:
        nudged = through_xla(list(map(functools.partial(_nudged, nudge), arguments)))
        noise = np.array(list(map(_distance, nudged, expected)))
        allowed = np.maximum(allowed, _ROUNDING_MARGIN * noise)
    return bool(np.all(errors <= allowed))


def _tolerance(expected: np.ndarray) -> float:
    """Half the digits of the largest entry. An array of next to nothing counts as zero."""
    if expected.dtype.kind != "f":
        return 0.0
    rounding = float(np.finfo(expected.dtype).eps)
    largest = np.max(np.abs(expected), where=np.isfinite(expected), initial=0)
    return rounding**0.5 * float(largest) + rounding


def _distance(a: np.ndarray, b: np.ndarray) -> float:
    """The largest difference. It is infinite if only one of the two has NaN somewhere."""
    a, b = a.astype(float), b.astype(float)
    differs = (a != b) & ~(np.isnan(a) & np.isnan(b))
    return float(np.max(np.nan_to_num(np.abs(a[differs] - b[differs]), nan=np.inf), initial=0))


def _nudged(roundings: int, x: np.ndarray) -> np.ndarray:
    """Whole numbers stay, since they may be counts."""
    if x.dtype.kind != "f":
        return x
    return np.where(x == np.rint(x), x, x * (1 + roundings * np.finfo(x.dtype).eps)).astype(x.dtype)
