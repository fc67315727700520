"""Solve (M + B) x = τ in time linear in the number of elements, where B is made of `Block`s.

This is Featherstone's articulated-body algorithm, split into a factorisation and its use. From the
leaves to the roots, each element's coordinates are eliminated from its equations

    [ I  U ] [ a ]   [ wrench on its base ]
    [ V  D ] [ x ] = [ τ                  ],

where a is the acceleration of its base. That leaves the articulated inertia I − U D⁻¹ V.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from soromox.mechanics._chain import Chain
from soromox.mechanics._dynamics import wrench_share
from soromox.mechanics._spatial import Coordinates, Twist, Wrench, symmetric
from soromox.mechanics._sweep import Body, Sweep
from soromox.mechanics._walks import Link, Links, inward, outward

__all__ = ["Block", "Factors", "factorize", "solve"]

Square = Float[Array, "k k"]


class Block(NamedTuple):
    """What is added to the equations of one element. Either part may be None.

    `own` adds to D, and is symmetric. `whole` adds to [[I, U], [V, D]], and need not be.
    """

    own: Square | None = None
    whole: Float[Array, "6+k 6+k"] | None = None


class Pivot(NamedTuple):
    """One element, eliminated with D⁻¹ = `second` `first`."""

    first: Square
    second: Square
    coupling: Float[Array, "k 6"]  # `first` V
    reaction: Float[Array, "6 k"]  # U `second`


class Factors(NamedTuple):
    links: Links
    pivots: list[Pivot]


def factorize(sweep: Sweep, blocks: Sequence[Block] | None = None) -> Factors:
    """`blocks` has an entry for each run, stacked over its elements."""
    chain = sweep.chain
    blocks = [Block()] * len(chain.runs) if blocks is None else blocks
    is_symmetric = all(block.whole is None for block in blocks)

    def cross(inertia: Array, link: Link) -> tuple:
        """A child's articulated inertia, as its share of I, U, V and D."""
        (child, S), inertia = link, inertia * np.outer(chain.mask, chain.mask)
        if is_symmetric:
            beyond = child.inertia_to_parent(symmetric(inertia))
        else:
            beyond = child.wrench_to_parent(child.wrench_to_parent(inertia).T).T
        momentum = beyond @ S
        return beyond, momentum, None if is_symmetric else S.T @ beyond, S.T @ momentum

    def eliminate(share: tuple, body: Body, block: Block, used: Array) -> tuple[Array, Pivot]:
        I, U = body.inertia.matrix() + share[0], body.coupling + share[1]
        V = U.T if is_symmetric else body.coupling.T + share[2]
        D = body.mass + share[3] + (0.0 if block.own is None else block.own)
        if (B := block.whole) is not None:
            I, U, V, D = I + B[:6, :6], U + B[:6, 6:], V + B[6:, :6], D + B[6:, 6:]
        D = jnp.where(used[:, None] & used, D, np.eye(len(used)))
        if is_symmetric:
            first = _inverse_cholesky(symmetric(D)) * used
            second, coupling = first.T, first @ V
            reaction = coupling.T
        else:
            first, second = _inverse(D) * used, jnp.eye(len(used))
            coupling, reaction = first @ V, U
        return I - reaction @ coupling, Pivot(first, second, coupling, reaction)

    inputs = [element.body for element in sweep.elements], blocks, chain.present()
    links = sweep.links
    return Factors(links, inward(chain, links, jnp.zeros((6, 6)), cross, eliminate, *inputs))


def solve(chain: Chain, factors: Factors, force: Coordinates) -> Coordinates:
    links, pivots = factors

    def to_carrier(wrench: Wrench, link: Link) -> tuple[Wrench, Array]:
        return wrench_share(chain.mask * wrench, link)

    def reduce(share: tuple[Wrench, Array], pivot: Pivot, force: Array) -> tuple[Wrench, Array]:
        free = pivot.first @ (force - share[1])
        return share[0] + pivot.reaction @ free, free

    def substitute(acceleration: Twist, pivot: Pivot, free: Array) -> Array:
        return pivot.second @ (free - pivot.coupling @ (chain.mask * acceleration))

    def to_child(acceleration: Twist, x: Array, link: Link) -> Twist:
        return link.pose.twist_to_child(chain.mask * acceleration + link.jacobian @ x)

    free = inward(chain, links, jnp.zeros(6), to_carrier, reduce, pivots, chain.split(force))
    by_run = outward(chain, links, lambda _: jnp.zeros(6), substitute, to_child, pivots, free)
    return chain.join([x for _, x in by_run])


def _inverse_cholesky(A: Square) -> Square:
    if len(A) <= 1:
        return 1 / jnp.sqrt(A)
    L = jax.lax.linalg.cholesky(A, symmetrize_input=False)
    return jax.lax.linalg.triangular_solve(
        L, jnp.eye(len(A), dtype=A.dtype), left_side=True, lower=True
    )


def _inverse(A: Square) -> Square:
    """By Gauss and Jordan. Inertia on the diagonal makes swapping rows unnecessary."""
    index = np.arange(len(A), dtype=np.int32)

    def clear_column(A: Square, j: Any) -> tuple[Square, None]:
        here = index == j
        row = jnp.where(here, 1.0, A[j]) * (1 / A[j, j])
        others = jnp.where(here, 0.0, A) - jnp.outer(A[:, j], row)
        return jnp.where(here[:, None], row, others), None

    return jax.lax.scan(clear_column, A, index, unroll=len(A) <= 12)[0] if len(A) else A
