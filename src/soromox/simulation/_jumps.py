"""Find the times at which an input, a load or a drive jumps or kinks, so that steps land on them.

A step sees its forces only at its five stages, and would miss a pulse that falls between them.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from soromox.mechanics._spatial import Scalar
from soromox.simulation._equations import Equations

__all__ = ["first_jump"]


class _Bracket(NamedTuple):
    before: Scalar
    after: Scalar


def first_jump(
    equations: Equations, t: Scalar, span: Scalar, h: Scalar
) -> tuple[Scalar, Bool[Array, ""]]:
    """The time from t to the first jump within `span`, and whether there is one.

    Jumps right at either end do not count. The result falls short of the jump by less than what a
    step of h treats as no time, so that the next search begins beyond it.
    """
    margin = 2 * equations.nudge(t + span, jnp.minimum(h, span))
    first = equations.piece_at(t + margin)
    has_changed = lambda offset: jnp.any(equations.piece_at(t + offset) != first)
    exists = has_changed(span - margin)

    def halve(bracket: _Bracket) -> _Bracket:
        middle = (bracket.before + bracket.after) / 2
        is_after = has_changed(middle)
        return _Bracket(
            jnp.where(is_after, bracket.before, middle), jnp.where(is_after, middle, bracket.after)
        )

    precision = equations.resolution(t + span) / 2
    is_wide = lambda bracket: exists & (bracket.after - bracket.before > precision)
    return jax.lax.while_loop(is_wide, halve, _Bracket(margin, span - margin)).before, exists
