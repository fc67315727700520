"""Which method a step with contact takes."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool

from soromox.mechanics._spatial import Scalar
from soromox.simulation._newton import Events
from soromox.simulation._tableau import Kind, Method

__all__ = [
    "Plan",
    "after_constant_step",
    "after_controlled_step",
    "choose_method",
    "is_shaken",
]

_LEAST_RATIO = 0.45  # of two steps' lengths. BDF2 is unstable if each is over 2.4 times the last.
_IMPACT = 0.05  # of the robot's speed. A contact that stops so fast an approach has an impact.
_AT_REST = 1e-9  # [m/s]. A slower approach is rounding.
_LEAST_TOLERANCE = 1e-5  # for which order 2 still takes fewer stages in all than order 4
_CALM_STEPS = 40  # of order 2. Their errors add up to at most 0.4 % by default.
# These are errors of a step over the tolerance. From the first on, the error limits a step of order
# 2. Below the second, order 2 would do in the place of order 4. The third shows a disturbance.
_LIMITING_ERROR, _NEGLIGIBLE_ERROR, _DISTURBED_ERROR = 0.1, 0.003, 5.0


class Plan(NamedTuple):
    """For the next attempt. Both are floats, to fit on a `Stack`."""

    kind: Scalar  # if it continues smoothly
    calm: Scalar  # the steps of order 2 that their errors have limited, since the last one failed


def choose_method(
    last: Method, plan: Scalar, continues: Array, ratio: Scalar, floats: bool
) -> Method:
    """The method that was planned, if what it needs of the step before is there.

    The momentum of a robot that floats is kept by a sum over stages, which BDF2 does not have.
    """
    has_history, needs_history = continues, plan == Kind.TWO_STAGES
    if last.is_multistep:
        has_history = continues & (ratio > _LEAST_RATIO) & (not floats)
        needs_history = plan == Kind.BDF2
    return last.then(jnp.where(needs_history & ~has_history, Kind.RESTART, plan), ratio)


def is_shaken(events: Events, speed: Scalar) -> Bool[Array, " stage"]:
    """Whether each stage has had an impact."""
    return events.impact > _IMPACT * speed + _AT_REST


def after_constant_step(plan: Plan, shaken: Array, solved: Array) -> Plan:
    kind = jnp.where(jnp.any(shaken), Kind.EULER, jnp.where(solved, Kind.BDF2, plan.kind))
    return plan._replace(kind=kind.astype(plan.kind.dtype))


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
    return Plan(kind, jnp.where(is_high, 0.0, calm))
