"""The forces near one configuration, limb by limb, and the steps that balance them.

Everything is in the coordinates x of `Units`. The forces r and the gaps c have the derivatives
∂r/∂x and A. The multipliers λ are those for which the imbalance R = r + Aᵀλ has A R = c, and H is
the derivative of R at fixed λ. A step that leaves the gaps as they are solves

    (H + σ I) δ + Aᵀμ = b,    A δ = 0.

Each limb first meets its own constraints. With its rows of A as [A₁ A₂], by its own coordinates and
by those of the hub, its motion is δ₁ = P w − A₁⁺ A₂ δ₂. P projects on the null space of A₁. That
leaves equations for w and δ₂ without constraints, whose pivots tell whether the robot is stable.
Where a limb cannot follow the hub, as a rigid link cannot, a stiff spring holds the hub instead.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from soromox._base.numerics import precision
from soromox.mechanics.interface import (
    Coordinates,
    Gaps,
    LimbMobility,
    LimbRows,
    Limbs,
    LocalMatrices,
    LocalVectors,
    Scalar,
    solve_lu,
)
from soromox.native.interface import in_memory, map_entries, map_over, product, row, sum_of, times
from soromox.systems.statics._units import Units

__all__ = ["Elimination", "Freedom", "Reactions", "Stiffness", "eliminate"]

Rows = Float[Array, " rows"]

_UNROLLED = 16  # Up to this size, an elimination is straight code.
_LARGE, _PANEL = 32, 4  # Beyond that size, it clears so many columns in one pass over the matrix.


class Freedom(NamedTuple):
    """The motions that the constraints allow, as δ = T [w, δ₂] for each limb."""

    motions: Float[Array, "limb local local"]  # T
    metric: LocalMatrices  # Tᵀ T
    springs: LocalMatrices  # They hold the part of w that P drops, and the hub where it is blocked.


class Reactions(NamedTuple):
    """What the constraints do in one configuration."""

    multipliers: Rows
    opening: Coordinates  # the least x that opens the gaps as far as they are
    unmet: Rows  # the part of the gaps that no motion can close
    freedom: Freedom

    @staticmethod
    def of(units: Units, gaps: Gaps, r: Coordinates) -> "Reactions":
        limbs = units.limbs
        J = LimbRows.jacobian(limbs, gaps.force).local
        local = map_over(lambda limb: product(*limb), (J, units.basis))
        A = LimbRows(limbs, *jnp.split(local, [limbs.size], axis=2))
        typical = units.motion_diagonal.max() * units.length**2
        mobility = LimbMobility.of(A, A, typical, precision(11 / 16))
        right_sides = jnp.stack([gaps.value - A @ r, gaps.value])
        multipliers, of_gaps = jax.lax.map(mobility.solve, right_sides)
        by_limb = local, mobility.lu, mobility.added
        freedom = map_over(lambda limb: _freedom_of_limb(limbs, *limb), by_limb)
        opening = of_gaps @ A
        return Reactions(multipliers, opening, gaps.value - A @ opening, freedom)


def _freedom_of_limb(limbs: Limbs, A: Array, lu: Array, added: Array) -> Freedom:
    """`lu` are the factors of A₁ A₁ᵀ, with the diagonal `added` to that."""
    k, h = limbs.size, len(limbs.hub)

    def of_column(a: Array) -> tuple[Array, Array]:
        # The second pass takes out the error of that diagonal, and is itself what stays unmet.
        first = solve_lu(lu, a)
        unmet = solve_lu(lu, added * first)
        return (first + unmet) @ A[:, :k], unmet

    blocked, unmet = map_over(of_column, A.T)
    motions = jnp.eye(k + h) - jnp.pad(blocked.T, ((0, h), (0, 0)))
    springs = jnp.pad(blocked[:k], (0, h))
    if h:
        springs += jnp.pad(product(unmet[k:] * added, unmet[k:].T), (k, 0))
    metric = product(motions.T, limbs.weights()[:, None] * motions)
    return Freedom(motions, metric, springs)


class Elimination(NamedTuple):
    """A symmetric matrix has as many negative pivots as negative eigenvalues."""

    solution: Coordinates
    pivots: Coordinates
    parts: Coordinates  # the part of the right side that each pivot takes, over that pivot


class Stiffness(NamedTuple):
    """H, within the motions that the constraints allow."""

    matrices: LocalMatrices  # Tᵀ H T
    freedom: Freedom | None

    @staticmethod
    def of(H: LocalMatrices, reactions: Reactions | None) -> "Stiffness":
        if reactions is None:
            return Stiffness(H, None)
        freedom = reactions.freedom
        of_limb = lambda H, T: product(T.T, product(H, T))
        return Stiffness(map_over(lambda limb: of_limb(*limb), (H, freedom.motions)), freedom)

    def is_nearly_symmetric(self, limbs: Limbs) -> Bool[Array, ""]:
        """Whether the loads are nearly conservative, beside all the stiffness that they add."""
        of_row = lambda h, transposed, own: jnp.stack([h - transposed, h - own]) ** 2

        def of_limb(H: Array, metric: Array | None) -> Array:
            H = in_memory(H)
            rows = H, H.T, jnp.asarray(np.diag(limbs.weights())) if metric is None else metric
            return map_entries(lambda *x: of_row(*x).sum(axis=1), *rows).sum(axis=0)

        by_limb = self.matrices, self.freedom and self.freedom.metric
        skew, added = map_over(lambda limb: of_limb(*limb), by_limb).sum(axis=0)
        return skew <= 0.04 * added

    def solve(self, limbs: Limbs, shift: Scalar | float, b: Coordinates) -> Elimination:
        """The step δ under the force b, with the `shift` σ."""
        shared = limbs.local(b) * limbs.weights()
        if self.freedom is None:
            shifted = lambda H: (H[0] + shift * np.diag(limbs.weights()), H[1])
            return eliminate(limbs, shifted, (self.matrices, shared))

        def equations(limb: tuple[Array, Freedom, Array]) -> tuple[Array, Array]:
            H, (T, metric, springs), b = limb
            return H + shift * metric + springs, times(T.T, b)

        found = eliminate(limbs, equations, (self.matrices, self.freedom, shared))
        by_limb = self.freedom.motions, limbs.local(found.solution)
        return found._replace(solution=limbs.merged(map_over(lambda x: times(*x), by_limb)))


def eliminate(limbs: Limbs, equations: Callable, by_limb: tuple) -> Elimination:
    """Solve an arrow by Gauss–Jordan elimination without row swaps: the limbs, and then the hub.

    `equations` gives a limb's local matrix and its part of the right side, from its row of
    `by_limb`.
    """
    k = limbs.size

    def of_limb(limb: tuple, is_padding: Array) -> tuple[Array, Array, Array]:
        A, b = equations(limb)
        A = jnp.where(np.eye(len(b), dtype=bool) & is_padding, 1.0, A)
        return _gauss_jordan(jnp.vstack([A.T, b]), k)

    columns, pivots, parts = map_over(lambda x: of_limb(*x), (by_limb, limbs.is_padding))
    own: tuple[LocalVectors, ...] = columns[:, -1, :k], pivots, parts
    if not limbs.hub:
        return Elimination(*map(limbs.merged, own))
    (x,), *others = _gauss_jordan(sum_of(columns[:, :, k:]), len(limbs.hub))
    own = map_over(lambda columns: columns[-1] - x @ columns[:-1], columns[:, :, :k]), *own[1:]
    local = lambda own, of_hub: jnp.hstack([own, jnp.broadcast_to(of_hub, (len(own), len(of_hub)))])
    return Elimination(*map(limbs.merged, map(local, own, (x, *others))))


def _gauss_jordan(columns: Float[Array, "n+1 n"], count: int) -> tuple[Array, Array, Array]:
    """Clear the first columns of [A b]. Gives the other columns, the pivots, and their parts."""
    n = columns.shape[1]
    index, width = np.arange(n, dtype=np.int32), 1 if n <= _LARGE else _PANEL

    def clear(columns: Array, first: Int[Array, ""]) -> tuple[Array, tuple[Array, Array]]:
        """A panel of columns. The matrix is rewritten only once for all of them."""
        factors: list[Array] = []
        rows: list[Array] = []
        pivots: list[Array] = []
        for j in (first + offset for offset in range(width)):
            column, pivot_row = row(columns, j), row(columns.T, j)
            for f, u in zip(factors, rows, strict=True):
                column, pivot_row = column - f * row(u, j), pivot_row - row(f, j) * u
            pivots.append(row(column, j))
            rows.append(pivot_row * jnp.where(j < count, 1 / pivots[-1], 0.0))
            factors.append(jnp.where(index == j, 0.0, column))
        F, U = jnp.stack(factors, axis=1), jnp.stack(rows, axis=1)
        if n <= _UNROLLED:
            return columns - U @ F.T, (jnp.stack(pivots), U[-1])
        of_row = lambda a, f: jax.lax.map(lambda x: x[0] - f @ x[1], (a, U))
        return map_over(lambda x: of_row(*x), (columns.T, F)).T, (jnp.stack(pivots), U[-1])

    firsts = jnp.asarray(index[:count:width])
    columns, found = jax.lax.scan(clear, columns, firsts, unroll=n <= _UNROLLED)
    pivots, parts = (x.ravel()[:count] for x in found)
    return columns[count:] * jnp.pad(1 / pivots, (0, n - count), constant_values=1.0), pivots, parts
