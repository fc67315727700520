"""Fused calls among JAX's sharded arrays, whose types say how they lie on a mesh of devices.

Inside `jax.shard_map`, a type also says along which axes of the mesh a value varies, and a loop
that starts from a constant is refused. So our functions are traced without those checks, and the
results of such a call are taken to vary along all the axes that one of its arguments does.
"""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.sharding import ManualAxisType, PartitionSpec

__all__ = [
    "checks_variation",
    "gathered",
    "on_each_device",
    "result_type",
    "unchecked",
    "unvarying",
    "varying_alike",
]


def checks_variation() -> bool:
    """Whether this is inside a `jax.shard_map` with `check_vma` on, as it is by default."""
    return getattr(jax.config, "check_vma", False)


def unchecked() -> contextlib.AbstractContextManager:
    if not checks_variation():
        return contextlib.nullcontext()
    from jax._src.config import _check_vma  # JAX has no public switch for a part of a function.

    return _check_vma(False)


def unvarying(aval: Any) -> Any:
    return aval.update(manual_axis_type=ManualAxisType())


def varying_alike(arrays: Sequence) -> list:
    """The arrays, each marked as varying along all the axes that one of them does."""
    avals = list(map(jax.typeof, arrays))
    missing = [_variation(avals) - _variation([aval]) for aval in avals]
    pairs = zip(arrays, missing, strict=True)
    return [jax.lax.pcast(x, tuple(axes), to="varying") if axes else x for x, axes in pairs]


def result_type(member: Any, arguments: Sequence, batched: Sequence[bool]) -> Any:
    """That of a fused call's result, from its type for one member and those of the arguments."""
    meshes = [aval.sharding.mesh for aval in arguments if not aval.sharding.mesh.empty]
    if meshes and member.sharding.mesh.empty:
        member = member.update(sharding=member.sharding.update(mesh=meshes[0]))
    if any(batched):
        leader = _leader(arguments, batched)
        spec = PartitionSpec(leader.sharding.spec[0], *[None] * member.ndim)
        shape, sharding = (leader.shape[0], *member.shape), leader.sharding.update(spec=spec)
        member = member.update(shape=shape, sharding=sharding)
    if checks_variation():
        member = member.update(manual_axis_type=ManualAxisType(varying=_variation(arguments)))
    return member


def on_each_device(call: Callable, arguments: Sequence, batched: Sequence[bool]) -> Callable | None:
    """`call` on each device's own members, if the types of the arguments spread a batch."""
    sharding = _leader(arguments, batched).sharding if any(batched) else None
    if sharding is None or sharding.spec[0] is None:
        return None
    spread = PartitionSpec(sharding.spec[0])
    specs = tuple(spread if is_batched else PartitionSpec() for is_batched in batched)
    mapped = jax.shard_map(
        call, mesh=sharding.mesh, in_specs=specs, out_specs=spread, check_vma=False
    )
    layouts = [sharding.update(spec=spec) for spec in specs]
    return lambda *args: mapped(*jax.sharding.reshard(list(args), layouts))


def gathered(array: Any) -> Any:
    """With a whole copy on each device, if its type spreads it."""
    sharding = jax.typeof(array).sharding
    if not any(sharding.spec):
        return array
    return jax.sharding.reshard(array, sharding.update(spec=PartitionSpec()))


def _leader(arguments: Sequence, batched: Sequence[bool]) -> Any:
    """The type of an argument with a batch axis; of one that is spread, if there is any."""
    candidates = [aval for aval, is_batched in zip(arguments, batched, strict=True) if is_batched]
    return min(candidates, key=lambda aval: aval.sharding.spec[0] is None)


def _variation(avals: Sequence) -> frozenset:
    return frozenset().union(*(aval.manual_axis_type.varying for aval in avals))
