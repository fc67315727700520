"""The parameters of a real robot, from its markers, and how well the data determine them."""

import dataclasses
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from soromox import _checks
from soromox._params import copy_with
from soromox.analysis._alignment import check_scale
from soromox.analysis._descent import BoundedDescent, Quadratic
from soromox.analysis._losses import Loss
from soromox.analysis._measurements import (
    Data,
    Markers,
    MeasuredMotion,
    Measurements,
    as_data_sets,
    predict,
)
from soromox.analysis._result_text import fit_text, undetermined
from soromox.analysis._uncertainty import Misfit, estimated_noise, significant_columns, uncertainty
from soromox.analysis._unknowns import Change, Parameter, Unknowns, changed, setup_of, value
from soromox.mechanics._host import body_of
from soromox.native._fuse import filtered_jit
from soromox.systems import SoftRobot
from soromox.systems._names import Setup
from soromox.systems._statics._balance import precision

__all__ = ["Fit", "fit"]

_ENOUGH = 1e-5  # a smaller fall in the cost, as a share of it, is lost in any noise
_POOR_FIT = 0.1  # of the robot's size
_LARGE_TURN = 0.25  # [rad], more than a mounting is askew by accident


@dataclasses.dataclass(frozen=True, eq=False)
class Fit:
    """A fitted robot. `print` gives a table.

    Attributes:
        values, standard_errors: By the names of `parameters`, in their shapes and units. An error
            is infinite if nothing determines that entry.
        indistinguishable: Groups of entries that can change together without moving any marker.
        rmse_before, rmse: The root mean square distance between measured and predicted markers [m].
        converged: False if the search ran out of steps.
        data: The sets of data, with their fitted delays.
    """

    robot: SoftRobot
    markers: Markers
    values: dict[str, np.ndarray]
    standard_errors: dict[str, np.ndarray]
    indistinguishable: tuple[tuple[str, ...], ...]
    rmse_before: float
    rmse: float
    converged: bool
    data: tuple[Measurements, ...] = ()

    def __repr__(self) -> str:
        return fit_text(self)


def fit(
    robot: SoftRobot,
    markers: Markers,
    data: Data,
    parameters: str | Parameter | Sequence[str | Parameter],
    *,
    noise: float | None = None,
    loss: Literal["squared", "huber"] = "squared",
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
            vector in world axes from the first mounting. `camera_pose` moves the base and turns
            gravity with it, and `delay` has an entry for each `MeasuredMotion`.
        noise: The standard deviation of a measured coordinate [m]; by default, what the misses
            that remain suggest. It scales the standard errors, and the weight of a `spread`.
        loss: With `"huber"`, a marker that is more than 2.5 times the noise off pulls no harder
            for being further. That withstands spikes and swapped markers.
    """
    sets = as_data_sets(data)
    if _checks.is_traced(robot, markers, sets):
        raise TypeError(
            "`fit` cannot be traced. Inside `jit` or `grad`, use `data.rmse` as a loss."
        )
    if noise is not None:
        _checks.check_positive("noise", _checks.as_shaped("noise", noise, ()))
    if not isinstance(loss, str) or loss not in ("squared", "huber"):
        raise ValueError(f"`loss` must be 'squared' or 'huber'; got {loss!r}.")
    max_steps = _checks.as_count("max_steps", max_steps)
    progress = _checks.as_switch("progress", progress)
    for part in sets:
        markers = part._check_for(robot, markers)
    unknowns = Unknowns(setup_of(robot, markers, sets), parameters)
    setup, changes = unknowns.setup, tuple(unknowns.changes.values())
    size, dimension = float(body_of(robot).size), 2 if robot.is_planar else 3
    motions = np.cumsum([0, *(isinstance(part, MeasuredMotion) for part in sets)])[:-1]
    seen = [~np.isnan(np.asarray(part.positions)).any(axis=-1) for part in sets]
    if not (count := sum(mask.sum() for mask in seen)):
        raise ValueError("`data` must hold at least one marker position that is not NaN.")
    rmse = lambda misses: float(np.sqrt(misses @ misses / count))

    from tqdm import tqdm

    with tqdm(desc="Fitting", unit=" steps", disable=not progress) as bar:

        def misfit(theta: np.ndarray) -> Misfit:
            parts = [
                _linearised(setup, changes, *x, theta) for x in zip(sets, motions, strict=True)
            ]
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
        _check_scales(start[0].reshape(-1, dimension), seen, unknowns)
        least = size * precision(1 / 3) if loss == "huber" else np.inf
        found = _minimise(misfit, unknowns, start, Loss(dimension, least), noise, max_steps)

    theta, misses = found.theta, found.misfit[0]
    errors, groups = uncertainty(found.loss.weighted(*found.misfit)[1], unknowns, found.noise)
    values, standard_errors = {}, {}
    for name, (leaf, places) in unknowns.named.items():
        change = unknowns.changes[leaf]
        numbers, error = value(unknowns.leaves[leaf], change, theta), np.append(errors, 0.0)
        slope = np.where(change.logarithmic, np.abs(numbers), 1.0)
        values[name] = np.asarray(np.take(numbers, places))
        standard_errors[name] = np.asarray(
            np.take(np.where(slope > 0, error[change.source], 0) * slope, places)
        )
    robot, markers, delays = changed(setup, changes, theta)
    sets = tuple(_with_delay(part, delays, k) for part, k in zip(sets, motions, strict=True))
    outcome = rmse(start[0]), rmse(misses), found.converged
    result = Fit(robot, markers, values, standard_errors, groups, *outcome, sets)
    # A robust fit is not poor for the outliers that it was asked to withstand.
    miss = np.median(found.loss.distances(misses)) if found.loss.is_robust else result.rmse
    turn = np.linalg.norm(values.get("base_rotation", 0.0)) * np.any(robot.params.gravity)
    _warn_of_doubts(result, float(turn), float(miss), size, max_steps)
    return result


def _check_scales(misses: np.ndarray, seen: list[np.ndarray], unknowns: Unknowns) -> None:
    """Each set of data on its own. If the base may move, a common shift is no fault."""
    hint = " If they are, then `align` finds the frame in which they were measured."
    for own in np.split(misses, np.cumsum([mask.sum() for mask in seen])[:-1]):
        if len(own) and "base_position" in unknowns.named:
            own = own - np.median(own, axis=0)
        check_scale(own, float(body_of(unknowns.setup.robot).size), hint)


def _warn_of_doubts(result: Fit, turn: float, error: float, size: float, max_steps: int) -> None:
    """`turn` [rad] is that of the base against gravity, and `error` [m] a marker's typical miss."""
    doubts = []
    if any(np.isinf(errors).any() for errors in result.standard_errors.values()):
        lost = "; ".join(undetermined(result.indistinguishable)) or "there are too few samples"
        doubts.append(
            f"The data do not determine every parameter ({lost}). Fit fewer, or add data."
        )
    if not result.converged:
        doubts.append(f"The fit has not converged in {max_steps} steps.")
    if error > _POOR_FIT * size > 0:
        doubts.append(
            f"The fit is poor: its error of {error:.3g} m is above a tenth of the robot's size, "
            f"{size:.3g} m. Check the units, the order of the markers, and their frame (`align`)."
        )
    if turn > _LARGE_TURN:
        doubts.append(
            f"The base has turned by {np.degrees(turn):.0f}° while gravity has not. If it is the "
            "cameras' frame that is turned, call `align` first, and fit 'camera_pose'."
        )
    for doubt in doubts:
        warnings.warn(doubt, UserWarning, stacklevel=3)


def _with_delay(data: Measurements, delays: Any, motion: Any) -> Measurements:
    """`motion` is the number of the motions before these data."""
    if not isinstance(data, MeasuredMotion):
        return data
    return copy_with(data, delay=jnp.ravel(_checks.as_float("delay", delays))[motion])


@filtered_jit
def _linearised(
    setup: Setup,
    changes: tuple[Change, ...],
    data: Measurements,
    motion: Int[np.ndarray, ""],
    theta: Float[ArrayLike, " n"],
) -> tuple[Array, Array]:
    def misses(theta: Array) -> tuple[Array, Array]:
        robot, markers, delays = changed(setup, changes, theta)
        return (predict(_with_delay(data, delays, motion), robot, markers) - data.positions,) * 2

    return jax.jacfwd(misses, has_aux=True)(theta)[::-1]


class _Minimum(NamedTuple):
    theta: np.ndarray
    misfit: Misfit
    noise: float
    loss: Loss
    converged: bool


def _minimise(
    misfit: Callable,
    unknowns: Unknowns,
    start: Misfit,
    loss: Loss,
    noise: float | None,
    max_steps: int,
) -> _Minimum:
    """θ is estimated in turn with the noise, which weighs the priors and scales a robust loss."""
    setup, changes = unknowns.setup, tuple(unknowns.changes.values())
    prior, size = 1 / unknowns.column("spread"), float(body_of(setup.robot).size)
    max_step = np.where(unknowns.column("logarithmic"), 1.0, np.inf)
    options = dict(
        lower=unknowns.column("lower"), upper=unknowns.column("upper"), max_step=max_step
    )
    rounding = len(start[0]) * (size * precision(3 / 4)) ** 2
    solver = BoundedDescent(_ENOUGH, rounding, first_damping=1.0)
    theta, best, latest = np.zeros(len(prior), jnp.result_type(float)), start, start
    sigma = np.sqrt(np.mean(start[0] ** 2)) / 10 if noise is None else float(noise)
    loss = loss.scaled(loss.robust_noise(start[0]))

    def evaluate(trial: Any, _: None) -> tuple:
        nonlocal latest
        trial = np.asarray(trial)
        try:
            changed(setup, changes, trial)
        except ValueError:
            latest = best[0] + np.nan, best[1]
        else:
            latest = best if np.array_equal(trial, theta) else misfit(trial)
        (misses, J), pull = (
            loss.weighted(latest[0], significant_columns(latest[1], size)),
            sigma * prior * trial,
        )
        rows = np.append(misses, pull), np.vstack([J, np.diag(sigma * prior)])
        return loss.cost(latest[0]) + pull @ pull / 2, Quadratic.of(*rows, np.sum(J**2, axis=0))[1]

    def noise_left() -> float:
        if noise is not None:
            return float(noise)
        plain = estimated_noise(best, sigma * prior, size)
        return loss.robust_noise(best[0]) if loss.is_robust and plain < np.inf else plain

    search, trial = solver.init(None, jnp.asarray(theta), None, options), theta
    for _ in range(max_steps):
        proposal, search, _ = solver.step(evaluate, trial, None, options, search, None)  # type: ignore[arg-type]
        if np.array_equal(search.best, trial):
            theta, best = np.asarray(trial), latest
        trial = np.asarray(proposal)
        if search.done:
            last_sigma, last_threshold, sigma = sigma, loss.threshold, noise_left()
            loss = loss.scaled(sigma)
            priors_changed = prior.any() and 0.01 * last_sigma < abs(sigma - last_sigma) < np.inf
            loss_changed = sigma < np.inf and not np.isclose(loss.threshold, last_threshold, 0.1, 0)
            if not (priors_changed or loss_changed):
                return _Minimum(theta, best, sigma, loss, True)
            search, trial = solver.init(None, jnp.asarray(theta), None, options), theta
    return _Minimum(theta, best, noise_left(), loss, False)
