"""Constraints: closed loops, and joints that follow something.

A constraint is a gap c(q, t, u) that its reaction −Jᵀλ keeps shut, with J = ∂c/∂q. The multipliers
λ are whatever makes

    c̈ + 2ω ċ + ω² c = 0                                                      (Baumgarte 1972).

This is a smooth differential equation, on which the solver keeps its full order. A stiff spring in
its place would cut that order to one. The drift that is left is about one step's error, and
`closed` takes it out of the saved states.
"""

import abc
from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float, Int

from soromox.mechanics._chain import Chain
from soromox.mechanics._cut import Cut
from soromox.mechanics._forces import Instant, Unknowns, placed
from soromox.mechanics._matrix import Matrix
from soromox.mechanics._spatial import Coordinates, Scalar, Wrench
from soromox.mechanics._sweep import Sweep
from soromox.native._loops import map_over
from soromox.native._trees import frozen, joined

__all__ = ["Constraint", "ConstraintSet", "Gaps", "Mobility"]

Rows = Float[Array, " rows"]

_REGULARIZATION_POWER = 7 / 16  # `Mobility` raises its diagonal by this power of machine epsilon
_LARGEST_DRIFT = 3e-3  # of the chain's size; a loop with a wider gap must have started open


class Gaps(NamedTuple):
    """The gaps c, ċ and c̈ of some constraints, with a row for each scalar equation."""

    value: Rows
    rate: Rows
    acceleration: Rows  # at the q̈ of the sweep
    force: Callable[[Rows], Coordinates]  # λ ↦ Jᵀ λ


class Constraint(eqx.Module):
    frequency: eqx.AbstractClassVar[float]  # ω [1/s]
    is_loop: ClassVar[bool] = False  # whether its gaps are in metres, and meant to be zero always

    @abc.abstractmethod
    def gaps(self, sweep: Sweep, now: Instant) -> Gaps: ...

    def beyond(self, cut: Cut, multipliers: Rows) -> Wrench:
        """The wrench of its reactions on all beyond a cut. Its own `multipliers` come first."""
        return jnp.zeros(6)


class Mobility(NamedTuple):
    """The Delassus matrix G = J A⁻¹ Jᵀ, factorised. It takes multipliers to the gaps' motion.

    A is the mass matrix, or Newton's matrix. Redundant constraints make G singular, so the factors
    are those of G with a slightly larger diagonal. Iterative refinement removes the error of that.
    """

    matrix: Float[Array, "rows rows"]
    lu: Float[Array, "rows rows"]
    order: Int[Array, " rows"]

    @staticmethod
    def of(
        G: Float[Array, "rows rows"], typical: Scalar, power: float = _REGULARIZATION_POWER
    ) -> "Mobility":
        """Factorise G. `typical` is the size of a usual entry on its diagonal.

        That size sets a floor under the rows that hold nothing but rounding errors.
        """
        eps, diagonal = float(jnp.finfo(G.dtype).eps), np.diag_indices(len(G))
        added = frozen(eps**power * jnp.abs(G[diagonal]) + 50 * eps * typical)
        lu, _, order = jax.lax.linalg.lu(jnp.where(np.eye(len(G), dtype=bool), G + added, G))
        return Mobility(G, lu, order)

    def solve_once(self, b: Rows) -> Rows:
        lower = solve_triangular(self.lu, b[self.order], lower=True, unit_diagonal=True)
        return solve_triangular(self.lu, lower)

    def solve(self, b: Rows, passes: int = 3) -> Rows:
        """G⁻¹ b, by iterative refinement of `solve_once`."""
        improve = lambda x, _: (x + self.solve_once(b - self.matrix @ x), None)
        return jax.lax.scan(improve, jnp.zeros_like(b), None, passes)[0]


class ConstraintSet(NamedTuple):
    """All the constraints of a chain in one state, with their rows one after another."""

    chain: Chain
    gaps: Gaps
    frequency: Float[np.ndarray, " rows"]
    is_loop: np.ndarray

    @staticmethod
    def of(constraints: Sequence[Constraint], sweep: Sweep, now: Instant) -> "ConstraintSet":
        parts = [constraint.gaps(sweep, now) for constraint in constraints]
        sizes = [len(part.value) for part in parts]

        def force(multipliers: Rows) -> Coordinates:
            own = jnp.split(multipliers, np.cumsum(sizes)[:-1].tolist())
            first, *others = (part.force(x) for part, x in zip(parts, own, strict=True))
            return sum(others, first)

        value, rate, acceleration = joined([part[:3] for part in parts])
        frequency = np.repeat([constraint.frequency for constraint in constraints], sizes)
        is_loop = np.repeat([constraint.is_loop for constraint in constraints], sizes)
        return ConstraintSet(
            sweep.chain, Gaps(value, rate, acceleration, force), frequency, is_loop
        )

    def jacobian(self) -> Float[Array, "rows dof"]:
        return map_over(self.gaps.force, jnp.eye(len(self.frequency)))

    def baumgarte_residual(self) -> Rows:
        """c̈ + 2ω ċ + ω² c, which the reactions have to make zero."""
        (value, rate, acceleration, _), omega = self.gaps, self.frequency
        return acceleration + 2 * omega * rate + omega**2 * value

    def reactions(self, mass: Matrix) -> tuple[Rows, Coordinates]:
        """The multipliers λ, and the change −M⁻¹ Jᵀ λ that they make to q̈.

        The gaps must come from a sweep with the q̈ that the chain would have without constraints.
        """
        J = self.jacobian()
        responses = map_over(lambda row: mass.solve(self.chain, row), J)
        multipliers = self._mobility(responses, J).solve(self.baumgarte_residual())
        return multipliers, -multipliers @ responses

    def with_reactions(self, residual: Unknowns, matrix: Matrix, gamma_h: Scalar) -> Unknowns:
        """r + Jᵀλ, with the λ for which Newton's correction meets the constraints as well.

        Newton's method changes the unknowns by δx = −A⁻¹ (r + Jᵀλ), where A is `matrix`. That
        changes Baumgarte's residual b by (1 + ω γh)² J δx. So b vanishes if

            J A⁻¹ (r + Jᵀλ) = b / (1 + ω γh)².

        The result has the roots of the constrained equations, and A is its slope as it was that of
        r. So the solver and its derivatives need to know nothing of constraints.
        """
        size = len(residual)
        J = frozen(placed(self.jacobian(), 0, size))
        solve_transposed = jax.vjp(lambda r: matrix.solve(self.chain, r), jnp.zeros(size))[1]
        responses = frozen(map_over(lambda row: solve_transposed(row)[0], J))
        target = self.baumgarte_residual() / (1 + self.frequency * gamma_h) ** 2
        return self.balanced(residual, target, J, responses, frozen(self._mobility(responses, J)))

    def balanced(
        self, residual: Unknowns, target: Rows, J: Array, responses: Array, mobility: Mobility
    ) -> Unknowns:
        """r + Jᵀλ, such that J A⁻¹ (r + Jᵀλ) is `target`. `responses` is J A⁻¹.

        λ is found in three passes of iterative refinement. The last three arguments need no
        derivatives: at a root, the second pass makes first derivatives right without them, and the
        third pass second derivatives.
        """

        def correction(r: Unknowns) -> Rows:
            return mobility.solve_once(target - responses @ r)

        def with_multipliers(multipliers: Rows) -> Unknowns:
            return residual + placed(self.gaps.force(multipliers), 0, len(residual))

        first = frozen(correction(residual))
        second = first + correction(with_multipliers(first))
        nearly_balanced = with_multipliers(second)
        return nearly_balanced + correction(nearly_balanced) @ J

    def closed(self, q: Coordinates, qd: Coordinates, metric: Matrix) -> tuple[Array, Array]:
        """The nearest state in which the loops are shut, by one step of Newton's method."""
        J = frozen(self.jacobian())
        responses = frozen(map_over(lambda row: metric.solve(self.chain, row), J))
        mobility = frozen(self._mobility(responses, J))
        gaps = jnp.where(self.is_loop, jnp.stack([self.gaps.value, self.gaps.rate]), 0.0)
        is_drift = jnp.abs(gaps[0]).max() < _LARGEST_DRIFT * self.chain.extent
        changes = jax.lax.map(lambda gap: mobility.solve(gap, passes=2) @ responses, gaps)
        changes = jnp.where(is_drift, changes, 0.0)
        return q - changes[0], qd - changes[1]

    def _mobility(self, responses: Array, J: Array) -> Mobility:
        return Mobility.of(map_over(lambda row: J @ row, responses), 1 / self.chain.total_mass())
