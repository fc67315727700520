"""Batches too large for one `vmap`: in chunks, over all devices."""

import functools
import numbers
from collections.abc import Callable

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import PyTree

from soromox._base.checks import as_switch, check_callable
from soromox.native.interface import as_function, filtered_jit, runs_gpu_kernels, usable_cores
from soromox.simulation._options import check_fits

__all__ = ["run_batch"]

# The most members, and the most bytes of results, that one device takes at once. The members are
# enough to fill the lanes of a hundred cores, or the threads of a large GPU.
_CPU_CHUNK, _GPU_CHUNK = (1024, 2**26), (65_536, 2**30)
# On the CPU a batch is cut into this many chunks, so that the bar moves, unless cores would idle.
_UPDATES_OF_THE_BAR, _LEAST_MEMBERS_PER_CORE = 50, 64
_SPREAD = PartitionSpec("members")


def run_batch(
    f: Callable, *batches: PyTree, chunk_size: int | None = None, progress: bool = True
) -> PyTree:
    """`jax.vmap(f)(*batches)` in chunks, shared among all devices, with NumPy arrays as results.

    Every leaf of `batches` has a leading axis over the members: states, inputs, params or whole
    robots. Only what `f` returns is stored, so let it reduce a trajectory to what you need.
    Under `jax.distributed`, all processes make the same call, and each gets all the results.

    Args:
        chunk_size: The members that one device takes at once. By default up to 1024, or as many
            as give 64 MB of results. With GPU kernels it is 65,536, or 1 GB.
        progress: Whether to show a bar.
    """
    from tqdm import tqdm

    check_callable("f", f)
    progress = as_switch("progress", progress)
    batches = tuple(np.asarray(x) if isinstance(x, list) else x for x in batches)
    batches = jax.tree.map(np.asarray, batches)
    size = _common_size(batches)
    member = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), batches)
    shapes = jax.eval_shape(lambda *args: f(*args), *member)  # JAX would remember `f` itself.
    member_bytes = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(shapes))
    check_fits(size * member_bytes, f"The result of {size} members", "Let `f` return less.")
    if chunk_size is None:
        chunk_size = _default_chunk_size(size, member_bytes)
    elif not isinstance(chunk_size, numbers.Integral) or chunk_size < 1:
        raise ValueError(f"`chunk_size` must be a positive integer; got {chunk_size!r}.")

    mesh = _mesh()
    # All chunks have one size, so that one compilation serves them.
    rounds = max(-(-size // (chunk_size * mesh.size)), 1)
    width = max(-(-size // (rounds * mesh.size)), 1) * mesh.size
    results = jax.tree.map(lambda x: np.empty((size, *x.shape), x.dtype), shapes)
    with tqdm(total=size, disable=not progress or jax.process_index() > 0) as bar:
        for start in range(0, size, width):
            members = np.minimum(start + np.arange(width), size - 1)
            count = min(width, size - start)
            chunk = _run(
                as_function(f), _distribute(batches, members, NamedSharding(mesh, _SPREAD))
            )
            chunk = multihost_utils.process_allgather(chunk, tiled=True)
            for whole, part in zip(*map(jax.tree.leaves, (results, chunk)), strict=True):
                whole[start : start + count] = part[:count]
            bar.update(count)
    return results


def _mesh() -> Mesh:
    return Mesh(np.array(jax.devices()), "members")


@functools.partial(filtered_jit, widens=None)
def _run(f: Callable, chunk: tuple) -> PyTree:
    specs = dict(mesh=_mesh(), in_specs=_SPREAD, out_specs=_SPREAD, check_vma=False)
    return jax.shard_map(jax.vmap(f), **specs)(*chunk)  # type: ignore[call-overload]


def _default_chunk_size(size: int, member_bytes: int) -> int:
    if runs_gpu_kernels():
        members, most_bytes = _GPU_CHUNK
    else:
        members, most_bytes = _CPU_CHUNK
        # Several machines must agree on the chunks, whatever cores each of them has.
        if jax.process_count() == 1:
            least_members = _LEAST_MEMBERS_PER_CORE * usable_cores()
            members = min(max(size // _UPDATES_OF_THE_BAR, least_members), members)
    return int(np.clip(most_bytes // max(member_bytes, 1), 1, members))


def _common_size(batches: tuple) -> int:
    sizes = {
        f"batches{jax.tree_util.keystr(path)}": leaf.shape[:1]
        for path, leaf in jax.tree.leaves_with_path(batches)
    }
    if len(set(sizes.values())) != 1 or () in sizes.values():
        examples = {size: f"{name} has {size or 'no axis'}" for name, size in sizes.items()}
        raise ValueError(
            "All arrays in `batches` need a leading axis of one size; "
            f"{', '.join(examples.values()) or 'got none'}. Let `f` close over what is shared."
        )
    return next(iter(sizes.values()))[0]


def _distribute(batches: tuple, members: np.ndarray, sharding: NamedSharding) -> tuple:
    def place(leaf: np.ndarray) -> jax.Array:
        shape = len(members), *leaf.shape[1:]
        rows: Callable = lambda part: leaf[members[part[0]]]
        return jax.make_array_from_callback(shape, sharding, rows)

    return jax.tree.map(place, batches)
