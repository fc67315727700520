"""The derivatives of the input that inverse statics has found, by the implicit function theorem.

With the misses m, the efforts e, and the margins c of the limits that hold the input, it solves

    ∇ᵤ (½ unit ‖e‖² + yᵀm − λᵀc) = 0,    m = ε y,    c = 0.

The multipliers y keep these equations well scaled, however small ε is. An input that lies on its
bound has the equation u = bound in the place of the first.
"""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from soromox._base.numerics import precision
from soromox.analysis.statics._goal import Goal
from soromox.analysis.statics._input_search import Found
from soromox.analysis.statics._polytope import NO_ROW, held_rows
from soromox.analysis.statics._winding import effective_bounds
from soromox.mechanics.interface import Coordinates
from soromox.native.interface import frozen
from soromox.systems.statics.interface import Channels, as_equilibrium

__all__ = ["with_derivatives"]


class _Unknowns(NamedTuple):
    u: Channels
    of_misses: Float[Array, " miss"]  # y
    of_limits: Float[Array, " slots"]  # λ


def with_derivatives(goal: Goal, found: Found) -> tuple[Channels, Coordinates]:
    """The input and its equilibrium, as functions of the goal."""
    u = _solution(goal, found).u
    return u, _equilibrium(goal, u, found.q)


def _equilibrium(goal: Goal, u: Channels, q: Coordinates) -> Coordinates:
    return as_equilibrium(goal.balance._replace(u=u), q)


@eqx.filter_custom_jvp
def _solution(goal: Goal, found: Found) -> _Unknowns:
    multipliers = found.misses, found.minimum.multipliers
    return _Unknowns(found.u, *(x / found.penalty for x in multipliers))


@_solution.def_jvp
def _solution_jvp(primals: tuple, tangents: tuple) -> tuple[_Unknowns, _Unknowns]:
    (goal, found), solution = primals, _solution(*primals)
    x, unflatten = ravel_pytree(solution)
    residual = lambda goal, x: ravel_pytree(_conditions(goal, found, unflatten(x)))[0]
    _, change = eqx.filter_jvp(lambda goal: residual(goal, x), (goal,), tangents[:1])
    if change is None:
        return solution, unflatten(jnp.zeros_like(x))
    matrix = jax.jacfwd(residual, 1)(goal, x)
    # Inputs come in any units, so the rows and columns are brought to one size.
    effect = jnp.where(found.motion_per_input > 0, found.motion_per_input, 1.0)
    of_inputs = jnp.pad(effect, (0, len(x) - len(effect)), constant_values=1.0)
    matrix = matrix / of_inputs / of_inputs[:, None]
    rows = frozen(jnp.where(matrix.any(axis=1), jnp.abs(matrix).max(axis=1), 1.0))
    matrix = matrix / rows[:, None] + precision(1) * np.eye(len(x))
    return solution, unflatten(-jnp.linalg.solve(matrix, change / of_inputs / rows) / of_inputs)


def _conditions(goal: Goal, found: Found, unknowns: _Unknowns) -> _Unknowns:
    """The residuals of the module's equations."""
    robot, (_, side, rows, _) = goal.balance.robot, found.minimum

    def lagrangian(u: Channels) -> tuple[Array, tuple[Array, Array]]:
        misses, efforts, margins = goal.measure(_equilibrium(goal, u, found.q), u)
        held = held_rows(margins, rows)
        of_others = unknowns.of_misses @ misses - unknowns.of_limits @ held
        return found.unit * efforts @ efforts / 2 + of_others, (misses, held)

    gradient, (misses, held) = jax.jacfwd(lagrangian, has_aux=True)(unknowns.u)
    off_bound = unknowns.u - jnp.where(side < 0, *effective_bounds(robot))
    return _Unknowns(
        u=jnp.where(side == 0, gradient, off_bound),
        of_misses=misses - found.penalty * unknowns.of_misses,
        of_limits=jnp.where(rows == NO_ROW, unknowns.of_limits, held),
    )
