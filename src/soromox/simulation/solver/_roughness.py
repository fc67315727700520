"""The test that makes the steps of a derivative resolve impacts, and the turns of friction.

A change of the inputs moves such an event in time. Near it, the derivative of the velocities is
therefore a multiple of the accelerations, and is only as accurate as they are. A shorter step makes
the error in the motion smaller, but not this one, until it resolves the event.
"""

import jax.numpy as jnp
from jaxtyping import Array, Bool

from soromox.mechanics.interface import Scalar
from soromox.simulation.solver._errors import StepStart, rate_error
from soromox.simulation.solver._scale import Scale, rounding
from soromox.simulation.solver._sdirk import Step

__all__ = ["rattles", "roughness", "touches_calmly"]

_ROUGHNESS = 0.1  # times the root of the tolerance, it is a share of the usual acceleration
_FIRST_STEP = 0.003  # of the motion's duration
# The fractions of that roughness which calm contact may have, and a body that rattles. With 1 in
# place of the first, one in 150 reverse derivatives of an arm that brushes a bar was 2 % off.
_CALM_FRACTION, _RATTLING_FRACTION = 0.3, 0.1
# One impact takes some hundred steps. With more than these in 10 ms, a body passes so many events
# that their errors pile up.
_RATTLING_STEPS = 2500


def roughness(step: Step, before: StepStart, scale: Scale, tolerance: Scalar) -> Scalar:
    """How far the accelerations are from a smooth curve, over what is allowed."""
    n, scale = len(scale.origin), _within_a_fall(scale)
    jump = (
        scale.distance(scale.error_lifetimes(step.h) * rate_error(step, before, 1.0)[:n]) / step.h
    )
    mean_speed = scale.displacement / scale.duration
    fraction = jnp.where(touches_calmly(scale), _CALM_FRACTION, 1.0)
    fraction = jnp.where(rattles(scale), _RATTLING_FRACTION, fraction)
    allowed = fraction * _ROUGHNESS * jnp.sqrt(tolerance) * mean_speed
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


def _within_a_fall(scale: Scale) -> Scale:
    """While things touch, the scale of a motion that has lasted no longer than √(L / g).

    L is the length of the body. Under gravity, an event of contact takes about that time at most,
    however slow the motion is. So a long motion needs no finer accelerations than a short one.
    """
    fall = jnp.sqrt(scale.body.length / scale.body.gravity)
    return scale._replace(age=jnp.where(scale.touches > 0, jnp.minimum(scale.age, fall), scale.age))
