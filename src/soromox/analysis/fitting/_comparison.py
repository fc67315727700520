"""How far a robot's markers are from the measured ones, as a function of the unknowns θ."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from soromox._base import checks
from soromox._base.params import copy_with
from soromox.analysis.fitting._alignment import check_scale
from soromox.analysis.fitting._measurements import Markers, MeasuredMotion, Measurements, predict
from soromox.analysis.fitting._uncertainty import Misfit
from soromox.analysis.fitting._unknowns import Change, Unknowns, changed
from soromox.mechanics.interface import body_of
from soromox.native.interface import filtered_jit
from soromox.systems import SoftRobot
from soromox.systems.interface import Setup

__all__ = ["Comparison"]


class Comparison:
    """Only markers that were seen take part. Their misses are joined into one vector."""

    def __init__(self, unknowns: Unknowns, sets: tuple[Measurements, ...]) -> None:
        self.unknowns, self.sets = unknowns, sets
        self.changes = tuple(unknowns.changes.values())
        self.size = float(body_of(unknowns.setup.robot).size)
        self.dimension = 2 if unknowns.setup.robot.is_planar else 3
        self._seen = [~np.isnan(np.asarray(data.positions)).any(axis=-1) for data in sets]
        if not any(seen.any() for seen in self._seen):
            raise ValueError("`data` must hold at least one marker position that is not NaN.")
        # Each motion has a delay of its own, and they stand in the order of the motions.
        is_motion = [isinstance(data, MeasuredMotion) for data in sets]
        self._delay_indices = np.cumsum([0, *is_motion[:-1]])

    def misfit(self, theta: np.ndarray) -> Misfit:
        """The misses, and their derivatives by θ."""
        misses, slopes = [], []
        for data, delay_index, seen in zip(self.sets, self._delay_indices, self._seen, strict=True):
            miss, slope = _linearised(self.unknowns.setup, self.changes, data, delay_index, theta)
            misses.append(np.asarray(miss, float)[seen].ravel())
            slopes.append(np.asarray(slope, float)[seen].reshape(-1, len(theta)))
        return np.concatenate(misses), np.concatenate(slopes)

    def rmse(self, misses: np.ndarray) -> float:
        return float(np.sqrt(self.dimension * np.mean(misses**2)))

    def at(self, theta: np.ndarray) -> tuple[SoftRobot, Markers, tuple[Measurements, ...]]:
        """The robot, its markers, and the data with their delays. It raises if one is invalid."""
        robot, markers, delays = changed(self.unknowns.setup, self.changes, theta)
        pairs = zip(self.sets, self._delay_indices, strict=True)
        return robot, markers, tuple(_with_delay(data, delays, index) for data, index in pairs)

    def check_first_guess(self, misfit: Misfit) -> None:
        """It must be finite, and of the scale of each set of data."""
        if not all(np.isfinite(part).all() for part in misfit):
            raise RuntimeError(
                "The first guess cannot be simulated: an equilibrium was not found, or a rollout "
                "failed. `data.predict(robot, markers)` is NaN at those samples."
            )
        hint = " If they are, then `align` finds the frame in which they were measured."
        ends = np.cumsum([seen.sum() for seen in self._seen])
        for misses in np.split(misfit[0].reshape(-1, self.dimension), ends[:-1]):
            # If the base may move, a common shift is no fault.
            if len(misses) and "base_position" in self.unknowns.named:
                misses = misses - np.median(misses, axis=0)
            check_scale(misses, self.size, hint)


def _with_delay(data: Measurements, delays: ArrayLike, index: Int[ArrayLike, ""]) -> Measurements:
    if not isinstance(data, MeasuredMotion):
        return data
    return copy_with(data, delay=jnp.ravel(checks.as_float("delay", delays))[index])


@filtered_jit
def _linearised(
    setup: Setup,
    changes: tuple[Change, ...],
    data: Measurements,
    delay_index: Int[np.ndarray, ""],
    theta: Float[ArrayLike, " n"],
) -> tuple[Array, Array]:
    def misses_twice(theta: Array) -> tuple[Array, Array]:
        robot, markers, delays = changed(setup, changes, theta)
        misses = predict(_with_delay(data, delays, delay_index), robot, markers) - data.positions
        return misses, misses

    slopes, misses = jax.jacfwd(misses_twice, has_aux=True)(theta)
    return misses, slopes
