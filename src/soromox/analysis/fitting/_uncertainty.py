"""How well the data of a fit determine its parameters θ, from the Jacobian J of the misses.

With the noise σ and the priors' spreads S, the covariance of θ is σ² (JᵀJ + σ² S⁻²)⁻¹.
"""

import numpy as np

from soromox._base.numerics import precision
from soromox.analysis.fitting._unknowns import Unknowns
from soromox.mechanics.interface import body_of

__all__ = ["Misfit", "estimated_noise", "significant_columns", "uncertainty"]

Misfit = tuple[np.ndarray, np.ndarray]  # the misses of all measured coordinates, and J


def significant_columns(J: np.ndarray, size: float) -> np.ndarray:
    """J, with zeros for the columns that are only rounding error."""
    return np.where(np.abs(J).max(axis=0) > size * precision(3 / 4), J, 0.0)


def _inverse(J: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A generalised inverse of JᵀJ, and the projector on the directions that J does not see."""
    norms = np.linalg.norm(J, axis=0)
    norms[norms == 0] = 1
    _, values, Vt = np.linalg.svd(J / norms, full_matrices=False)
    sees = values > precision(7 / 16)
    root = Vt[sees].T / values[sees] / norms[:, None]
    return root @ root.T, np.eye(len(norms)) - Vt[sees].T @ Vt[sees]


def estimated_noise(misfit: Misfit, prior: np.ndarray, size: float) -> float:
    """The noise that the misses suggest, given the degrees of freedom that the fit has used."""
    misses, J = misfit[0], significant_columns(misfit[1], size)
    spare = len(misses) - np.sum(_inverse(np.vstack([J, np.diag(prior)]))[0] * (J.T @ J))
    return float(np.sqrt(misses @ misses / spare)) if spare > 0.5 else np.inf


def uncertainty(J: np.ndarray, unknowns: Unknowns, sigma: float) -> tuple[np.ndarray, tuple]:
    """The standard errors of θ, and the groups of its entries that the data cannot tell apart."""
    J, spread = (
        significant_columns(J, float(body_of(unknowns.setup.robot).size)),
        unknowns.column("spread"),
    )
    linked = np.abs(_inverse(J)[1]) > precision(3 / 8)
    for _ in range(len(linked).bit_length()):
        linked = linked | (linked @ linked)
    labels = unknowns.column("label")
    groups = tuple(dict.fromkeys(tuple(labels[row].tolist()) for row in linked if row.any()))
    if np.isinf(sigma):
        return spread, groups
    covariance, unseen = _inverse(np.vstack([J, np.diag(sigma / spread)]))
    errors = sigma * np.sqrt(np.diag(covariance))
    return np.where(np.diag(unseen) > precision(3 / 8), spread, errors), groups
