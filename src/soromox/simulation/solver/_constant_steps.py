"""Where a constant step has to be split, since it would give a wrong result."""

import jax.numpy as jnp

from soromox.mechanics.interface import Scalar
from soromox.simulation.solver._equations import Equations
from soromox.simulation.solver._errors import UNSEEN_SHARE, StepStart, position_error, rate_error
from soromox.simulation.solver._newton import Events
from soromox.simulation.solver._scale import LONGEST_LIFETIME, Scale, rounding
from soromox.simulation.solver._sdirk import Step

__all__ = ["error_of_constant_step"]

_IMPACT_SHARE = 0.03  # of the body's speed
_KICK_FRACTION = 0.005  # of its speed, which keeps the energy of a linkage within 1 % a crossing
_RESTING_SPEED = 0.1  # in lengths of the body per second
# Constant steps resolve a reversal of dry friction so much better than an impact. Without it, an
# undamped hoist was up to 14 % off; with it, as far as one without friction.
_FRICTION_STRICTNESS = 10
# Of the state. With this estimate, a vibration is off by about 2 % after 150 steps.
_WATCHED_TOLERANCE = 3e-3
# Of √(g L), for a body of the length L. A ball that slips in a jerky grip then ends 0.2 mm from its
# true place. With three times as much it is 5 mm, in steps that take only a sixth less time.
_LASTING_ERROR = 3e-3


def error_of_constant_step(
    equations: Equations,
    step: Step,
    before: StepStart,
    scale: Scale,
    events: Events,
    is_watched: bool,
) -> Scalar:
    """The step's error over what is allowed. `StepControl` explains `is_watched`."""
    if is_watched and not equations.has_contact:
        return position_error(step, scale) / _WATCHED_TOLERANCE
    ratio = jnp.zeros_like(step.h)
    if not equations.is_smooth:
        is_rough = events.has_kink | events.touches if step.method is None else events.has_kink
        ratio = jnp.where(jnp.any(is_rough), _impact_error(step, before, scale), 0.0)
    if equations.has_dry_friction:
        ratio *= _FRICTION_STRICTNESS
    if equations.has_linkage:
        ratio = jnp.maximum(ratio, _crossing_error(step, before, scale))
    # Order 4 has no Euler steps to fall back on, and `_impact_error` is blind in a fast drift.
    if is_watched or (equations.has_contact and step.method is None):
        ratio = jnp.maximum(ratio, _lasting_error(step, scale))
    return ratio


def _lasting_error(step: Step, scale: Scale) -> Scalar:
    """The test of the velocities that no spring or damper takes back within the time √(L / g).

    Those are the velocities of loose objects, and of servos. A servo soon undoes its own error, but
    by then it has handed that on to whatever it holds or strikes.
    """
    body, n = scale.body, len(scale.origin)
    lasts = body.error_lifetime >= jnp.minimum(body.length / body.falling_speed, LONGEST_LIFETIME)
    error = jnp.where(lasts, step.error()[n : 2 * n], 0.0)
    return scale.distance(error) / (_LASTING_ERROR * body.falling_speed)


def _impact_error(step: Step, before: StepStart, scale: Scale) -> Scalar:
    """A loose test for constant steps in contact. One that spans an impact may invent a bounce."""
    n = len(scale.origin)
    speed = jnp.minimum(*(scale.distance(y[n : 2 * n]) for y in (step.y, step.end())))
    error = scale.distance(rate_error(step, before, UNSEEN_SHARE)[:n])
    return error / (_IMPACT_SHARE * (speed + _RESTING_SPEED * scale.body.length))


def _crossing_error(step: Step, before: StepStart, scale: Scale) -> Scalar:
    """The same for a linkage. A stage that falls next to a singular pose gives it a false kick."""
    n = len(scale.origin)
    speed = jnp.maximum(*(scale.distance(y[n : 2 * n]) for y in (step.y, step.end())))
    error = scale.distance(rate_error(step, before, UNSEEN_SHARE)[:n])
    return error / (_KICK_FRACTION * speed + rounding(speed) ** 0.5 * scale.body.length / step.h)
