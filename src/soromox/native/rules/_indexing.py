"""Slices and updates at positions that may be constant or known only at run time."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax.lax import GatherScatterMode
from numpy.lib.stride_tricks import sliding_window_view

from soromox.native.graph._graph import BOOL, INDEX, Graph, Ids
from soromox.native.graph._memory import constants, row_at
from soromox.native.rules._regions import elementwise, unrolled

__all__ = ["clamp_index", "dynamic_slice", "dynamic_update_slice", "gather", "scatter"]

Starts = dict[int, int]  # axis → the node at which a window starts along it


def dynamic_slice(g: Graph, dtype: np.dtype, x: Ids, *starts: Ids, slice_sizes: tuple) -> Ids:
    clamped, _ = _clamp(g, dict(enumerate(map(int, starts))), x.shape, slice_sizes)
    return _window(g, x, clamped, slice_sizes)


def dynamic_update_slice(g: Graph, dtype: np.dtype, x: Ids, update: Ids, *starts: Ids) -> Ids:
    clamped, _ = _clamp(g, dict(enumerate(map(int, starts))), x.shape, update.shape)
    return _update(g, x.copy(), clamped, update, lambda old, new: new, g.constant(True, BOOL))


def gather(
    g: Graph,
    dtype: np.dtype,
    x: Ids,
    indices: Ids,
    *,
    dimension_numbers: Any,
    slice_sizes: tuple,
    **params: Any,
) -> Ids:
    dims, windows = dimension_numbers, []
    dropped = (*dims.collapsed_slice_dims, *dims.operand_batching_dims)
    batching = dict(zip(dims.operand_batching_dims, dims.start_indices_batching_dims, strict=True))
    for _, starts in _starts(g, indices, dims.start_index_map, batching):
        clamped, inside = _clamp(g, starts, x.shape, slice_sizes)
        window = _window(g, x, clamped, slice_sizes).squeeze(dropped)
        if params["mode"] == GatherScatterMode.FILL_OR_DROP:
            window = elementwise(
                g, g.select, np.array(inside), window, constants(g, params["fill_value"], dtype)
            )
        windows.append(window)
    result = np.array(windows).reshape((*indices.shape[:-1], *windows[0].shape))
    return np.moveaxis(result, range(indices.ndim - 1, result.ndim), dims.offset_dims)


def scatter(
    combine: Callable, g: Graph, dtype: np.dtype, x: Ids, indices: Ids, updates: Ids, **params: Any
) -> Ids:
    dims, x = params["dimension_numbers"], x.copy()
    dropped = (*dims.inserted_window_dims, *dims.operand_batching_dims)
    batching = dict(
        zip(dims.operand_batching_dims, dims.scatter_indices_batching_dims, strict=True)
    )
    updates = np.moveaxis(updates, dims.update_window_dims, range(indices.ndim - 1, updates.ndim))
    for position, starts in _starts(g, indices, dims.scatter_dims_to_operand_dims, batching):
        update = np.expand_dims(updates[position], dropped)
        clamped, inside = _clamp(g, starts, x.shape, update.shape)
        if params["mode"] == GatherScatterMode.CLIP:
            inside = g.constant(True, BOOL)
        x = _update(g, x, clamped, update, functools.partial(combine, g), inside)
    return x


def clamp_index(g: Graph, index: int, last: int) -> int:
    """The node of an index that has been moved into [0, last]."""
    not_negative = g.apply("max", g.convert(index, INDEX), g.constant(0, INDEX))
    return g.apply("min", not_negative, g.constant(last, INDEX))


def _starts(
    g: Graph, indices: Ids, axes: Sequence[int], batching: dict[int, int]
) -> list[tuple[tuple, Starts]]:
    """For each index vector of a gather or scatter, its position and where its window starts."""
    return [
        (
            position,
            dict(zip(axes, indices[position].tolist(), strict=True))
            | {axis: g.constant(position[along], INDEX) for axis, along in batching.items()},
        )
        for position in np.ndindex(indices.shape[:-1])
    ]


def _clamp(g: Graph, starts: Starts, shape: tuple, sizes: tuple) -> tuple[Starts, int]:
    """The starts moved so that the window fits, and whether it did already."""
    clamped, inside = {}, g.constant(True, BOOL)
    for axis, start in starts.items():
        start, limit = g.convert(start, INDEX), shape[axis] - sizes[axis]
        if start in g.values or limit == 0:
            clamped[axis] = g.constant(min(max(g.values.get(start, 0), 0), limit), INDEX)
        else:
            clamped[axis] = clamp_index(g, start, limit)
        if clamped[axis] != start:
            inside = g.select(g.apply("eq", start, clamped[axis]), inside, g.constant(False, BOOL))
    return clamped, inside


def _constant_slices(g: Graph, starts: Starts, sizes: tuple) -> tuple[tuple, Starts]:
    """The slices along axes whose start is constant, and the other starts."""
    moving = {axis: start for axis, start in starts.items() if start not in g.values}
    first = [g.values.get(starts.get(axis, -1), 0) for axis in range(len(sizes))]
    slices = [
        slice(None) if axis in moving else slice(a, a + n)
        for axis, (a, n) in enumerate(zip(first, sizes, strict=True))
    ]
    return (*slices, ...), moving


def _window(g: Graph, x: Ids, starts: Starts, sizes: tuple) -> Ids:
    slices, moving = _constant_slices(g, starts, sizes)
    x = x[slices]
    for axis, start in moving.items():
        windows = sliding_window_view(np.moveaxis(x, axis, 0), sizes[axis], axis=0)
        x = np.moveaxis(row_at(g, windows, start), -1, axis)
    return x


def _update(g: Graph, x: Ids, starts: Starts, update: Ids, combine: Callable, enabled: int) -> Ids:
    """Changes `x` in place. A moving window is a choice between old and new in every element."""
    slices, moving = _constant_slices(g, starts, update.shape)
    for offsets in itertools.product(*(range(update.shape[axis]) for axis in moving)):
        is_updated, part = np.array(enabled), update
        for (axis, start), offset in zip(moving.items(), offsets, strict=True):
            places = constants(g, np.arange(x.shape[axis]) - offset, INDEX)
            here = unrolled(functools.partial(g.apply, "eq", start), places)
            here = here.reshape(-1, *[1] * (x.ndim - axis - 1))
            is_updated = elementwise(
                g, g.select, is_updated, here, np.array(g.constant(False, BOOL))
            )
            part = part.take([offset], axis)
        x[slices] = elementwise(
            g,
            lambda is_updated, old, new: g.select(is_updated, combine(old, new), old),
            is_updated,
            x[slices],
            part,
        )
    return x
