"""Solve (M + B) x = τ in time linear in the number of elements, where B is made of `Block`s.

This is Featherstone's articulated-body algorithm, split into a factorisation and its use. From the
tip to the base, each element's coordinates are eliminated from its equations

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

from soromox.mechanics._chain import Chain, Run
from soromox.mechanics._spatial import Coordinates, Pose, Twist, Wrench, symmetric
from soromox.mechanics._sweep import Sweep, Swept

__all__ = ["Block", "Pivot", "factorize", "solve"]

Square = Float[Array, "k k"]


class Block(NamedTuple):
    """What is added to the equations of one element. Either part may be None.

    `own` adds to D, and is symmetric. `whole` adds to [[I, U], [V, D]], and need not be.
    """

    own: Square | None = None
    whole: Float[Array, "6+k 6+k"] | None = None


class Pivot(NamedTuple):
    """One element, eliminated with D⁻¹ = `outward` `inward`."""

    child: Pose
    jacobian: Float[Array, "6 k"]
    inward: Square
    outward: Square
    coupling: Float[Array, "k 6"]  # `inward` V
    reaction: Float[Array, "6 k"]  # U `outward`


def factorize(sweep: Sweep, blocks: Sequence[Block] | None = None) -> list[Pivot]:
    """`blocks` has an entry for each run, stacked over its elements."""
    chain = sweep.chain
    blocks = [Block()] * len(chain.runs) if blocks is None else blocks
    is_symmetric = all(block.whole is None for block in blocks)

    def eliminate(inertia: Array, _: Run, element: Swept, block: Block, used: Array) -> tuple:
        body, S, child = element.body, element.jacobian, element.child
        inertia = inertia * np.outer(chain.mask, chain.mask)
        if is_symmetric:
            beyond = child.inertia_to_parent(symmetric(inertia))
        else:
            beyond = child.wrench_to_parent(child.wrench_to_parent(inertia).T).T
        momentum = beyond @ S
        I, U = body.inertia.matrix() + beyond, body.coupling + momentum
        V = U.T if is_symmetric else body.coupling.T + S.T @ beyond
        D = body.mass + S.T @ momentum + (0.0 if block.own is None else block.own)
        if (B := block.whole) is not None:
            I, U, V, D = I + B[:6, :6], U + B[:6, 6:], V + B[6:, :6], D + B[6:, 6:]
        D = jnp.where(used[:, None] & used, D, np.eye(len(used)))
        if is_symmetric:
            inward = _inverse_cholesky(symmetric(D)) * used
            outward, coupling = inward.T, inward @ V
            reaction = coupling.T
        else:
            inward, outward = _inverse(D) * used, jnp.eye(len(used))
            coupling, reaction = inward @ V, U
        return I - reaction @ coupling, Pivot(child, S, inward, outward, coupling, reaction)

    inputs = sweep.elements, blocks, chain.present()
    return chain.walk(eliminate, jnp.zeros((6, 6)), *inputs, reverse=True)[1]


def solve(chain: Chain, pivots: list[Pivot], force: Coordinates) -> Coordinates:
    def to_base(wrench: Wrench, _: Run, pivot: Pivot, force: Array) -> tuple[Wrench, Array]:
        beyond = pivot.child.wrench_to_parent(chain.mask * wrench)
        free = pivot.inward @ (force - pivot.jacobian.T @ beyond)
        return beyond + pivot.reaction @ free, free

    def to_tip(acceleration: Twist, _: Run, pivot: Pivot, free: Array) -> tuple[Twist, Array]:
        acceleration = chain.mask * acceleration
        x = pivot.outward @ (free - pivot.coupling @ acceleration)
        return pivot.child.twist_to_child(acceleration + pivot.jacobian @ x), x

    _, free = chain.walk(to_base, jnp.zeros(6), pivots, chain.split(force), reverse=True)
    return chain.join(chain.walk(to_tip, jnp.zeros(6), pivots, free)[1])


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
