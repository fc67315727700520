"""Which method a step with contact takes."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from soromox.mechanics.interface import Scalar
from soromox.simulation.solver._newton import Events
from soromox.simulation.solver._scale import Scale
from soromox.simulation.solver._sdirk import Step
from soromox.simulation.solver._tableau import INHERITED, Kind, Method, tableau

__all__ = [
    "Plan",
    "after_constant_step",
    "after_controlled_step",
    "choose_method",
]

_LEAST_RATIO = 0.45  # of two steps' lengths. BDF2 is unstable if each is over 2.4 times the last.
# [rad] in a step. Up to this, BDF2 changes a steady spin by under 0.02 % in a revolution.
_SMALL_TURN = 0.05
# Of √(g L), for a body of the length L. The default damping lets a contact rebound about so fast.
_GENTLE = 2e-3
# Of the approach that a contact stops. An impact on a rod's tip changes its mean speed by more.
_ABRUPT = 0.1
_NEW = 4  # times the approach that the step before has stopped. A bend changes it by less.
_IMPACT_STEPS = 3  # over which an impact may spread evenly, without a further jump
_LEAST_TOLERANCE = 1e-5  # for which order 2 still takes fewer stages in all than order 4
_CALM_STEPS = 40  # of order 2. Their errors add up to at most 0.4 % by default.
# These are errors of a step over the tolerance. From the first on, the error limits a step of order
# 2. Below the second, order 2 would do in the place of order 4. The third shows a disturbance.
_LIMITING_ERROR, _NEGLIGIBLE_ERROR, _DISTURBED_ERROR = 0.1, 0.003, 5.0


class Plan(NamedTuple):
    """For the next attempt. All are floats, to fit on a `Stack`."""

    kind: Scalar  # if it continues smoothly
    # Under error control, the steps of order 2 that their errors have limited since the last one
    # failed. With constant steps, the attempts since an impact.
    calm: Scalar
    stopped: Scalar  # [m/s]. The fastest approach that a contact stopped in the last constant step.


def choose_method(
    last: Method, plan: Scalar, continues: Array, ratio: Scalar, floats: bool, turn: Scalar
) -> Method:
    """The method that was planned, if what it needs of the step before is there.

    The momentum of a robot that floats is kept by a sum over stages, which BDF2 does not have. So
    is the spin of a joint that makes a large `turn` [rad] in the step.
    """
    has_history, needs_history = continues, plan == Kind.TWO_STAGES
    if last.is_multistep:
        has_history = continues & (ratio > _LEAST_RATIO) & (not floats) & (turn < _SMALL_TURN)
        needs_history = plan == Kind.BDF2
    return last.then(jnp.where(needs_history & ~has_history, Kind.RESTART, plan), ratio)


def after_constant_step(
    plan: Plan, step: Step, events: Events, scale: Scale, solved: Array
) -> Plan:
    """Euler's method serves in an impact and right after it, and BDF2 otherwise.

    In an impact, a contact stops an approach, and either that approach is new or the
    accelerations jump. A body that slides round a bend approaches it in every step, but smoothly.
    No speed of the body itself enters this test, so a moving frame has the same answer.
    """
    stopped = events.impact.max()
    is_stopped = stopped > _GENTLE * scale.body.falling_speed
    is_new = stopped > _NEW * plan.stopped
    is_abrupt = is_stopped & (is_new | (_jump_in_speed(step, scale) > _ABRUPT * stopped))
    calm = jnp.where(is_abrupt, 0.0, plan.calm + 1)
    goes_on = is_stopped & (plan.kind == Kind.EULER) & (calm < _IMPACT_STEPS)
    kind = jnp.where(is_abrupt | goes_on, Kind.EULER, jnp.where(solved, Kind.BDF2, plan.kind))
    return Plan(kind.astype(calm.dtype), calm, jnp.where(solved, stopped, plan.stopped))


def _jump_in_speed(step: Step, scale: Scale) -> Scalar:
    """The speed [m/s] that comes of a jump in the accelerations between the last two stages.

    A change of method alone can treble an acceleration, so only what goes beyond that counts.
    """
    stages = step.stages[:, : len(scale.origin)]
    has_two_stages = tableau(step.method).is_stage[-2]
    earlier, later = jnp.where(has_two_stages, stages[-2], stages[INHERITED - 1]), stages[-1]
    shared = jnp.where(earlier * later > 0, jnp.minimum(jnp.abs(earlier), jnp.abs(later)), 0.0)
    return step.gamma_h * scale.distance(jnp.maximum(jnp.abs(later - earlier) - 2 * shared, 0.0))


def after_controlled_step(
    plan: Plan, method: Method, touches: Array, error_ratio: Scalar, tolerance: Scalar | float
) -> Plan:
    """Order 2 serves while contact keeps disturbing the motion, or while steps are short anyway.

    Order 4 takes over in a calm motion, in which the errors of order 2 would pile up. The
    `error_ratio` of a step that was not solved is infinite.
    """
    is_limited = error_ratio > _LIMITING_ERROR
    calm = jnp.where(error_ratio <= 1, plan.calm + is_limited, 0.0)
    is_worth_it = (error_ratio > _NEGLIGIBLE_ERROR) & (error_ratio < _DISTURBED_ERROR)
    is_high = jnp.where(method.kind == Kind.FOURTH_ORDER, is_worth_it, calm >= _CALM_STEPS)
    is_high |= ~touches | (tolerance < _LEAST_TOLERANCE)
    kind = jnp.where(is_high, Kind.FOURTH_ORDER, Kind.TWO_STAGES).astype(calm.dtype)
    return plan._replace(kind=kind, calm=jnp.where(is_high, 0.0, calm))
