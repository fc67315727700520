"""A *leg* leads from one row of a slow sequence to the next, in as many increments as it needs.

The inputs and the time change evenly along it. Each increment is a step of Euler's backward method.
Its error is estimated from how far it strays from the increment before.

Where a branch of equilibria ends, the increments shrink. Very short ones get the drag ν = η / h,
where h is their fraction of the leg. They then follow a motion under that drag, which takes about
the fraction η and ends at the next rest. A leg always ends with a longer increment.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PyTree

from soromox.analysis.statics.friction._increment import Increment, Metric, has_kinks
from soromox.analysis.statics.friction._newton import Goal, Solution, solve
from soromox.analysis.statics.friction._stiffness import Rest, examine
from soromox.mechanics.interface import Breakdown, Coordinates, Scalar, body_of, breakdown_at
from soromox.native.interface import call_when, choose
from soromox.systems.statics.interface import Balance, Channels, Memory

__all__ = ["Leg", "Pace", "Step", "follow_leg", "increment_of"]

# The error that an increment may make, as a fraction of the farthest that the robot has moved. That
# distance counts within the two limits of `_REACHES`. All three are sizes by the `Metric`.
_TOLERANCE = 3e-4
_REACHES = 1e-3, 1.0
_LONGEST = 0.1  # the size of an increment
# What Newton's method may leave of the tolerance: on the way, and in the pose that the user gets.
_NEWTON_SHARES = 1e-2, 1e-3
# The limits of the ratio between two attempts. At a growth of 4, a catheter failed far more often.
_SHRINKING, _GROWTH = 1 / 16, 2.0
_RETREAT = 0.36  # that ratio after an attempt that was not solved, or not stable
_SAFETY = 0.8  # on the length at which an increment would just be accurate
# Increments below the first of these fractions have drag, and the second is η. The drag then sets
# in with a thousandth of the body's stiffness, so that it does not disturb the path.
_DRAG_BELOW, _DRAG_TIME = 2.0**-10, 2.0**-20
_LEAST_DRAG = 1e-6  # of all others. A body that nothing holds or pushes then stays where it is.
_SHORTEST = 2.0**-80  # fraction. Its drag slows even a soft rod that starts within a hard wall.
_PATIENCE = 3000  # attempts to advance by `_DRAG_BELOW`. The whip of a catheter takes about 500.
# A fork that so many attempts have not left is only an error of Newton's matrix, and is passed.
_MOST_FORKS = 200
_INSTANT = 1e-15  # [s] that an increment takes if the time stands still
_NUDGE = 1e-9  # the size by which the nudge would deflect each coordinate


class Leg(NamedTuple):
    balance: Balance  # in the row at its end
    u: Channels  # these two are those of the row at its start
    t: Scalar
    longest: Scalar  # the fraction of it that one increment may take
    is_first: Bool[Array, ""]  # if so, it raises the loads and shuts the constraints instead


class Step(NamedTuple):
    """The place of an increment in its leg."""

    end: Scalar  # these two are fractions of the leg
    length: Scalar
    drag: Scalar
    is_nudged: Bool[Array, ""]


class Pace(NamedTuple):
    """What the increments so far have shown of the path. It has no derivatives."""

    h: Scalar  # the fraction of a leg to try next
    rate: Coordinates  # the last Δ, over its fraction
    span: Scalar  # that fraction
    bend: Coordinates  # the derivative of the rate. It only improves the start of the iteration.
    reach: Scalar  # the size of the farthest move from the start
    rest: Rest
    is_lost: Bool[Array, ""]  # whether a leg has failed

    @staticmethod
    def first(balance: Balance, metric: Metric) -> "Pace":
        zero, yes, still = jnp.zeros(()), jnp.array(True), jnp.zeros(len(metric.stiffness))
        multipliers = jnp.zeros(len(metric.units.limbs.rows[0]))
        stiffness = metric.stiffness * (not has_kinks(balance))
        return Pace(
            h=zero + _DRAG_BELOW,
            rate=still,
            span=zero,
            bend=still,
            reach=zero,
            rest=Rest(stiffness, multipliers, zero, is_stable=yes, is_regular=yes),
            is_lost=~yes,
        )

    def turned(self, before: Array, change: Array) -> "Pace":
        """For a leg in which the inputs make this `change`, after one with the change `before`."""
        old, new = before @ before, change @ change
        per_old = jnp.where(old > 0, 1 / old, 0.0)
        ratio = jnp.maximum(before @ change, 0.0) * per_old
        h = jnp.where(old > 0, self.h * jnp.sqrt(old / new), self.h)
        return self._replace(
            h=_rounded(jnp.where(new > 0, jnp.maximum(h, _DRAG_BELOW), 1.0)),
            rate=ratio * self.rate,
            span=jnp.where(ratio > 0, self.span / ratio, 0.0),
            bend=ratio**2 * self.bend,
        )


class _Progress(NamedTuple):
    memory: Memory
    pace: Pace
    done: Scalar  # the fraction of the leg
    has_failed: Bool[Array, ""]  # in the last attempt
    forks: Int[Array, ""]  # the attempts that were unstable or not regular
    milestone: Scalar  # a fraction that was done, and the attempts since then
    attempts: Int[Array, ""]
    is_running: Bool[Array, ""]
    notes: PyTree


def increment_of(leg: Leg, metric: Metric, memory: Memory, step: Step) -> Increment:
    last, left = leg.balance, 1 - step.end
    assert last.t is not None
    u, t = last.u - left * (last.u - leg.u), last.t - left * (last.t - leg.t)
    withheld, opening = jnp.where(leg.is_first, left, 0.0), jnp.zeros(0)
    if last.model.constraints:
        opening = withheld * last.held(jnp.asarray(body_of(last.robot).initial_guess())).gaps.value
    return Increment(
        balance=last._replace(u=u, t=t, memory=memory),
        metric=metric,
        duration=step.length * (last.t - leg.t) + _INSTANT,
        share=1 - withheld,
        opening=opening,
        drag=step.drag,
        nudge=jnp.where(step.is_nudged, _NUDGE, 0.0)
        * (metric.units.askew() @ metric.inverse_basis),
    )


def follow_leg(
    leg: Leg,
    memory: Memory,
    metric: Metric,
    pace: Pace,
    note: Callable | None = None,
    notes: PyTree = None,
) -> tuple[Memory, Pace, PyTree]:
    """The memory and the pace at its end, and the `notes`.

    Each increment changes those by `note(notes, the memory before it, its step, Δ, λ)`.
    """

    def attempt(old: _Progress) -> _Progress:
        pace, (step, span) = old.pace, _next_step(leg, old)
        increment, guess = increment_of(leg, metric, old.memory, step), span * pace.rate
        tolerance = _TOLERANCE * jnp.clip(pace.reach, *_REACHES)
        goal = Goal(tolerance, tolerance * jnp.where(step.end < 1, *_NEWTON_SHARES))
        start = guess + span * (span + pace.span) / 2 * pace.bend
        found = solve(increment, start, pace.rest.stiffness, goal, old.is_running)
        is_accurate, factor = _judged(metric, found, guess, tolerance)
        rest = call_when(is_accurate, lambda: examine(increment, found.change))
        holds = rest.is_stable & (rest.is_regular | (old.forks > _MOST_FORKS))
        accepts, is_unstable = is_accurate & holds, is_accurate & ~holds
        factor = jnp.where(is_unstable, _RETREAT, factor)
        factor = jnp.clip(factor, _SHRINKING, jnp.where(old.has_failed, 1.0, _GROWTH))
        h = _rounded(factor * jnp.where(accepts, pace.h, span))

        memory = increment.memory_after(found.change)
        distance = metric.size(memory.q - body_of(leg.balance.robot).initial_guess())
        rate, is_rough = found.change / span, old.has_failed | (step.drag > _LEAST_DRAG)
        bend = jnp.where(is_rough, 0.0, 2 * (rate - pace.rate) / (span + pace.span))
        reach = jnp.maximum(pace.reach, distance)
        onward = pace._replace(rate=rate, span=span, bend=bend, reach=reach, rest=rest)
        memory, pace, done = choose(accepts, (memory, onward, step.end), old[:3])
        notes = old.notes
        if note is not None:
            noted = lambda notes: note(notes, old.memory, step, found.change, rest.multipliers)
            notes = jax.lax.cond(accepts, noted, lambda notes: notes, notes)

        has_gone_on = done > old.milestone + _DRAG_BELOW
        attempts = jnp.where(has_gone_on, 0, old.attempts + 1)
        is_broken = breakdown_at(increment.balance.model.chain, memory.q) != Breakdown.NONE
        is_lost = is_broken | ~(h > _SHORTEST) | (attempts > _PATIENCE)
        has_arrived = accepts & (done == 1) & (step.drag == _LEAST_DRAG)
        return _Progress(
            memory=memory,
            pace=pace._replace(h=h, is_lost=is_lost),
            done=done,
            has_failed=~accepts,
            forks=old.forks + is_unstable,
            milestone=jnp.where(has_gone_on, done, old.milestone),
            attempts=attempts,
            is_running=~(has_arrived | is_lost),
            notes=notes,
        )

    zero, no = jnp.zeros(()), jnp.array(False)
    first = _Progress(
        memory=memory,
        pace=pace,
        done=zero,
        has_failed=no,
        forks=jnp.zeros((), np.int32),
        milestone=zero,
        attempts=jnp.zeros((), np.int32),
        is_running=~pace.is_lost,
        notes=notes,
    )
    last = jax.lax.while_loop(lambda progress: progress.is_running, attempt, first)
    return last.memory, last.pace, last.notes


def _next_step(leg: Leg, progress: _Progress) -> tuple[Step, Scalar]:
    """And the fraction over which its drag acts. That goes on once the inputs have arrived."""
    h, left = progress.pace.h, 1 - progress.done
    count = jnp.maximum(jnp.ceil(left / jnp.minimum(h, leg.longest) - 1e-6), 1.0)
    length, has_drag = left / count, h < _DRAG_BELOW
    span = jnp.where(left > 0, length, h)
    end = jnp.where(count > 1, progress.done + length, 1.0)
    drag = jnp.where(has_drag, _DRAG_TIME / span, _LEAST_DRAG)
    return Step(end, length, drag, progress.forks > 0), span


def _judged(
    metric: Metric, found: Solution, guess: Coordinates, tolerance: Scalar
) -> tuple[Bool[Array, ""], Scalar]:
    """Whether an increment is accurate, and the factor on its length that would suit.

    Friction knows no speed. So it is no error to go somewhat more or less far than the `guess`.
    """
    change = found.change
    pairs = jnp.stack([change, change, guess]), jnp.stack([change, guess, guess])
    of_change, of_both, of_guess = jax.lax.map(lambda pair: metric.inner(*pair), pairs)
    along = jnp.where(of_guess > 0, jnp.clip(of_both / of_guess, 0.5, 2.0), 0.0)
    stray = jnp.sqrt(jnp.abs(of_change - 2 * along * of_both + along**2 * of_guess))
    error = jnp.maximum(stray - found.doubt, 0.0) / (2 * tolerance)
    room = jnp.minimum(_LONGEST * jax.lax.rsqrt(jnp.abs(of_change)), found.safe_fraction)
    # The error grows with the square of the length. A far greater one shows a kink, and does not.
    fitting = jnp.where(error > 4, 2 / error, jax.lax.rsqrt(error))
    factor = jnp.where(found.is_solved, _SAFETY * jnp.minimum(fitting, room), _RETREAT)
    return found.is_solved & (error <= 1) & (room >= 1), factor


def _rounded(h: Scalar) -> Scalar:
    """Down to a power of √2, so that a small change of the numbers mostly leaves the increments."""
    return jnp.minimum(jnp.exp2(jnp.floor(2 * jnp.log2(h) + 1e-6) / 2), 1.0)
