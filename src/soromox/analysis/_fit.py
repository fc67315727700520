"""The parameters of a real robot, from its markers, and how well the data determine them."""

import dataclasses
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from soromox import _checks
from soromox.analysis._descent import BoundedDescent, Quadratic
from soromox.analysis._measurements import Markers, Measurements, predict
from soromox.analysis._result_text import fit_text, undetermined
from soromox.analysis._unknowns import Change, Parameter, Unknowns, changed, value
from soromox.native._fuse import filtered_jit
from soromox.systems import SoftRobot
from soromox.systems._names import Setup
from soromox.systems._statics._balance import precision

__all__ = ["Fit", "fit"]

Misfit = tuple[np.ndarray, np.ndarray]  # the misses of all measured coordinates, and ∂/∂θ


@dataclasses.dataclass(frozen=True, eq=False)
class Fit:
    """A fitted robot. `print` gives a table.

    Attributes:
        values, standard_errors: By the names of `parameters`, in their shapes and units. An error
            is infinite if nothing determines that entry.
        indistinguishable: Groups of entries that can change together without moving any marker.
        rmse_before, rmse: The root mean square distance between measured and predicted markers [m].
        converged: False if the search ran out of steps.
    """

    robot: SoftRobot
    markers: Markers
    values: dict[str, np.ndarray]
    standard_errors: dict[str, np.ndarray]
    indistinguishable: tuple[tuple[str, ...], ...]
    rmse_before: float
    rmse: float
    converged: bool

    def __repr__(self) -> str:
        return fit_text(self)


def fit(
    robot: SoftRobot,
    markers: Markers,
    data: Measurements | Sequence[Measurements],
    parameters: str | Parameter | Sequence[str | Parameter],
    *,
    noise: float | None = None,
    max_steps: int = 300,
    progress: bool = True,
) -> Fit:
    """Change the `parameters` until the robot's markers follow the `data`, by least squares.

    The search starts from the values in `robot` and `markers`, and visits valid robots only. It
    drives compiled programs from Python, so it cannot itself be traced.

    Args:
        data: `MeasuredPoses`, `MeasuredMotion`, or a sequence of them.
        parameters: Names, or `Parameter`s. Beside the fields of the body, actuators, passive
            elements, masses and markers there are `base_position` and `base_rotation`, a rotation
            vector in world axes from the first mounting.
        noise: The standard deviation of a measured coordinate [m]; by default, what the misses
            that remain suggest. It scales the standard errors, and the weight of a `spread`.
    """
    sets = tuple(data) if isinstance(data, Sequence) else (data,)
    if not sets or not all(isinstance(part, Measurements) for part in sets):
        raise TypeError(
            "`data` must be `MeasuredPoses`, `MeasuredMotion` or a sequence of them; "
            f"got {[type(part).__name__ for part in sets]}."
        )
    if _checks.is_traced(robot, markers, sets):
        raise TypeError(
            "`fit` cannot be traced. Inside `jit` or `grad`, use `data.rmse` as a loss."
        )
    if noise is not None:
        _checks.check_positive("noise", _checks.as_shaped("noise", noise, ()))
    max_steps = _checks.as_count("max_steps", max_steps)
    progress = _checks.as_switch("progress", progress)
    for part in sets:
        markers = part._check_for(robot, markers)
    unknowns = Unknowns(Setup.of(robot, markers), parameters)
    setup, changes = unknowns.setup, tuple(unknowns.changes.values())
    seen = [~np.isnan(np.asarray(part.positions)).any(axis=-1) for part in sets]
    if not (count := sum(mask.sum() for mask in seen)):
        raise ValueError("`data` must hold at least one marker position that is not NaN.")
    rmse = lambda misses: float(np.sqrt(misses @ misses / count))

    from tqdm import tqdm

    with tqdm(desc="Fitting", unit=" steps", disable=not progress) as bar:

        def misfit(theta: np.ndarray) -> Misfit:
            parts = [_linearised(setup, changes, part, theta) for part in sets]
            pick = lambda i: [np.asarray(p[i], float)[m] for p, m in zip(parts, seen, strict=True)]
            misses, J = np.concatenate(pick(0)).ravel(), np.concatenate(pick(1))
            bar.set_postfix_str(f"RMSE {1e3 * rmse(misses):.4g} mm", refresh=False)
            bar.update()
            return misses, J.reshape(len(misses), -1)

        start = misfit(np.zeros(len(unknowns.entries), jnp.result_type(float)))
        if not all(np.isfinite(part).all() for part in start):
            raise RuntimeError(
                "The first guess cannot be simulated: an equilibrium was not found, or a rollout "
                "failed. `data.predict(robot, markers)` is NaN at those samples."
            )
        theta, end, sigma, converged = _minimise(misfit, unknowns, start, noise, max_steps)

    errors, groups = _uncertainty(end[1], unknowns, sigma)
    values, standard_errors = {}, {}
    for name, (leaf, places) in unknowns.named.items():
        change = unknowns.changes[leaf]
        numbers, error = value(unknowns.leaves[leaf], change, theta), np.append(errors, 0.0)
        slope = np.where(change.logarithmic, np.abs(numbers), 1.0)
        values[name] = np.asarray(np.take(numbers, places))
        standard_errors[name] = np.asarray(
            np.take(np.where(slope > 0, error[change.source], 0) * slope, places)
        )
    if np.isinf(errors).any():
        lost = "; ".join(undetermined(groups)) or "there are too few samples"
        message = f"The data do not determine every parameter ({lost}). Fit fewer, or add data."
        warnings.warn(message, UserWarning, stacklevel=2)
    if not converged:
        warnings.warn(f"The fit has not converged in {max_steps} steps.", UserWarning, stacklevel=2)
    fitted = changed(setup, changes, theta)
    return Fit(*fitted, values, standard_errors, groups, rmse(start[0]), rmse(end[0]), converged)


@filtered_jit
def _linearised(
    setup: Setup, changes: tuple[Change, ...], data: Measurements, theta: Float[ArrayLike, " n"]
) -> tuple[Array, Array]:
    misses = lambda theta: (predict(data, *changed(setup, changes, theta)) - data.positions,) * 2
    return jax.jacfwd(misses, has_aux=True)(theta)[::-1]


def _minimise(
    misfit: Callable, unknowns: Unknowns, start: Misfit, noise: float | None, max_steps: int
) -> tuple[np.ndarray, Misfit, float, bool]:
    """θ, its misfit, the noise, and whether it converged. Noise and θ are estimated in turn."""
    setup, changes = unknowns.setup, tuple(unknowns.changes.values())
    prior, size = 1 / unknowns.column("spread"), float(setup.robot._size)
    reach = np.where(unknowns.column("logarithmic"), 1.0, np.inf)
    options = dict(lower=unknowns.column("lower"), upper=unknowns.column("upper"), reach=reach)
    rounding = len(start[0]) * (size * precision(3 / 4)) ** 2
    solver = BoundedDescent(precision(1 / 2), rounding, first_damping=1.0)
    theta, best, latest = np.zeros(len(prior), jnp.result_type(float)), start, start
    sigma = np.sqrt(np.mean(start[0] ** 2)) / 10 if noise is None else float(noise)

    def evaluate(trial: Any, _: None) -> tuple:
        nonlocal latest
        trial = np.asarray(trial)
        try:
            changed(setup, changes, trial)
        except ValueError:
            latest = best[0] + np.nan, best[1]
        else:
            latest = best if np.array_equal(trial, theta) else misfit(trial)
        (misses, J), weights = latest, np.sum(_alive(latest[1], size) ** 2, axis=0)
        J = np.vstack([_alive(J, size), np.diag(sigma * prior)])
        return Quadratic.of(np.append(misses, sigma * prior * trial), J, weights)

    search, trial = solver.init(None, jnp.asarray(theta), None, options), theta
    for _ in range(max_steps):
        proposal, search, _ = solver.step(evaluate, trial, None, options, search, None)  # type: ignore[arg-type]
        if np.array_equal(search.best, trial):
            theta, best = np.asarray(trial), latest
        trial = np.asarray(proposal)
        if search.done:
            last, sigma = sigma, _noise(best, sigma * prior, size) if noise is None else sigma
            if not prior.any() or not 0.01 * last < abs(sigma - last) < np.inf:
                return theta, best, sigma, True
            search, trial = solver.init(None, jnp.asarray(theta), None, options), theta
    return theta, best, _noise(best, sigma * prior, size) if noise is None else sigma, False


def _alive(J: np.ndarray, size: float) -> np.ndarray:
    """Without the columns that are only rounding error."""
    return np.where(np.abs(J).max(axis=0) > size * precision(3 / 4), J, 0.0)


def _inverse(J: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A generalised inverse of JᵀJ, and the projector on the directions that J does not see."""
    norms = np.linalg.norm(J, axis=0)
    norms[norms == 0] = 1
    _, values, Vt = np.linalg.svd(J / norms, full_matrices=False)
    sees = values > precision(7 / 16)
    root = Vt[sees].T / values[sees] / norms[:, None]
    return root @ root.T, np.eye(len(norms)) - Vt[sees].T @ Vt[sees]


def _noise(misfit: Misfit, prior: np.ndarray, size: float) -> float:
    """From the misses, less the degrees of freedom that the fit has used up."""
    misses, J = misfit[0], _alive(misfit[1], size)
    spare = len(misses) - np.sum(_inverse(np.vstack([J, np.diag(prior)]))[0] * (J.T @ J))
    return float(np.sqrt(misses @ misses / spare)) if spare > 0.5 else np.inf


def _uncertainty(J: np.ndarray, unknowns: Unknowns, sigma: float) -> tuple[np.ndarray, tuple]:
    """The standard errors of θ, and the groups of its entries that the data cannot tell apart."""
    J, spread = _alive(J, float(unknowns.setup.robot._size)), unknowns.column("spread")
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
