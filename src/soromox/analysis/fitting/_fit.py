"""The parameters of a real robot, from its markers, and how well the data determine them."""

from collections.abc import Sequence
from typing import Literal

import jax.numpy as jnp
import numpy as np

from soromox._base import checks
from soromox._base.numerics import precision
from soromox._base.warning import warn_user
from soromox.analysis.fitting._comparison import Comparison
from soromox.analysis.fitting._fit_result import Fit, undetermined
from soromox.analysis.fitting._least_squares import minimise
from soromox.analysis.fitting._losses import Loss
from soromox.analysis.fitting._measurements import Data, Markers, as_data_sets
from soromox.analysis.fitting._uncertainty import Misfit, uncertainty
from soromox.analysis.fitting._unknowns import Parameter, Unknowns, setup_of, value
from soromox.systems import SoftRobot

__all__ = ["fit"]

_POOR_FIT = 0.1  # of the robot's size
_LARGE_TURN = 0.25  # [rad], more than a mounting is askew by accident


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
    if checks.is_traced(robot, markers, sets):
        raise TypeError(
            "`fit` cannot be traced. Inside `jit` or `grad`, use `data.rmse` as a loss."
        )
    if noise is not None:
        checks.check_positive("noise", checks.as_shaped("noise", noise, ()))
    if not isinstance(loss, str) or loss not in ("squared", "huber"):
        raise ValueError(f"`loss` must be 'squared' or 'huber'; got {loss!r}.")
    max_steps = checks.as_count("max_steps", max_steps)
    progress = checks.as_switch("progress", progress)
    for part in sets:
        markers = part._check_against(robot, markers)
    unknowns = Unknowns(setup_of(robot, markers, sets), parameters)
    comparison = Comparison(unknowns, sets)
    least_threshold = comparison.size * precision(1 / 3) if loss == "huber" else np.inf
    first_loss = Loss(comparison.dimension, least_threshold)

    from tqdm import tqdm

    with tqdm(desc="Fitting", unit=" steps", disable=not progress) as bar:

        def report(misfit: Misfit) -> None:
            bar.set_postfix_str(f"RMSE {1e3 * comparison.rmse(misfit[0]):.4g} mm", refresh=False)
            bar.update()

        start = comparison.misfit(np.zeros(len(unknowns.entries), jnp.result_type(float)))
        report(start)
        comparison.check_first_guess(start)
        found = minimise(comparison, first_loss, start, noise, max_steps, report)

    misses = found.misfit[0]
    errors, groups = uncertainty(found.loss.weighted(*found.misfit)[1], unknowns, found.noise)
    values, standard_errors = _by_name(unknowns, found.theta, errors)
    robot, markers, sets = comparison.at(found.theta)
    result = Fit(
        robot,
        markers,
        values,
        standard_errors,
        indistinguishable=groups,
        rmse_before=comparison.rmse(start[0]),
        rmse=comparison.rmse(misses),
        converged=found.converged,
        data=sets,
    )
    # A robust fit is not poor for the outliers that it was asked to withstand.
    miss = np.median(found.loss.distances(misses)) if found.loss.is_robust else result.rmse
    turn = np.linalg.norm(values.get("base_rotation", 0.0)) * np.any(robot.params.gravity)
    _warn_of_doubts(result, float(turn), float(miss), comparison.size, max_steps)
    return result


def _by_name(
    unknowns: Unknowns, theta: np.ndarray, errors_of_theta: np.ndarray
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """The values and their standard errors, in the shapes and units of the parameters."""
    values, standard_errors = {}, {}
    for name, (leaf, places) in unknowns.named.items():
        change = unknowns.changes[leaf]
        numbers = value(unknowns.leaves[leaf], change, theta)
        by_theta = np.where(change.logarithmic, np.abs(numbers), 1.0)
        # An entry that does not change has no error, and neither has a zero under a factor.
        errors = np.where(by_theta > 0, np.append(errors_of_theta, [0.0])[change.source], 0)
        values[name] = np.asarray(np.take(numbers, places))
        standard_errors[name] = np.asarray(np.take(errors * by_theta, places))
    return values, standard_errors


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
        warn_user(doubt)
