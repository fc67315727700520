"""The test that makes the steps of a derivative resolve impacts, and the turns of friction.

A change of the inputs moves such an event in time. Near it, the derivative of the velocities is
therefore a multiple of the accelerations, and is only as accurate as they are. A shorter step makes
the error in the motion smaller, but not this one, until it resolves the event.
"""

import jax.numpy as jnp
from jaxtyping import Array, Bool

from soromox.mechanics._spatial import Scalar
from soromox.simulation._errors import StepStart, rate_error
from soromox.simulation._scale import Scale, rounding
from soromox.simulation._sdirk import Step

__all__ = ["rattles", "roughness", "touches_calmly"]

_ROUGHNESS = 0.1  # times the root of the tolerance, it is a share of the usual acceleration
_FIRST_STEP = 0.003  # of the motion's duration
# The most that gravity may loosen the test. With 100 throughout, derivatives were up to 13 % off.
_MOST_LENIENCY = 30.0
# One impact takes some hundred steps. With more than these in 10 ms, a body passes so many events
# that their errors pile up. The test is then stricter by the second number.
_RATTLING_STEPS, _RATTLING_LENIENCY = 2500, 0.1


def roughness(step: Step, before: StepStart, scale: Scale, tolerance: Scalar) -> Scalar:
    """How far the accelerations are from a smooth curve, over what is allowed."""
    n = len(scale.origin)
    jump = (
        scale.distance(scale.error_lifetimes(step.h) * rate_error(step, before, 1.0)[:n]) / step.h
    )
    mean_speed = scale.displacement / scale.duration
    allowed = _leniency(scale) * _ROUGHNESS * jnp.sqrt(tolerance) * mean_speed
    # A true jump, as of an input, is never resolved. The steps give up where it moves nothing.
    negligible = (1e-11 + rounding(jump)) * scale.displacement / step.h
    # After a known jump nothing vouches for the start of a step, so that step must be short.
    unwatched = jnp.where(before.is_valid | (n == 0), 0.0, step.h / (_FIRST_STEP * scale.duration))
    return jnp.maximum(jump / (allowed + negligible), unwatched**4)


def rattles(scale: Scale) -> Bool[Array, ""]:
    """Whether events of contact follow one another without a pause, as in a wobble."""
    return (scale.touches > 0) & (scale.recent_steps > _RATTLING_STEPS)


def touches_calmly(scale: Scale) -> Bool[Array, ""]:
    return (scale.touches > 0) & ~rattles(scale)


def _leniency(scale: Scale) -> Scalar:
    """The factor on the allowed roughness.

    The weight of things that touch sets their accelerations, however slow their motion is. So the
    test may take the speed √(g d) of a fall through the motion's size d, and not its mean speed.
    """
    slowness = scale.duration * jnp.sqrt(scale.body.gravity / scale.displacement)
    leniency = jnp.where(touches_calmly(scale), jnp.clip(slowness, 1.0, _MOST_LENIENCY), 1.0)
    return jnp.where(rattles(scale), _RATTLING_LENIENCY, leniency)
