"""The primitives that only rearrange an array. On arrays of ids they cost nothing at run time."""

from collections.abc import Callable
from typing import Any

import numpy as np

from soromox.native.graph._graph import Ids

__all__ = ["MOVES"]


def _broadcast_in_dim(x: Ids, shape: tuple, broadcast_dimensions: tuple, **_: Any) -> Ids:
    sizes = dict(zip(broadcast_dimensions, x.shape, strict=True))
    x = x.transpose(np.argsort(broadcast_dimensions).astype(int))
    return np.broadcast_to(x.reshape([sizes.get(axis, 1) for axis in range(len(shape))]), shape)


def _slice(x: Ids, start_indices: tuple, limit_indices: tuple, strides: tuple | None) -> Ids:
    return x[tuple(map(slice, start_indices, limit_indices, strides or (1,) * x.ndim))]


def _pad(x: Ids, fill: Ids, padding_config: tuple) -> Ids:
    for axis, (low, high, interior) in enumerate(padding_config):
        x = np.moveaxis(x, axis, 0)
        size = low + high + len(x) + max(len(x) - 1, 0) * interior
        places = low + (interior + 1) * np.arange(len(x))
        inside, padded = (places >= 0) & (places < size), np.full((size, *x.shape[1:]), fill)
        padded[places[inside]] = x[inside]
        x = np.moveaxis(padded, 0, axis)
    return x


# (*arrays, **params) -> array or list of arrays.
MOVES: dict[str, Callable] = {
    **dict.fromkeys(("copy", "copy_p", "stop_gradient", "name"), lambda x, **_: x),
    **dict.fromkeys(("reshard", "sharding_constraint"), lambda x, **_: x),
    **dict.fromkeys(("optimization_barrier", "device_put"), lambda *xs, **_: list(xs)),
    "broadcast_in_dim": _broadcast_in_dim,
    "concatenate": lambda *xs, dimension: np.concatenate(xs, dimension),
    "pad": _pad,
    "reshape": lambda x, new_sizes, dimensions, **_: (
        x.transpose(dimensions) if dimensions else x
    ).reshape(new_sizes),
    "rev": lambda x, dimensions: np.flip(x, dimensions),
    "slice": _slice,
    "split": lambda x, sizes, axis: np.split(x, np.cumsum(sizes)[:-1], axis),
    "squeeze": lambda x, dimensions: np.squeeze(x, dimensions),
    "stack": lambda *xs, axis: np.stack(xs, axis),
    "tile": lambda x, reps: np.tile(x, reps),
    "transpose": lambda x, permutation: x.transpose(permutation),
    "unstack": lambda x, axis: list(np.moveaxis(x, axis, 0)),
}
