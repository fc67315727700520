"""Fused calls among JAX's sharded arrays, whose types say how they lie on a mesh of devices.

With such types JAX refuses ordinary code, such as a loop that starts from a constant inside
`jax.shard_map`. So a function of ours is traced on plain types, and becomes a single operation.
Its results vary over the devices if one of its arguments does, and a batch stays spread as it is.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
from jax.sharding import AbstractMesh, ManualAxisType, PartitionSpec

__all__ = [
    "are_plain",
    "gathered",
    "has_strict_types",
    "on_each_device",
    "plain",
    "result_type",
    "varying_alike",
    "without_mesh",
]


def has_strict_types(arrays: Sequence) -> bool:
    """Whether they are on a mesh with explicit axes, or in a `shard_map` with `check_vma` on."""
    meshes = [jax.sharding.get_abstract_mesh(), *(jax.typeof(x).sharding.mesh for x in arrays)]
    return _checks_variation() or any(mesh.explicit_axes for mesh in meshes)


def plain(aval: Any) -> Any:
    """The same type, on no mesh."""
    return jax.core.ShapedArray(aval.shape, aval.dtype, aval.weak_type)


def are_plain(avals: Sequence) -> bool:
    return all(aval.sharding.mesh.empty for aval in avals)


@contextlib.contextmanager
def without_mesh(applies: bool = True) -> Iterator[None]:
    """For tracing on plain types."""
    with contextlib.ExitStack() as contexts:
        if applies and not jax.sharding.get_abstract_mesh().empty:
            contexts.enter_context(jax.sharding.use_abstract_mesh(AbstractMesh((), ())))
        if _checks_variation():
            from jax._src.config import _check_vma  # No public switch covers part of a function.

            contexts.enter_context(_check_vma(False))
        yield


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
    if _checks_variation():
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


def _checks_variation() -> bool:
    return getattr(jax.config, "check_vma", False)


def _variation(avals: Sequence) -> frozenset:
    return frozenset().union(*(aval.manual_axis_type.varying for aval in avals))
