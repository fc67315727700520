"""The tests that a step has to pass. Each gives a number that may be at most 1."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from soromox.mechanics.interface import Coordinates, ElementMatrices, Scalar, Unknowns
from soromox.native.interface import map_over
from soromox.simulation.solver._equations import Equations
from soromox.simulation.solver._scale import Scale, norm, rounding
from soromox.simulation.solver._sdirk import Stages, Step

__all__ = [
    "SAFETY",
    "UNSEEN_SHARE",
    "StepStart",
    "error_norm",
    "error_of_body",
    "hidden_input",
    "position_error",
    "quiet_error",
    "rate_error",
    "repeated_part",
    "step_factor",
]

SAFETY = 0.9  # of the length at which the next step would just meet the tolerance
UNSEEN_SHARE = 0.1  # of that bound, which on a smooth motion is far larger than the true error
# The steps for which the obstacles that have lately held the body are taken to go on holding it.
# Ropes that fall on a floor were then up to 0.6 % off; with 300 steps 1.1 %, and with no limit 4 %.
_BRAKING_STEPS = 100
# Of a step's own motion. A mode then grows by at most e^1.2 in a step, with an error of 0.05 %.
_QUIET_SHARE = 0.01
_STILL = 1e-9  # of the whole motion. Newton's method leaves errors of about that size.


class StepStart(NamedTuple):
    """The unknowns at a step's start, which the step before has left."""

    x: Unknowns
    is_valid: Bool[Array, ""]  # false after a known jump, such as that of a sampled input


def error_norm(
    step: Step, before: StepStart, weights: Unknowns, error_lifetimes: Coordinates
) -> Scalar:
    """The weighted error. An error in a rate counts as the distance that it adds while it lasts."""
    n, rates = len(error_lifetimes), rate_error(step, before, UNSEEN_SHARE)
    in_positions = norm(weights * jnp.concatenate([step.error()[:n], rates[n:]]))
    return jnp.maximum(in_positions, norm(weights[:n] * error_lifetimes * rates[:n]))


def error_of_body(
    equations: Equations,
    step: Step,
    before: StepStart,
    weights: Unknowns,
    scale: Scale,
    support: ElementMatrices,
) -> Scalar:
    """Like `error_norm`, but by the true motion of a body that obstacles `support`.

    Contact makes a long rod ripple. A ripple moves little, though each of its curvatures alone
    would swing all of the rod beyond it. And what lies on a floor soon loses an error in its speed.
    What the obstacles do not stop counts in full, so `CONTACT_LIFETIME` has no part in this.
    """
    n, error, unseen = equations.n, step.error(), step.unseen_error(before.x)
    unseen = jnp.where(before.is_valid, UNSEEN_SHARE * unseen, 0.0)
    changes = jnp.stack([error[:n], error[n : 2 * n], unseen[:n]])
    braking = jnp.minimum(_BRAKING_STEPS * step.h, scale.duration) * support
    at_once, in_time = map_over(
        lambda change: equations.excursion(step.y, change, scale.duration, braking), changes
    )
    by_rates = jnp.maximum(in_time[1:], step.h / 2 * at_once[1:])
    per_metre = jnp.max(weights[:n]) / jnp.max(scale.body.motion_per_unit)
    in_states = norm(weights[n:] * rate_error(step, before, UNSEEN_SHARE)[n:])
    return jnp.hypot(per_metre * jnp.maximum(at_once[0], by_rates.max()), in_states)


def position_error(step: Step, scale: Scale) -> Scalar:
    """The error in q and z, relative to the size of the motion."""
    n, error = len(scale.origin), step.error()
    in_states = norm(error[2 * n :] / scale.state_sizes())
    return scale.distance(error[:n]) / scale.displacement + in_states


def quiet_error(step: Step, scale: Scale) -> Scalar:
    """The error in q, relative to the step's own motion, however small that is.

    A long step damps a motion that is under the tolerance. If the pose is unstable, as that of a
    rod about to buckle is, that motion should have grown instead.
    """
    n, error = len(scale.origin), step.error()
    size = lambda q, v: jnp.maximum(scale.distance(q), step.h / 2 * scale.distance(v))
    end = step.end()
    motion = size(end[:n] - step.y[:n], end[n : 2 * n])
    floor = _STILL * scale.displacement + rounding(end) * scale.distance(end[:n])
    return size(error[:n], error[n : 2 * n]) / (_QUIET_SHARE * motion + floor)


def hidden_input(
    equations: Equations, t: Scalar, h: Scalar, gap: Scalar, tolerance: Scalar
) -> Scalar:
    """How much of the input's change within a step its stages miss, over the tolerance.

    They tell about as much as the quartic through the input at the step's ends and quarters. That
    is held against samples which are at most `gap` apart.
    """
    margin, nodes = equations.nudge(t + h, h), np.linspace(0, 1, 5)
    at = lambda fraction: equations.input_at(t + 2 * margin + fraction * (h - 4 * margin))
    known = jax.lax.map(at, jnp.asarray(nodes, h.dtype))
    coefficients = np.linalg.inv(np.vander(nodes)).astype(h.dtype) @ (known - known[0])
    count = jnp.ceil(h / gap)

    def compare(found: tuple[Scalar, Array]) -> tuple[Scalar, Array]:
        fraction = (found[0] + 0.5) / count
        expected = known[0] + jnp.polyval(coefficients, fraction, unroll=len(nodes))
        return found[0] + 1, jnp.maximum(found[1], jnp.abs(at(fraction) - expected))

    first = jnp.zeros_like(h), jnp.zeros_like(known[0])
    _, missed = jax.lax.while_loop(lambda found: found[0] < count, compare, first)
    allowed = tolerance * jnp.ptp(known, axis=0) + rounding(h) * jnp.abs(known).max(axis=0)
    return jnp.max(jnp.where(missed > 0, missed / allowed, 0.0), initial=0.0)


def repeated_part(step: Step, last_stages: Stages) -> Step:
    """The step with only those accelerations that go through the same ups and downs as before.

    Under dry friction, the stages can slide to and fro so that each step ends at the speed at which
    it began. The body then creeps where it should stick, until a step of another length is taken.
    In a true motion, accelerations differ from step to step by as much as they do within one.
    """
    change = jnp.abs(step.stages - last_stages).max(axis=0)
    is_repeated = change < 0.1 * jnp.ptp(step.stages, axis=0)
    return step._replace(stages=jnp.where(is_repeated, step.stages, 0.0))


def step_factor(error_ratio: Scalar, order: Scalar | float = 4.0, safety: float = SAFETY) -> Scalar:
    """The factor on h that brings an error which grows as h^order just under the tolerance."""
    root = jnp.sqrt(error_ratio)
    of_low_order = jnp.where(order == 3, 1 / jnp.cbrt(error_ratio), 1 / root)
    return jnp.clip(safety * jnp.where(order == 4, jax.lax.rsqrt(root), of_low_order), 0.2, 4.0)


def rate_error(step: Step, before: StepStart, unseen_share: float) -> Unknowns:
    """The size of the errors in [v, z]."""
    error = jnp.abs(step.error()[len(step.y) - step.stages.shape[1] :])
    unseen = unseen_share * jnp.abs(step.unseen_error(before.x))
    return jnp.maximum(error, jnp.where(before.is_valid, unseen, 0.0))
