"""Which method a step with contact takes."""

import jax.numpy as jnp
from jaxtyping import Array, Bool

from soromox.mechanics._spatial import Scalar
from soromox.simulation._newton import Events
from soromox.simulation._tableau import Kind, Method

__all__ = ["choose_method", "following_kind", "is_shaken"]

_LEAST_RATIO = 0.45  # of two steps' lengths. BDF2 is unstable if each is over 2.4 times the last.
_IMPACT = 0.05  # of the robot's speed. A contact that stops so fast an approach has an impact.


def choose_method(
    last: Method, plan: Scalar, continues: Array, ratio: Scalar, floats: bool
) -> Method:
    """The method that was planned, if what it needs of the step before is there.

    The momentum of a robot that floats is kept by a sum over stages, which BDF2 does not have.
    """
    has_history = (
        continues & (ratio > _LEAST_RATIO) & (not floats) if last.is_multistep else continues
    )
    needs_history = plan == (Kind.BDF2 if last.is_multistep else Kind.TWO_STAGES)
    return last.then(jnp.where(needs_history & ~has_history, Kind.RESTART, plan), ratio)


def is_shaken(events: Events, speed: Scalar) -> Bool[Array, " stage"]:
    """Whether each stage has had an impact."""
    return events.impact > _IMPACT * speed + 1e-9


def following_kind(
    method: Method, plan: Scalar, events: Events, shaken: Array, solved: Array, may_be_low: Array
) -> Scalar:
    """The `Kind` for the next attempt."""
    if method.is_multistep:
        return jnp.where(jnp.any(shaken), Kind.EULER, jnp.where(solved, Kind.BDF2, plan)).astype(
            plan.dtype
        )
    is_low = may_be_low & jnp.any(events.touches)
    return jnp.where(is_low, Kind.TWO_STAGES, Kind.FOURTH_ORDER).astype(plan.dtype)
