"""Primitives that XLA hands to LAPACK or to a routine of its own, in terms of simpler ones."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri
from jaxtyping import Array, PyTree

from soromox.native.graph._operations import Unsupported
from soromox.native.rules import _decompositions, _elimination

__all__ = ["RECIPES"]


def _sort(*operands: Array, dimension: int, num_keys: int, **_: Any) -> list[Array]:
    """Stable, by counting for each key those that come before it."""
    if num_keys > 1 or operands[0].shape[dimension] > 256:
        raise Unsupported("it sorts by several keys, or more than 256 values")
    rows = [jnp.moveaxis(x, dimension, -1)[..., None] for x in operands]
    index, key = jnp.arange(rows[0].shape[-2]), rows[0]
    less = (key.mT < key) | ((key != key) & (key.mT == key.mT))
    rank = jnp.sum(less | (~less.mT & (index < index[:, None])), axis=-1, keepdims=True)
    pick = lambda x: jnp.sum(jnp.where(rank == index, x, 0), axis=-2).astype(x.dtype)
    return [jnp.moveaxis(pick(x), -1, dimension) for x in rows]


def _top_k(x: Array, *, k: int, axis: int = -1, **_: Any) -> list[Array]:
    """Of equal values the first comes first, so they are sorted from the end."""
    axis %= x.ndim
    backwards = [jnp.flip(y, axis) for y in (x, jax.lax.broadcasted_iota("int32", x.shape, axis))]
    ascending = _sort(*backwards, dimension=axis, num_keys=1)
    return [jax.lax.slice_in_dim(jnp.flip(y, axis), 0, k, axis=axis) for y in ascending]


def _convolution(signal: Array, kernel: Array, **params: Any) -> Array:
    """A sum over the kernel's taps, each of which multiplies a shifted signal."""
    signal_axes, kernel_axes, result_axes = params["dimension_numbers"]
    signal, kernel = signal.transpose(signal_axes), kernel.transpose(kernel_axes)
    taps, is_grouped = (
        kernel.shape[2:],
        params["feature_group_count"] * params["batch_group_count"] > 1,
    )
    if is_grouped or math.prod(taps) > 256:
        raise Unsupported("it convolves in groups, or with more than 256 taps")
    edges = zip(params["padding"], params["lhs_dilation"], strict=True)
    padding = [(0, 0, 0), (0, 0, 0), *((low, high, step - 1) for (low, high), step in edges)]
    signal = jax.lax.pad(signal, np.zeros((), signal.dtype), padding)
    gaps, strides = np.array(params["rhs_dilation"]), params["window_strides"]
    spans = np.maximum(np.array(signal.shape[2:]) - gaps * (np.array(taps) - 1), 0)
    dtype = params["preferred_element_type"] or signal.dtype

    def term(tap: tuple[int, ...]) -> Array:
        shifted = signal[:, :, *map(slice, gaps * tap, gaps * tap + spans, strides)]
        weights = kernel[:, :, *tap]
        return jnp.einsum("bi...,oi->bo...", shifted, weights, preferred_element_type=dtype)

    return jnp.transpose(sum(map(term, np.ndindex(taps))), np.argsort(result_axes).tolist())


def _erf_inv(x: Array, **_: Any) -> Array:
    """From the normal distribution's quantile. A step of Newton's restores the digits near zero."""
    y = -jnp.sign(x) * ndtri((1 - jnp.abs(x)) / 2) / math.sqrt(2)
    refined = y - (jax.lax.erf(y) - x) * math.sqrt(math.pi) / 2 * jnp.exp(y**2)
    return jnp.where(jnp.abs(x) < 0.5, refined, y)


def _platform_index(*, platforms: tuple) -> np.int32:
    """The branch of `jax.lax.platform_dependent` that a CPU takes."""
    for branch, names in enumerate(platforms):
        if names is None or "cpu" in names:
            return np.int32(branch)
    raise Unsupported("it has no branch for a CPU")


def _for_each_matrix(f: Callable, rank: int = 2) -> Callable:
    """`f` on each of a stack of matrices, or of arrays of another rank."""

    def recipe(*matrices: Array, **params: Any) -> PyTree:
        if matrices[0].ndim == rank:
            return f(*matrices, **params)
        return jax.lax.map(lambda xs: recipe(*xs, **params), matrices)

    return recipe


RECIPES: dict[str, Callable] = {
    "cholesky": _for_each_matrix(_elimination.cholesky),
    "lu": _for_each_matrix(_elimination.lu),
    "triangular_solve": _for_each_matrix(_elimination.triangular_solve),
    "lu_pivots_to_permutation": _for_each_matrix(_elimination.permutation, rank=1),
    "qr": _for_each_matrix(_decompositions.qr),
    "eigh": _for_each_matrix(_decompositions.eigh),
    "svd": _for_each_matrix(_decompositions.svd),
    "sort": _sort,
    "top_k": _top_k,
    "conv_general_dilated": _convolution,
    "erf_inv": _erf_inv,
    "platform_index": _platform_index,
}
