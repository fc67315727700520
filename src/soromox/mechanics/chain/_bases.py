"""The functions along which a strain may vary, on the unit interval."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

__all__ = ["BASES", "StrainBasis"]

Terms = list[Array]


def _monomial(X: Array, order: int) -> Terms:
    return [X**j for j in range(order + 1)]


def _legendre(X: Array, order: int) -> Terms:
    x = 2 * X - 1
    P = [jnp.ones_like(x), x]
    for j in range(1, order):
        P.append((2 * j + 1) / (j + 1) * x * P[j] - j / (j + 1) * P[j - 1])
    return P


def _chebyshev(X: Array, order: int) -> Terms:
    x = 2 * X - 1
    T = [jnp.ones_like(x), x]
    for j in range(1, order):
        T.append(2 * x * T[j] - T[j - 1])
    return T


def _fourier(X: Array, order: int) -> Terms:
    waves = [f(2 * np.pi * j * X) for j in range(1, order + 1) for f in (jnp.cos, jnp.sin)]
    return [jnp.ones_like(X), *waves]


def _gaussian(X: Array, order: int) -> Terms:
    return [jnp.exp(-4 * float(np.log(2)) * (order * X - j) ** 2) for j in range(order + 1)]


def _inverse_multiquadric(X: Array, order: int) -> Terms:
    return [1 / jnp.sqrt(1 + 12 * (order * X - j) ** 2) for j in range(order + 1)]


BASES: dict[str, Callable[[Array, int], Terms]] = {
    "monomial": _monomial,
    "legendre": _legendre,
    "chebyshev": _chebyshev,
    "fourier": _fourier,
    "gaussian": _gaussian,
    "imq": _inverse_multiquadric,
}


@dataclass(frozen=True)
class StrainBasis:
    """Φ(X), (6, k): for each strain with an order, the functions of one basis up to that order."""

    kind: str
    orders: tuple[int | None, ...]  # None for a strain that stays at its reference

    @property
    def sizes(self) -> tuple[int, ...]:
        """The number of functions of each strain."""
        per_order = 2 if self.kind == "fourier" else 1
        return tuple(0 if order is None else per_order * order + 1 for order in self.orders)

    @property
    def active(self) -> list[int]:
        return [strain for strain, order in enumerate(self.orders) if order is not None]

    def functions(self, strain: int, X: ArrayLike) -> Float[Array, " size"]:
        """The functions of one active strain. Order 0 is the constant 1 in every basis."""
        X, order = jnp.asarray(X, float), self.orders[strain]
        return jnp.stack(BASES[self.kind](X, order) if order else [jnp.ones_like(X)])

    def __call__(self, X: ArrayLike) -> Float[Array, "6 k"]:
        blocks = [np.eye(6)[:, [strain]] * self.functions(strain, X) for strain in self.active]
        return jnp.hstack([np.zeros((6, 0)), *blocks])

    def gram(
        self, X: Float[np.ndarray, " nodes"], weights: Float[Array, "*stack nodes 6"]
    ) -> Float[Array, "*stack k k"]:
        """Σ Φᵀ diag(weights) Φ over the nodes X: one block per strain."""
        stack, k = weights.shape[:-2], sum(self.sizes)
        rows = [jnp.zeros((*stack, 0, k))]
        for strain in self.active:
            F = jax.vmap(partial(self.functions, strain))(X)
            block = jnp.tensordot(weights[..., strain], F[:, :, None] * F[:, None, :], 1)
            before, after = sum(self.sizes[:strain]), sum(self.sizes[strain + 1 :])
            rows.append(jnp.pad(block, [(0, 0)] * (block.ndim - 1) + [(before, after)]))
        return jnp.concatenate(rows, axis=-2)
