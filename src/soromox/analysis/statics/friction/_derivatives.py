"""The derivatives of a leg, by the implicit function theorem in each of its increments.

An increment solves F(Δ, λ; m, p) = 0, where m is the memory before it and p are the numbers of the
leg. It leaves the memory G(Δ; m, p). So the derivative X of the memory by [m₀, p], where m₀ is the
memory at the leg's start, goes through the increment as

    ∂F/∂[Δ, λ] [δΔ, δλ] = −(∂F/∂m X + ∂F/∂p),    X ← ∂G/∂Δ δΔ + ∂G/∂m X + ∂G/∂p.

With that one matrix, both modes of differentiation need no record of the increments, whose number
has no bound. The lengths of the increments count as constants.
"""

from collections.abc import Callable

import equinox as eqx
import equinox.internal as eqxi
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from soromox.analysis.statics.friction._increment import Metric, Rows
from soromox.analysis.statics.friction._legs import Leg, Pace, Step, follow_leg, increment_of
from soromox.mechanics.interface import Coordinates
from soromox.native import fuse
from soromox.native.interface import map_entries, map_over, product, times
from soromox.systems.statics.interface import Memory

__all__ = ["to_end_of"]

Derivative = Float[Array, "memory memory+numbers"]  # X

_COMPLIANCE = 1e-14  # of the body's own, which constraints get so that redundant ones do no harm
_NO_SECOND = "`quasi_static` has only first derivatives where contact has friction."


@eqx.filter_custom_jvp
def to_end_of(leg: Leg, memory: Memory, metric: Metric, pace: Pace) -> tuple[Memory, Pace]:
    """`follow_leg`, with derivatives of the memory by the first two arguments."""
    return _without_derivative(leg, memory, metric, pace)


@to_end_of.def_jvp
def _to_end_of_jvp(primals: tuple, tangents: tuple) -> tuple:
    leg, memory, metric, pace = eqxi.nondifferentiable(primals, msg=_NO_SECOND)
    is_none = lambda x: x is None
    changes = jax.tree.map(
        lambda x, dx: None if x is None else dx, leg, tangents[0], is_leaf=is_none
    )
    varied, fixed = eqx.partition(leg, jax.tree.map(lambda _, dx: dx is not None, leg, changes))
    of_memory = jax.tree.map(
        lambda x, dx: jnp.zeros_like(x) if dx is None else dx, memory, tangents[1]
    )
    memory, pace, X = _with_derivative(varied, fixed, memory, metric, pace)
    change = ravel_pytree(memory)[1](X @ ravel_pytree((of_memory, changes))[0])
    return (memory, pace), (change, jax.tree.map(lambda _: None, pace))


@fuse
def _without_derivative(leg: Leg, memory: Memory, metric: Metric, pace: Pace) -> tuple:
    return follow_leg(leg, memory, metric, pace)[:2]


@fuse
def _with_derivative(varied: Leg, fixed: Leg, memory: Memory, metric: Metric, pace: Pace) -> tuple:
    """The two halves of the leg are as from `equinox.partition`."""
    n, size = len(memory.q), len(memory.q) + len(memory.z)

    def through(
        X: Derivative, memory: Memory, step: Step, change: Coordinates, multipliers: Rows
    ) -> Derivative:
        posed = lambda memory, varied: increment_of(
            eqx.combine(varied, fixed), metric, memory, step
        )

        def F(change: Coordinates, *given: Memory | Leg) -> Array:
            increment = posed(*given)
            forces = increment.forces(change)
            imbalance = forces.with_reactions(multipliers) + increment.resistance(change)
            return jnp.append(imbalance, forces.held.gaps.value) if forces.held else imbalance

        def G(change: Coordinates, *given: Memory | Leg) -> Array:
            return jnp.concatenate(posed(*given).memory_after(change))

        def derivatives(f: Callable) -> tuple[Array, Array]:
            """That by Δ, and that by [m₀, p] while Δ is held."""
            value, back = jax.vjp(f, change, memory, varied)
            rows = map_over(lambda unit: ravel_pytree(back(unit))[0], jnp.eye(len(value)))
            by_change, by_memory, by_numbers = jnp.split(rows, [n, n + size], axis=1)
            return by_change, _plus(product(by_memory, X), jnp.pad(by_numbers, ((0, 0), (size, 0))))

        (F_by_change, F_by_given), (G_by_change, G_by_given) = derivatives(F), derivatives(G)
        changes = _solved(metric, F_by_change, F_by_given)
        return _plus(G_by_given, product(G_by_change, changes))

    first = jnp.eye(size, size + ravel_pytree(varied)[0].size)
    return follow_leg(eqx.combine(varied, fixed), memory, metric, pace, through, first)


def _plus(a: Array, b: Array) -> Array:
    return map_entries(jnp.add, a, b)


def _solved(
    metric: Metric, by_change: Float[Array, "dof+rows dof"], by_given: Float[Array, "dof+rows k"]
) -> Float[Array, "dof k"]:
    """δΔ, for each column of F's change."""
    n = by_change.shape[1]
    matrix = by_change[:n]
    if len(A := by_change[n:]):
        own = map_over(lambda row: jnp.sum(times(metric.units.basis[0].T, row) ** 2), A)
        compliance = _COMPLIANCE * (own + _COMPLIANCE * own.max()) * np.eye(len(A))
        matrix = jnp.block([[matrix, A.T], [A, -compliance]])
    lu, _, order = jax.lax.linalg.lu(matrix)

    def solve(column: Array) -> Array:
        lower = solve_triangular(lu, column[order], lower=True, unit_diagonal=True)
        return -solve_triangular(lu, lower)[:n]

    return map_over(solve, by_given.T).T
