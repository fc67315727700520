"""The linear algebra of Kalman's filter and of its smoother. It knows nothing of robots."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve
from jaxtyping import Array, Float

from soromox.native.interface import map_over

__all__ = ["Correction", "Gaussian", "corrected", "smoothed", "transformed"]

Vector = Float[Array, " n"]
Matrix = Float[Array, "n n"]


class Gaussian(NamedTuple):
    mean: Vector
    covariance: Matrix


class Correction(NamedTuple):
    """What the smoother must know of a measurement. ν is its innovation, of covariance S."""

    pull: Vector  # Hᵀ S⁻¹ ν
    information: Matrix  # Hᵀ S⁻¹ H
    kept: Matrix  # I − K H, with the gain K


def product(A: Array, B: Array) -> Array:
    """A B, with the rows on SIMD lanes."""
    return map_over(lambda row: row @ B, A)


def transformed(P: Matrix, F: Array) -> Array:
    """F P Fᵀ."""
    result = map_over(lambda row: F @ (P @ row), F)
    return (result + result.T) / 2


def corrected(
    prior: Gaussian, innovation: Float[Array, " m"], H: Float[Array, "m n"], noise: Array
) -> tuple[Gaussian, Correction]:
    """After a measurement with these standard deviations. Entries with a NaN innovation are unused.

    The covariance has Joseph's form, which stays positive under rounding.
    """
    seen, (x, P) = ~jnp.isnan(innovation), prior
    # In units of the noise, whose covariance is then the identity.
    H = jnp.where(seen[:, None], H / noise[:, None], 0.0)
    innovation = jnp.where(seen, innovation / noise, 0.0)
    root = jnp.linalg.cholesky(transformed(P, H) + np.eye(len(H)))
    weighted = map_over(lambda column: cho_solve((root, True), column), H.T)  # Hᵀ S⁻¹
    K = product(P, weighted)
    kept = -product(K, H) + np.eye(len(x))
    posterior = Gaussian(x + K @ innovation, transformed(P, kept) + product(K, K.T))
    return posterior, Correction(weighted @ innovation, product(weighted, H), kept)


def smoothed(filtered: Gaussian, transitions: Matrix, corrections: Correction) -> Gaussian:
    """Each step's estimate from all measurements. Every argument has a leading axis over the steps.

    This is the modified Bryson–Frazier smoother (Bierman 1973). It inverts no covariance, so it
    also serves states that have no noise of their own. `pull` and `information` sum up what the
    later measurements say about a step.
    """

    def step_back(later: tuple[Vector, Matrix], step: tuple) -> tuple:
        (pull, information), ((x, P), F, own) = later, step
        result = Gaussian(x + P @ pull, P - P @ information @ P)
        pull = own.pull + pull @ own.kept
        information = own.information + own.kept.T @ information @ own.kept
        return (pull @ F, F.T @ information @ F), result

    n = filtered.mean.shape[1]
    nothing = jnp.zeros(n), jnp.zeros((n, n))
    return jax.lax.scan(step_back, nothing, (filtered, transitions, corrections), reverse=True)[1]
