"""The times at which an input, a load or a drive jumps or kinks.

A step sees its forces only at its five stages, and would miss a pulse that falls between them. So
steps land on those times. A derivative must also allow for a jump that comes earlier or later.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from soromox.mechanics.interface import Scalar, StateVector, Unknowns
from soromox.native.interface import call_when, first_change, frozen, jump_shift
from soromox.simulation.solver._equations import Equations
from soromox.simulation.solver._sdirk import Step

__all__ = ["effect_of_timing", "first_jump"]


def first_jump(
    equations: Equations, t: Scalar, span: Scalar, h: Scalar
) -> tuple[Scalar, Bool[Array, ""]]:
    """The time from t to the first jump within `span`, and whether there is one.

    Jumps right at either end do not count. The result falls short of the jump by less than what a
    step of h treats as no time, so that the next search begins beyond it.
    """
    margin = 2 * equations.nudge(t + span, jnp.minimum(h, span))
    piece_at = lambda offset: equations.piece_at(t + offset)
    return first_change(piece_at, margin, span - margin, equations.resolution(t + span) / 2)


def effect_of_timing(equations: Equations, t: Scalar, step: Step) -> StateVector:
    """Zero, with the derivative that the end of the step from t has if a jump there moves in time.

    A jump that comes later by δt leaves the state changed by (ẏ⁻ − ẏ⁺) δt, where ẏ⁻ and ẏ⁺ are the
    rates before and after it.
    """
    end = t + step.h
    gap = frozen(2 * equations.nudge(end, step.h))
    delay, is_at_jump = jump_shift(equations.switches_at, end, gap)
    return _effect_of_delay(delay, *frozen((is_at_jump, equations, end, gap, step)))


@eqx.filter_custom_jvp
def _effect_of_delay(
    delay: Scalar, is_at_jump: Array, equations: Equations, t: Scalar, gap: Scalar, step: Step
) -> StateVector:
    """Its rule is traced only if the delay has a derivative, which it seldom has."""
    return jnp.zeros_like(step.y)


@_effect_of_delay.def_jvp
def _effect_of_delay_jvp(primals: tuple, tangents: tuple) -> tuple:
    (_, is_at_jump, equations, t, gap, step), d_delay = primals, tangents[0]
    zero = jnp.zeros_like(step.y)
    if d_delay is None:
        return zero, None
    fall = call_when(is_at_jump, lambda step: _fall_of_unknowns(equations, t, gap, step), step)
    return zero, jnp.pad(fall, (equations.n, 0)) * d_delay


def _fall_of_unknowns(equations: Equations, t: Scalar, gap: Scalar, step: Step) -> Unknowns:
    """[q̈, ż] just before t less those just after. In next to no time, Newton's matrix is M."""
    y, x = step.end(), step.stages[-1]
    ahead = equations.lookahead(t, y, gap)

    def correction(t: Scalar) -> Unknowns:
        residual, matrix, *_ = equations.linearize(t, y, x, gap, ahead)
        return equations.solve(matrix, residual)

    before, after = jax.lax.map(correction, jnp.stack([t - gap, t + gap]))
    return after - before
