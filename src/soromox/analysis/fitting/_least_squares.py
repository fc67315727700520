"""The search of `fit`, which estimates θ and the noise in turn.

The noise weighs the priors against the data, and scales a robust loss. So when a descent has ended
and the noise has changed much, another descent starts from there.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from soromox._base.numerics import precision
from soromox.analysis._descent import Quadratic, advanced, started
from soromox.analysis.fitting._comparison import Comparison
from soromox.analysis.fitting._losses import Loss
from soromox.analysis.fitting._uncertainty import Misfit, estimated_noise, significant_columns

__all__ = ["Minimum", "minimise"]

_ENOUGH = 1e-5  # a smaller fall in the cost, as a share of it, is lost in any noise


class Minimum(NamedTuple):
    theta: np.ndarray
    misfit: Misfit
    noise: float
    loss: Loss
    converged: bool


def minimise(
    comparison: Comparison,
    loss: Loss,
    start: Misfit,
    noise: float | None,
    max_steps: int,
    report: Callable[[Misfit], None],
) -> Minimum:
    """From θ = 0, whose misfit is `start`. Each further misfit is passed to `report`."""
    unknowns, size = comparison.unknowns, comparison.size
    prior = 1 / unknowns.column("spread")
    options = {
        "lower": unknowns.column("lower"),
        "upper": unknowns.column("upper"),
        "max_step": np.where(unknowns.column("logarithmic"), 1.0, np.inf),
    }
    rounding = len(start[0]) * (size * precision(3 / 4)) ** 2
    theta, best, latest = np.zeros(len(prior), jnp.result_type(float)), start, start
    sigma = np.sqrt(np.mean(start[0] ** 2)) / 10 if noise is None else float(noise)
    loss = loss.scaled(loss.robust_noise(start[0]))

    def misfit_at(trial: np.ndarray) -> Misfit:
        if np.array_equal(trial, theta):
            return best
        try:
            comparison.at(trial)
        except ValueError:  # The descent backs away from an invalid robot, as from any NaN.
            return best[0] + np.nan, best[1]
        misfit = comparison.misfit(trial)
        report(misfit)
        return misfit

    def evaluate(trial: Any) -> tuple:
        nonlocal latest
        trial = np.asarray(trial)
        latest = misfit_at(trial)
        misses, J = loss.weighted(latest[0], significant_columns(latest[1], size))
        pull = sigma * prior * trial  # of the priors, which act as further misses
        rows = np.append(misses, pull), np.vstack([J, np.diag(sigma * prior)])
        return loss.cost(latest[0]) + pull @ pull / 2, Quadratic.of(*rows, np.sum(J**2, axis=0))

    def noise_left() -> float:
        if noise is not None:
            return float(noise)
        plain = estimated_noise(best, sigma * prior, size)
        return loss.robust_noise(best[0]) if loss.is_robust and plain < np.inf else plain

    search, trial = started(jnp.asarray(theta), damping=1.0), theta
    for _ in range(max_steps):
        proposal, search = advanced(search, trial, *evaluate(trial), options, _ENOUGH, rounding)
        if np.array_equal(search.best, trial):
            theta, best = np.asarray(trial), latest
        trial = np.asarray(proposal)
        if search.done:
            last_sigma, last_threshold, sigma = sigma, loss.threshold, noise_left()
            loss = loss.scaled(sigma)
            priors_changed = prior.any() and 0.01 * last_sigma < abs(sigma - last_sigma) < np.inf
            is_like_before = np.isclose(loss.threshold, last_threshold, rtol=0.1, atol=0)
            if not priors_changed and (is_like_before or not sigma < np.inf):
                return Minimum(theta, best, sigma, loss, True)
            search, trial = started(jnp.asarray(theta), damping=1.0), theta
    return Minimum(theta, best, noise_left(), loss, False)
