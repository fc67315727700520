"""Solve (M + B) x = τ, for block-diagonal B, in time linear in the number of elements.

This is Featherstone's articulated-body algorithm, split into a factorisation and its use.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from soromox.mechanics._chain import Chain, Run
from soromox.mechanics._dynamics import Swept
from soromox.mechanics._spatial import Coordinates, Pose, Twist, Wrench, symmetric

__all__ = ["Pivot", "factorize", "solve"]


class Pivot(NamedTuple):
    """One element, eliminated. L Lᵀ is its articulated inertia, U its coupling to the base."""

    child: Pose
    jacobian: Float[Array, "6 k"]
    whitening: Float[Array, "k k"]  # L⁻¹
    coupling: Float[Array, "k 6"]  # L⁻¹ Uᵀ


def factorize(
    chain: Chain, swept: list[Swept], blocks: Sequence[Float[Array, "count k k"]] | None = None
) -> list[Pivot]:
    def eliminate(
        inertia: Array, _: Run, element: Swept, block: Array | None, used: Array
    ) -> tuple:
        body, S, identity = element.body, element.jacobian, np.eye(len(used))
        beyond = element.child.inertia_to_parent(
            symmetric(inertia) * np.outer(chain.mask, chain.mask)
        )
        momentum = beyond @ S
        own = body.mass + S.T @ momentum + (0.0 if block is None else block)
        whitening = (
            _inverse_cholesky(jnp.where(used[:, None] & used, symmetric(own), identity)) * used
        )
        coupling = whitening @ (body.coupling + momentum).T
        inertia = body.inertia.matrix() + beyond - coupling.T @ coupling
        return inertia, Pivot(element.child, S, whitening, coupling)

    extra = [None] * len(swept) if blocks is None else blocks
    return chain.walk(eliminate, jnp.zeros((6, 6)), swept, extra, chain.present(), reverse=True)[1]


def solve(chain: Chain, pivots: list[Pivot], force: Coordinates) -> Coordinates:
    def inward(wrench: Wrench, _: Run, pivot: Pivot, force: Array) -> tuple[Wrench, Array]:
        beyond = pivot.child.wrench_to_parent(chain.mask * wrench)
        free = pivot.whitening @ (force - pivot.jacobian.T @ beyond)
        return beyond + pivot.coupling.T @ free, free

    def outward(acceleration: Twist, _: Run, pivot: Pivot, free: Array) -> tuple[Twist, Array]:
        acceleration = chain.mask * acceleration
        x = pivot.whitening.T @ (free - pivot.coupling @ acceleration)
        return pivot.child.twist_to_child(acceleration + pivot.jacobian @ x), x

    _, free = chain.walk(inward, jnp.zeros(6), pivots, chain.split(force), reverse=True)
    return chain.join(chain.walk(outward, jnp.zeros(6), pivots, free)[1])


def _inverse_cholesky(A: Float[Array, "k k"]) -> Float[Array, "k k"]:
    if len(A) <= 1:
        return 1 / jnp.sqrt(A)
    L = jax.lax.linalg.cholesky(A, symmetrize_input=False)
    return jax.lax.linalg.triangular_solve(
        L, jnp.eye(len(A), dtype=A.dtype), left_side=True, lower=True
    )
