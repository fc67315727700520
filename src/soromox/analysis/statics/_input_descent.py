"""Which steps the search for an input accepts, and when it ends.

It minimises ½ ‖misses‖² + ½ ε ‖efforts‖² for a vanishing ε. That leads to the nearest point and,
where several inputs reach that, to the one of least effort. There are two ways to get there:

- From a good guess, it takes *direct* steps, without damping and with ε almost zero. They need only
  shrink steadily. The cost could not judge them, since a step that saves effort leaves a miss of
  second order, which outweighs the saving until the next step removes it.
- Otherwise ε falls in *stages*, each of which is a descent by Levenberg and Marquardt's method. A
  broken limit adds to the cost by its multiplier (Powell 1978).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from soromox._base.numerics import diagonal, precision
from soromox.analysis._descent import LEAST_GAIN, adapted_damping
from soromox.analysis.statics._goal import Measures, tolerance
from soromox.analysis.statics._input_step import LinearModel, Step, step_from
from soromox.mechanics.interface import Coordinates, Scalar
from soromox.native.interface import choose, map_over, product
from soromox.systems.interface import Bounds
from soromox.systems.statics.interface import Channels

__all__ = ["Descent", "Start", "descended"]

_STEPS_PER_STAGE = 200
_FALL_PER_STAGE = 30  # of ε
_FIRST_DAMPING = 1e-3  # of a stage, relative to the square of each input's motion
# The first direct step may move the body by so many radians. That limit then shrinks by a factor
# with each step, and is at most a multiple of the last step.
_FIRST_DIRECT_STEP, _SHRINKING, _MOST_GROWTH = 0.5, 0.7, 4.0
# Within a step of this size [rad], smooth slopes change too little to be taken for a kink.
_SHORT_STEP = 0.01
_KINK_DAMPING = (
    100.0  # A step across a kink then counts as ten times the miss that the jump causes.
)
_CURVATURES = 0.3, 30.0  # the range of `Descent.curvature`. The least lengthens a step threefold.


class Start(NamedTuple):
    """Of one search."""

    u: Channels
    q: Coordinates
    is_unloaded: Bool[Array, ""]  # whether the loads are yet to be raised from q
    is_direct: Bool[Array, ""]  # whether direct steps are worth a try
    penalty: Scalar  # ε of the first stage, in units of `unit`. A large one draws u toward rest.
    unit: Scalar  # the squared miss per squared effort. If it is zero, the search measures it.

    @staticmethod
    def at_rest(u: ArrayLike, q: ArrayLike) -> "Start":
        return Start._of(u, q, is_unloaded=True, is_direct=False, penalty=0.3)

    @staticmethod
    def at_guess(u: ArrayLike, q: ArrayLike) -> "Start":
        return Start._of(u, q, is_unloaded=True, is_direct=True, penalty=0.01)

    @staticmethod
    def after(u: ArrayLike, q: ArrayLike, unit: ArrayLike = 0.0) -> "Start":
        """At an equilibrium, whose branch the search is to stay on."""
        return Start._of(u, q, is_unloaded=False, is_direct=True, penalty=1e-4, unit=unit)

    @staticmethod
    def _of(
        u: ArrayLike,
        q: ArrayLike,
        is_unloaded: bool,
        is_direct: bool,
        penalty: float,
        unit: ArrayLike = 0.0,
    ) -> "Start":
        """With the same types for all kinds, so that they share a kernel."""
        number = lambda x: jnp.asarray(x, jnp.result_type(float))
        flags = jnp.array(is_unloaded), jnp.array(is_direct)
        return Start(number(u), number(q), *flags, number(penalty), number(unit))


class Descent(NamedTuple):
    best: LinearModel
    step: Step  # from there to the next trial
    size: Scalar  # how far that step moves the body
    predicted_fall: Scalar
    penalty: Scalar
    unit: Scalar
    weights: Channels  # the square of the greatest motion per input in this stage
    damping: Scalar
    kinks: Float[Array, "channels channels"]  # a further damping, across the kinks that were met
    growth: Scalar  # of the damping, at the next failure
    prices: Float[Array, " limits"]  # the cost of each broken limit
    longest: Scalar  # the longest direct step that is still allowed
    curvature: Scalar  # as in `step_from`
    pull: Channels  # the last direct step's change of the efforts, times its `curvature`
    steps: Int[Array, ""]  # in this stage
    exists: Bool[Array, ""]  # whether any equilibrium has been found
    is_winding: Bool[Array, ""]  # whether the winches have yet to reach the input of the start
    is_direct: Bool[Array, ""]
    is_fresh: Bool[Array, ""]  # whether the next trial starts a stage, and is not judged
    is_done: Bool[Array, ""]

    def cost(self, measures: Measures) -> Scalar:
        misses, efforts, margins = measures
        squares = misses @ misses + self.penalty * self.unit * efforts @ efforts
        return squares / 2 + self.prices @ jnp.maximum(-margins, 0.0)

    @staticmethod
    def before(start: Start, model: LinearModel, step: Step, winds: Bool[Array, ""]) -> "Descent":
        """Its state before the first trial. Only the shapes of the model and the step count."""
        zero, no = jnp.zeros(()), jnp.array(False)
        return Descent(
            best=model,
            step=step,
            size=zero,
            predicted_fall=zero,
            penalty=jnp.where(start.is_direct, precision(11 / 16), start.penalty),
            unit=start.unit,
            weights=jnp.zeros_like(start.u),
            damping=zero,
            kinks=jnp.zeros_like(model.motion),
            growth=zero,
            prices=jnp.zeros_like(model.measures.margins),
            longest=zero + _FIRST_DIRECT_STEP,
            curvature=zero + 1,
            pull=jnp.zeros_like(start.u),
            steps=jnp.zeros((), np.int32),
            exists=no,
            is_winding=winds,
            is_direct=start.is_direct,
            is_fresh=~no,
            is_done=no,
        )


def descended(
    old: Descent,
    trial: LinearModel,
    is_found: Bool[Array, ""],
    start: Start,
    bounds: Bounds,
    is_wound: Bool[np.ndarray, " channels"],
) -> Descent:
    """Judge a trial, and propose the next."""
    is_found &= jnp.isfinite(
        trial.motion.sum() + trial.slopes.misses.sum() + old.cost(trial.measures)
    )
    new, gain, is_accepted = _judged(old, trial, is_found)
    new = new._replace(is_winding=old.is_winding & is_found)
    if is_wound.any():
        new = new._replace(unit=jnp.where(old.is_winding, start.unit, new.unit))
    measured = lambda: _effort_unit(new.best, is_wound)
    new = new._replace(unit=jax.lax.cond(new.unit > 0, lambda: new.unit, measured))

    damping = jnp.where(new.is_direct, 0.0, new.damping) * new.weights
    winding = (new.is_winding, bounds.clip(start.u), is_wound) if is_wound.any() else None
    step = step_from(
        new.best,
        bounds,
        new.penalty * new.unit,
        jnp.diag(damping) + new.kinks,
        new.curvature,
        winding,
    )
    change, rows, multipliers = step.change, step.minimum.rows, step.minimum.multipliers
    # A price above the multiplier makes the step lead downhill. It falls slowly, against cycles.
    of_limit = lambda limit: 2 * jnp.sum(jnp.where(rows == limit, multipliers, 0.0))
    if len(new.prices):
        prices = map_over(of_limit, np.arange(len(new.prices), dtype=np.int32))
        new = new._replace(prices=jnp.maximum(prices, (prices + new.prices) / 2))
    size = jnp.sqrt(jnp.abs(change @ new.best.motion @ change))
    new = new._replace(step=step, size=size, predicted_fall=_predicted_fall(new, change))

    # A small promise ends a stage only if less damping would not make it larger.
    is_held_back = is_accepted & (old.is_fresh | (gain > 0.75))
    is_held_back &= damping @ change**2 > new.predicted_fall / 4
    direct = _after_direct_step(_with_curvature(new, old), start, is_accepted)
    following = choose(new.is_direct, direct, _in_stage(new, is_held_back))
    wound = new._replace(
        is_winding=~step.is_whole & (new.steps < _STEPS_PER_STAGE), is_fresh=jnp.array(True)
    )
    following = choose(new.is_winding, wound, following) if is_wound.any() else following
    return following._replace(is_done=following.is_done | ~new.exists)


def _judged(
    old: Descent, trial: LinearModel, is_found: Bool[Array, ""]
) -> tuple[Descent, Scalar, Bool[Array, ""]]:
    """With the better of the two points; the gain of the trial; and whether it is the better."""
    fall = old.cost(old.best.measures) - old.cost(trial.measures)
    gain = jnp.minimum(fall / old.predicted_fall, 1.0)
    # A miss that the step cannot explain shows that the robot has snapped.
    surprise = jnp.linalg.norm(trial.measures.misses - old.best.after(old.step.change).misses)
    is_expected = surprise <= old.size + old.best.correction + tolerance()
    # The nearest pose may be the one in which the robot is about to snap. It stops short of that.
    is_on_edge = lambda model: jnp.abs(model.least_pivot) < precision(1 / 4)
    is_better = (gain > LEAST_GAIN) & (is_on_edge(old.best) | ~is_on_edge(trial))
    is_accepted = is_found & (old.is_fresh | jnp.where(old.is_direct, is_expected, is_better))
    best = choose(is_accepted, trial, old.best)
    damping, growth = adapted_damping(old.damping, old.growth, gain, is_accepted)
    # Where a short step fails, the slopes may have jumped. Later steps then go along that kink.
    jump = trial.slopes.misses - old.best.slopes.misses
    has_kink = is_found & ~is_accepted & (old.size < _SHORT_STEP)
    kinks = old.kinks + jnp.where(has_kink, _KINK_DAMPING * product(jump, jump.T), 0.0)
    new = old._replace(
        best=best,
        kinks=jnp.where(old.is_fresh, 0.0, kinks),
        weights=jnp.maximum(diagonal(best.motion), jnp.where(old.is_fresh, 0.0, old.weights)),
        damping=jnp.where(old.is_fresh, _FIRST_DAMPING, damping),
        growth=jnp.where(old.is_fresh, 2.0, growth),
        prices=jnp.where(old.is_fresh, 0.0, old.prices),
        steps=old.steps + 1,
        exists=old.exists | is_found,
        is_fresh=jnp.array(False),
    )
    return new, gain, is_accepted


def _effort_unit(model: LinearModel, is_wound: Bool[np.ndarray, " channels"]) -> Scalar:
    """The squared miss per squared effort."""
    J, E, _ = model.slopes
    effects = jnp.column_stack([J, jnp.sqrt(tolerance()) * model.motion_per_input])
    if not is_wound.any():
        return jnp.nan_to_num(jnp.sum(effects**2) / jnp.sum(E**2), posinf=1.0)
    # Winches that pull against each other raise their tensions steeply, and move nothing.
    has_effect = diagonal(E) != 0
    E = jnp.where(has_effect[:, None] & has_effect, E, np.eye(len(E)))
    per_effort = map_over(lambda x: jnp.linalg.solve(E, x * has_effect), effects.T)
    return jnp.nan_to_num(jnp.sum(per_effort**2) / has_effect.sum(), posinf=1.0)


def _predicted_fall(descent: Descent, change: Channels) -> Scalar:
    """It is formed from the changes, since it may be far smaller than the cost."""
    (misses, efforts, margins), (J, E, C) = descent.best.measures, descent.best.slopes
    of_squares = lambda x, dx: -dx @ (x + dx / 2)
    mended = jnp.maximum(-margins, 0.0) - jnp.maximum(-margins - change @ C, 0.0)
    of_efforts = descent.penalty * descent.unit * of_squares(efforts, change @ E)
    return of_squares(misses, change @ J) + of_efforts + descent.prices @ mended


def _whole_size(descent: Descent) -> Scalar:
    """The size of the step, with its change of the efforts and with the error of its start."""
    of_efforts = descent.step.change @ descent.best.slopes.efforts
    return descent.size + descent.best.correction + jnp.sqrt(descent.unit * of_efforts @ of_efforts)


def _needs_further_stage(descent: Descent, measures: Measures) -> Bool[Array, ""]:
    is_off = jnp.linalg.norm(measures.misses) > precision(9 / 16)
    return is_off & (descent.penalty * _effort_in_units(descent) > precision(7 / 8))


def _effort_in_units(descent: Descent) -> Scalar:
    """The sum of the squares, but at least one."""
    efforts = descent.best.measures.efforts
    return jnp.clip(descent.unit * efforts @ efforts, 1.0, 1 / precision(1))


def _with_curvature(new: Descent, old: Descent) -> Descent:
    """Where direct steps oscillate, or creep along a line, a secant gives the true curvature."""
    before = old.step.change @ old.best.slopes.efforts
    pull = new.curvature * new.step.change @ new.best.slopes.efforts
    overlap, squares = pull @ old.pull, (pull @ pull, old.pull @ old.pull)
    is_slow = (overlap**2 > 0.8 * squares[0] * squares[1]) & (squares[0] > 0.01 * squares[1])
    secant = jnp.clip((old.pull - pull) @ before / (before @ before), *_CURVATURES)
    return new._replace(curvature=jnp.where(is_slow, secant, new.curvature), pull=pull)


def _after_direct_step(descent: Descent, start: Start, is_accepted: Bool[Array, ""]) -> Descent:
    # The error that such a short step leaves is its square, so it needs no trial.
    has_converged = is_accepted & (_whole_size(descent) < tolerance())
    is_off = _needs_further_stage(descent, descent.best.after(descent.step.change))
    has_failed = ~has_converged & ~(is_accepted & (descent.size <= descent.longest))
    longest = jnp.minimum(_SHRINKING * descent.longest, _MOST_GROWTH * _whole_size(descent))
    onward = descent._replace(longest=longest, is_done=has_converged)
    has_failed |= descent.steps > _STEPS_PER_STAGE
    # The first stage must not weigh the efforts so much that it forgets the guess.
    first = start.penalty / _effort_in_units(descent)
    penalty = jnp.where(has_failed, first, descent.penalty / _FALL_PER_STAGE)
    return choose(has_failed | (has_converged & is_off), _new_stage(descent, penalty), onward)


def _in_stage(descent: Descent, is_held_back: Bool[Array, ""]) -> Descent:
    measures = descent.best.measures
    enough = precision(3 / 4) * descent.cost(measures) + precision(7 / 4)
    is_over = ~(descent.predicted_fall > enough) | (_whole_size(descent) < precision(1 / 2))
    is_over = (is_over & ~is_held_back) | (descent.steps > _STEPS_PER_STAGE)
    goes_on = _needs_further_stage(descent, measures)
    following = _new_stage(descent, descent.penalty / jnp.where(goes_on, _FALL_PER_STAGE, 1))
    # Before the search ends, a trial without a step lets the robot settle fully.
    is_done = ~goes_on & (descent.best.correction < tolerance())
    return choose(is_over, following._replace(is_done=is_done), descent)


def _new_stage(descent: Descent, penalty: Scalar) -> Descent:
    """It starts with a trial of the best point itself."""
    return descent._replace(
        step=descent.step._replace(change=0 * descent.best.u),
        size=jnp.zeros(()),
        penalty=penalty,
        curvature=jnp.ones(()),
        steps=jnp.zeros((), np.int32),
        is_direct=jnp.array(False),
        is_fresh=jnp.array(True),
    )
