"""The local search for an input, as one kernel.

Each iteration takes a step of the statics (`_following`). Once the robot is near its equilibrium,
the trial is judged (`_input_descent`), and a step of the input leads to the next (`_input_step`).

A wound tendon is so stiff that the small error of a linear step would change its tension greatly.
So every step predicts the tensions, and the winches are then set to give those in the new shape.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from soromox._base.numerics import precision
from soromox.analysis.statics._following import Follower, Response, takes_single_steps
from soromox.analysis.statics._goal import Goal, tolerance
from soromox.analysis.statics._input_descent import Descent, Start, descended
from soromox.analysis.statics._input_step import LinearModel, Step
from soromox.analysis.statics._polytope import NO_ROW, Minimum
from soromox.analysis.statics._statics import with_stability
from soromox.analysis.statics._winding import (
    effective_bounds,
    taut_tensions,
    wound_channels,
    wound_to,
)
from soromox.mechanics.interface import Coordinates, Scalar
from soromox.native import fuse
from soromox.native.interface import choose, filtered_jit, frozen, take
from soromox.systems.interface import Bounds
from soromox.systems.statics.interface import Channels, Path

__all__ = ["Found", "search"]

_STEPS_PER_TRIAL = 300  # of the statics. Buckling and snapping take some dozens.
_MOST_ITERATIONS = 20_000  # It only ends a search in which the stages themselves repeat.
# A trial is judged once the step of the statics is below these: a size in radians for direct steps,
# and otherwise a fraction of the input's step. The error that remains is the square of that.
_NEAR_IF_DIRECT, _NEAR_IN_STAGES = 0.05, 1e-3


class Found(NamedTuple):
    """The end of one search."""

    u: Channels
    q: Coordinates
    distance: Scalar  # the norm of the misses; infinite without an equilibrium
    effort: Scalar  # the sum of the squares
    is_allowed: Bool[Array, ""]  # as in `Goal.allows`
    stable: Bool[Array, ""]
    penalty: Scalar  # the last, as in `Start`
    unit: Scalar
    by_input: Float[Array, "channels dof"]  # ∂q/∂u
    motion_per_input: Channels
    minimum: Minimum  # of the last step: which bounds and limits hold the input, and how hard
    misses: Float[Array, " miss"]  # after that step. Over ε, they are multipliers too.

    @property
    def is_good(self) -> Bool[Array, ""]:
        return self.stable & self.is_allowed & (self.distance <= tolerance())


@filtered_jit
def search(goal: Goal, start: Start) -> Found:
    """It has no derivatives."""
    goal, start = frozen((goal, start))
    found, balance = _search(goal, start), goal.balance
    if takes_single_steps(balance) and balance.model.is_conservative:
        return found
    exists = jnp.isfinite(found.distance)
    return found._replace(
        stable=with_stability(balance._replace(u=found.u), found.q, exists).stable
    )


class _Iterate(NamedTuple):
    u: Channels
    path: Path
    has_slack: Bool[Array, ""]  # whether a tendon was left slack, which hides its effect
    descent: Descent
    settling: Int[Array, ""]  # the iterations that this trial has taken
    iterations: Int[Array, ""]


@fuse
def _search(goal: Goal, start: Start) -> Found:
    robot, follower = goal.balance.robot, Follower(goal.balance)
    bounds, is_wound, taut = effective_bounds(robot), wound_channels(robot), taut_tensions(robot)
    no, zero = jnp.array(False), jnp.zeros((), np.int32)

    def iterate(old: _Iterate) -> _Iterate:
        response = follower.iterate(old.u, old.path)
        trial, path, descent = _linear_model(goal, response), response.path, old.descent
        near = jnp.where(descent.is_direct, _NEAR_IF_DIRECT, _NEAR_IN_STAGES * descent.size)
        is_near = path.is_newton & (path.last <= near + precision(1 / 2)) & ~old.has_slack
        is_judged = is_near | path.stuck | (old.settling >= _STEPS_PER_TRIAL)
        is_found = is_near & follower.is_within_model(trial.q)
        judge = lambda: descended(descent, trial, is_found, start, bounds, is_wound)
        descent = jax.lax.cond(is_judged, judge, lambda: descent)

        settling = trial.u, trial.q, trial.measures.efforts
        u, q, tensions = choose(is_judged, _next_trial(descent, bounds), settling)
        # A tendon that would have to push is left slack for one step of the statics.
        is_slack = is_wound & ~is_judged & (tensions < 0)
        tensions = jnp.where(is_slack, tensions, jnp.maximum(tensions, taut))
        # A winch on its bound stays there, unless its tendon goes slack.
        is_on_bound = (u == bounds.lower) | (u == bounds.upper)
        tensions = jnp.where(is_on_bound, jnp.minimum(tensions, taut), tensions)
        u = wound_to(robot, u, q, tensions, only_tightens=is_on_bound)
        if not follower.takes_single_steps:  # A leap might carry the robot through a wall.
            q = jnp.where(descent.is_done, q, descent.best.q)
        return _Iterate(
            u=u,
            path=choose(is_judged, Path.start(q, no), path),
            has_slack=is_slack.any(),
            descent=descent,
            settling=jnp.where(is_judged, zero, old.settling + 1),
            iterations=old.iterations + 1,
        )

    # The winches start just taut, since their whole travel would crush the unloaded shape.
    winds = start.is_unloaded & follower.takes_single_steps & is_wound.any()
    u = bounds.clip(start.u)
    if follower.takes_single_steps:
        u = wound_to(robot, u, start.q, taut, only_tightens=~winds)
    descent = Descent.before(start, *_placeholders(goal, start), winds)
    first = _Iterate(u, Path.start(start.q, start.is_unloaded), no, descent, zero, zero)
    goes_on = lambda x: ~x.descent.is_done & (x.iterations < _MOST_ITERATIONS)
    last = jax.lax.while_loop(goes_on, iterate, first)

    descent, best = last.descent, last.descent.best
    has_ended = descent.is_done & descent.exists
    measures = best.after(jnp.where(has_ended, descent.step.change, 0.0))
    return Found(
        u=jnp.where(has_ended, last.u, best.u),
        q=jnp.where(has_ended, last.path.q, best.q),
        distance=jnp.where(descent.exists, jnp.linalg.norm(measures.misses), np.inf),
        effort=measures.efforts @ measures.efforts,
        is_allowed=descent.exists & goal.allows(measures),
        stable=descent.exists & (best.least_pivot > 0),
        penalty=descent.penalty,
        unit=descent.unit,
        by_input=best.by_input,
        motion_per_input=best.motion_per_input,
        minimum=descent.step.minimum,
        misses=best.after(descent.step.minimum.x).misses,
    )


def _next_trial(descent: Descent, bounds: Bounds) -> tuple[Channels, Coordinates, Channels]:
    """The input after the step, with the shape and the efforts that are predicted for it."""
    best, change = descent.best, descent.step.change
    # Rounding must not leave an input beside its bound.
    side = jnp.where(change.any(), descent.step.minimum.side, 0.0)
    u = jnp.where(side == 0, bounds.clip(best.u + change), jnp.where(side < 0, *bounds))
    return u, best.q + change @ best.by_input, best.after(change).efforts


def _linear_model(goal: Goal, response: Response) -> LinearModel:
    """The measures are carried along the last step of the statics, to first order."""
    u, q, path = response.u, response.q, response.path
    along = lambda change: jax.jvp(goal.measure, (q, u), change)
    changes = jnp.vstack([response.by_input, path.q - q]), jnp.eye(len(u) + 1, len(u))
    values, slopes = jax.vmap(along, out_axes=(None, 0))(changes)
    measures = jax.tree.map(lambda x, slope: x + slope[-1], values, slopes)
    return LinearModel(
        u=u,
        q=path.q,
        measures=measures,
        slopes=take(slopes, np.arange(len(u))),
        by_input=response.by_input,
        motion=response.motion,
        least_pivot=response.least_pivot,
        correction=path.last,
    )


def _placeholders(goal: Goal, start: Start) -> tuple[LinearModel, Step]:
    """A model and a step with the right shapes, for the start of the loop."""
    u, q, shapes = start.u, start.q, jax.eval_shape(goal.measure, start.q, start.u)
    zeros = lambda *lead: jax.tree.map(lambda x: jnp.zeros((*lead, *x.shape)), shapes)
    model = LinearModel(
        u=u,
        q=q,
        measures=zeros(),
        slopes=zeros(len(u)),
        by_input=jnp.zeros((len(u), len(q))),
        motion=jnp.zeros((len(u), len(u))),
        least_pivot=jnp.zeros(()),
        correction=jnp.zeros(()),
    )
    slots = min(len(shapes.margins), len(u) + 1)
    minimum = Minimum(0 * u, 0 * u, jnp.full(slots, NO_ROW, np.int32), jnp.zeros(slots))
    return model, Step(0 * u, minimum, jnp.array(True))
