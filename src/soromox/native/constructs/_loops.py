"""Independent repetitions: a loop over SIMD lanes in a kernel, array operations under XLA."""

from collections.abc import Callable, Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from soromox.native._fuse import Closure, call_fused
from soromox.native.constructs._trees import alike, joined, row, take

__all__ = ["map_alike", "map_over", "map_stacked", "sum_by", "sum_over", "sum_over_many"]

_LANES = 8  # of the widest processors, in double precision
_PIECE = 64  # entries, which are few enough to be summed in registers
_MOST_IN_PIECES = 512  # A larger term stays whole and is added by loops, which is less code.


def map_over(f: Callable, xs: PyTree) -> PyTree:
    """`f` on each row of `xs`."""
    return jax.vmap(lambda x: call_fused(f, (x,), {}))(xs)


def sum_over(f: Callable, xs: PyTree) -> PyTree:
    """The sum of `f` over the rows of `xs`."""
    return jax.tree.map(lambda terms: terms.sum(axis=0), map_over(f, xs))


def sum_over_many(f: Callable, xs: PyTree) -> PyTree:
    """`sum_over` for more rows than there are lanes, and for large terms.

    Each lane keeps a running sum of its own rows, so no term is stored.
    """
    count = len(jax.tree.leaves(xs)[0])
    rows = np.arange(-(-count // _LANES) * _LANES).reshape(-1, _LANES).T
    term = Closure(f, take(xs, 0))
    shapes, structure = jax.tree.flatten(term.shapes())

    def in_pieces(tree: PyTree) -> list[list[Array]]:
        cut = lambda x: jnp.split(x.ravel(), [*range(_PIECE, x.size, _PIECE)])
        return [cut(x) if x.size <= _MOST_IN_PIECES else [x] for x in jax.tree.leaves(tree)]

    def add_row(total: list, item: tuple[PyTree, Array]) -> tuple[list, None]:
        x, counts = item
        plus = lambda a, b: a + (b if rows.size == count else jnp.where(counts, b, 0))
        return jax.tree.map(plus, total, in_pieces(term(x))), None

    zeros = lambda: in_pieces([jnp.zeros(x.shape, x.dtype) for x in shapes])
    by_lane = take(xs, np.minimum(rows, count - 1)), rows < count
    sums = sum_over(lambda own: jax.lax.scan(add_row, zeros(), own)[0], by_lane)
    whole = (jnp.concatenate(x).reshape(like.shape) for x, like in zip(sums, shapes, strict=True))
    return jax.tree.unflatten(structure, whole)


def sum_by(
    owners: Int[np.ndarray, " term"], terms: Float[Array, "term ..."], count: int
) -> Float[Array, "count ..."]:
    """For each of `count` owners, the sum of its terms. Those of other owners are left out."""
    if np.array_equal(owners, np.arange(count)):
        return terms
    members = [np.flatnonzero(owners == owner) for owner in range(count)]
    most = max(map(len, members), default=0)
    if not most:
        return jnp.zeros((count, *terms.shape[1:]), terms.dtype)
    table = np.array([np.pad(x, (0, most - len(x)), constant_values=-1) for x in members], np.int32)

    def add(total: Array, member: Array) -> tuple[Array, None]:
        return total + jnp.where(member >= 0, row(terms, jnp.maximum(member, 0)), 0), None

    return map_over(lambda members: jax.lax.scan(add, jnp.zeros_like(terms[0]), members)[0], table)


def map_stacked(f: Callable, trees: Sequence, *xs: PyTree) -> PyTree:
    """`f(tree, *rows of xs)` for each of some trees that are `alike`; stacked."""
    arrays = jax.tree.map(lambda *x: jnp.stack(x), *(eqx.filter(x, eqx.is_array) for x in trees))
    rest = eqx.filter(trees[0], eqx.is_array, inverse=True)
    of_row = lambda row: f(eqx.combine(row[0], rest), *row[1])
    # The indices give the loop its length even if the trees have no arrays.
    return map_over(of_row, (arrays, xs, np.arange(len(trees), dtype=np.int32)))


def map_alike(f: Callable, trees: Sequence) -> PyTree:
    """`f` on each of any trees, stacked. It is traced once for each kind of tree."""
    groups = alike(trees)
    results = [map_stacked(f, [trees[index] for index in group]) for group in groups]
    return take(joined(results), np.argsort(np.concatenate(groups)))
