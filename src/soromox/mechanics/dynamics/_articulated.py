"""Solve (M + B) x = τ in time linear in the number of elements, where B is made of `Block`s.

This is Featherstone's articulated-body algorithm, split into a factorisation and its use. From the
leaves to the roots, each element's coordinates are eliminated from its equations

    [ I  U ] [ a ]   [ wrench on its base ]
    [ V  D ] [ x ] = [ τ                  ],

where a is the acceleration of its base and x that of its own coordinates. I is the inertia of the
element and of all that it carries, D is the mass matrix of its own coordinates, and U and V couple
the two. Eliminating x leaves the articulated inertia I − U D⁻¹ V, which passes to the parent.

See Featherstone, Rigid Body Dynamics Algorithms (2008), chapter 7. Unlike there, V need not be Uᵀ,
because the slope of friction is not symmetric.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from soromox.mechanics.chain._chain import Chain
from soromox.mechanics.chain._spatial import Coordinates, Scalar, Twist, Wrench, symmetric
from soromox.mechanics.chain._sweep import MassSums, Sweep
from soromox.mechanics.chain._walks import Link, Links, inward, outward
from soromox.mechanics.dynamics._dynamics import wrench_on_carrier
from soromox.native.interface import map_over, row

__all__ = ["Block", "Factors", "factorize", "solve"]

Square = Float[Array, "k k"]

_UNROLLED = 16  # Up to this size, a symmetric elimination is straight code, which keeps its zeros.


class Block(NamedTuple):
    """What is added to the equations of one element. Either part may be None.

    `own` adds to D, and is symmetric. `whole` adds to [[I, U], [V, D]], and need not be.
    """

    own: Square | None = None
    whole: Float[Array, "6+k 6+k"] | None = None


class Pivot(NamedTuple):
    """The factors that eliminate one element's coordinates, with D⁻¹ = `second` `scale` `first`.

    A symmetric D = L diag(d) Lᵀ has `first` = L⁻¹, `scale` = 1 / d and `second` = L⁻ᵀ. Otherwise
    `first` is the whole of D⁻¹.
    """

    first: Square
    scale: Float[Array, " k"]  # a diagonal matrix
    second: Square
    coupling: Float[Array, "k 6"]  # `first` V
    reaction: Float[Array, "6 k"]  # U `second`


class _FromChildren(NamedTuple):
    """What the articulated inertias of an element's children add to its equations."""

    I: Float[Array, "6 6"]
    U: Float[Array, "6 k"]
    V: Float[Array, "k 6"] | None  # None if it is Uᵀ
    D: Square


class Factors(NamedTuple):
    """A factorised matrix. `pivots` has an entry for each run, stacked over its elements."""

    links: Links
    pivots: list[Pivot]


def factorize(sweep: Sweep, blocks: Sequence[Block] | None = None) -> Factors:
    """Factorise M + B. `blocks` holds B, with an entry for each run, stacked over its elements."""
    chain = sweep.chain
    blocks = [Block()] * len(chain.runs) if blocks is None else blocks
    is_symmetric = all(block.whole is None for block in blocks)

    def to_carrier(inertia: Float[Array, "6 6"], link: Link) -> _FromChildren:
        """Move a child's articulated inertia to the base of the element that carries it."""
        child, S = link
        inertia = inertia * np.outer(chain.mask, chain.mask)
        if is_symmetric:
            I = child.inertia_to_parent(symmetric(inertia))
        else:
            I = child.wrench_to_parent(child.wrench_to_parent(inertia).T).T
        U = I @ S
        return _FromChildren(I, U, None if is_symmetric else S.T @ I, S.T @ U)

    def eliminate(
        children: _FromChildren, sums: MassSums, block: Block, is_used: Array
    ) -> tuple[Array, Pivot]:
        I, U = sums.inertia.matrix() + children.I, sums.coupling + children.U
        V = U.T if children.V is None else sums.coupling.T + children.V
        D = sums.mass + children.D + (0.0 if block.own is None else block.own)
        if (B := block.whole) is not None:
            I, U, V, D = I + B[:6, :6], U + B[:6, 6:], V + B[6:, :6], D + B[6:, 6:]
        # A slot that this element does not use gets a row of the identity, to keep D regular.
        D = jnp.where(is_used[:, None] & is_used, D, np.eye(len(is_used)))
        if is_symmetric:
            first, scale = _inverse_factors(symmetric(D))
            scale, second, coupling = scale * is_used, first.T, first @ V
            reaction = coupling.T
        else:
            first, second = _inverse(D) * is_used, jnp.eye(len(is_used))
            scale, coupling, reaction = jnp.ones(len(is_used)), first @ V, U
        return I - (reaction * scale) @ coupling, Pivot(first, scale, second, coupling, reaction)

    inputs = [element.sums for element in sweep.elements], blocks, chain.present()
    links = sweep.links
    return Factors(links, inward(chain, links, jnp.zeros((6, 6)), to_carrier, eliminate, *inputs))


def solve(chain: Chain, factors: Factors, force: Coordinates) -> Coordinates:
    """The x of (M + B) x = `force`.

    An inward pass reduces the forces with the pivots. An outward pass then finds each element's x
    from the acceleration of its base.
    """
    links, pivots = factors

    def to_carrier(wrench: Wrench, link: Link) -> tuple[Wrench, Array]:
        return wrench_on_carrier(chain.mask * wrench, link)

    def reduce(children: tuple[Wrench, Array], pivot: Pivot, force: Array) -> tuple[Wrench, Array]:
        bias_wrench, bias_force = children
        reduced = pivot.first @ (force - bias_force)
        return bias_wrench + pivot.reaction @ (pivot.scale * reduced), reduced

    def substitute(acceleration: Twist, pivot: Pivot, reduced: Array) -> Array:
        left = reduced - pivot.coupling @ (chain.mask * acceleration)
        return pivot.second @ (pivot.scale * left)

    def to_child(acceleration: Twist, x: Array, link: Link) -> Twist:
        return link.pose.twist_to_child(chain.mask * acceleration + link.jacobian @ x)

    reduced = inward(chain, links, jnp.zeros(6), to_carrier, reduce, pivots, chain.split(force))
    by_run = outward(chain, links, lambda _: jnp.zeros(6), substitute, to_child, pivots, reduced)
    return chain.join([x for _, x in by_run])


def _inverse_factors(A: Square) -> tuple[Square, Float[Array, " k"]]:
    """L⁻¹ and 1 / d, where A = L diag(d) Lᵀ and L has ones on its diagonal.

    The steps of Gauss's elimination turn the identity into L⁻¹. Unlike Cholesky's, they take no
    square roots, for which the processor would wait longer than for all the rest. As with
    Cholesky's, a matrix that is not positive definite gives NaN.
    """
    if len(A) > _UNROLLED:
        steps, reciprocals = _eliminated(A, only_below=True)
        steps = jnp.where(np.tri(len(A), k=-1, dtype=bool), steps, np.eye(len(A)))
        return steps, jnp.where(reciprocals > 0, reciprocals, np.nan)
    index = np.arange(len(A), dtype=np.int32)

    def clear_column(both: tuple[Square, Square], j: ArrayLike) -> tuple[tuple, Array]:
        A, steps = both
        reciprocal = 1 / A[j, j]
        multiples = jnp.where(index > j, A[j] * reciprocal, 0.0)
        return (A - jnp.outer(multiples, A[j]), steps - jnp.outer(multiples, steps[j])), reciprocal

    if not len(A):
        return A, jnp.zeros(0)
    first = A, jnp.asarray(np.eye(len(A)), A.dtype)
    (_, steps), reciprocals = jax.lax.scan(clear_column, first, index, unroll=True)
    return steps, jnp.where(reciprocals > 0, reciprocals, np.nan)


def _inverse(A: Square) -> Square:
    """A⁻¹ by Gauss–Jordan elimination. With inertia on the diagonal, no rows need swapping."""
    return _eliminated(A, only_below=False)[0] if len(A) else A


def _eliminated(A: Square, only_below: bool) -> tuple[Square, Float[Array, " k"]]:
    """Clear each column in turn, and keep in its place what the same steps make of the identity.

    It also gives the reciprocals of the pivots. In a large matrix, the rows take the SIMD lanes.
    """
    index, is_small = np.arange(len(A), dtype=np.int32), len(A) <= 12

    def clear_column(columns: Square, j: Array) -> tuple[Square, Scalar]:
        here, column = index == j, row(columns, j)
        reciprocal = 1 / row(column, j)
        pivot_row = jnp.where(here, 1.0, row(columns.T, j)) * reciprocal

        def of_row(old: Array, factor: Scalar, is_pivot: Array) -> Array:
            return jnp.where(is_pivot, pivot_row, jnp.where(here, 0.0, old) - factor * pivot_row)

        rows = (
            columns.T,
            jnp.where(index > j, column, 0.0) if only_below else column,
            here & (not only_below),
        )
        updated = jax.vmap(of_row)(*rows) if is_small else map_over(lambda x: of_row(*x), rows)
        return updated.T, reciprocal

    columns, reciprocals = jax.lax.scan(clear_column, A.T, jnp.asarray(index), unroll=is_small)
    return columns.T, reciprocals
