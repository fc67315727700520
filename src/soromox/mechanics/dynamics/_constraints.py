"""Constraints: closed loops, and joints that follow something.

A constraint is a gap c(q, t, u) that its reaction −Jᵀλ keeps shut, with J = ∂c/∂q. The multipliers
λ are whatever makes

    c̈ + 2ω ċ + ω² c = 0                                                      (Baumgarte 1972).

This is a smooth differential equation, on which the solver keeps its full order. A stiff spring in
its place would cut that order to one. The drift that is left is about one step's error, and
`closed` takes it out of the saved states.

A *linkage* is a loop of rigid links. It may have poses at which J loses rank and two branches of
its motion cross, as when a parallelogram lies flat. On the way to one, the equation above magnifies
any drift by the inverse square of the distance, until the linkage turns into the other branch. So
the solver shuts a linkage after every step, and takes care to step across such a pose.
"""

import abc
from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, ArrayLike, Float, Int

from soromox.mechanics.chain._chain import Chain
from soromox.mechanics.chain._spatial import Coordinates, Scalar, Wrench
from soromox.mechanics.chain._sweep import Sweep
from soromox.mechanics.dynamics._limb_rows import (
    LEAST_POWER,
    USUAL_POWER,
    LimbMobility,
    LimbRows,
    regularization,
)
from soromox.mechanics.dynamics._limbs import Limbs
from soromox.mechanics.dynamics._matrix import Matrix
from soromox.mechanics.forces._cut import Cut
from soromox.mechanics.forces._forces import Instant, Unknowns, placed
from soromox.native.interface import frozen, joined, map_over

__all__ = ["SERVO_FREQUENCY", "Constraint", "ConstraintSet", "Gaps", "HeldConstraints", "Mobility"]

Rows = Float[Array, " rows"]

SERVO_FREQUENCY = 500.0  # ω [1/s] of a servo, which so lags 4 ms behind a steady motion
_LARGEST_DRIFT = 3e-3  # of the chain's size; a loop with a wider gap must have started open


class Gaps(NamedTuple):
    """The gaps c, ċ and c̈ of some constraints, with a row for each scalar equation."""

    value: Rows
    rate: Rows
    acceleration: Rows  # at the q̈ of the sweep
    force: Callable[[Rows], Coordinates]  # λ ↦ Jᵀ λ


class Constraint(eqx.Module):
    is_loop: ClassVar[bool] = False  # whether its gaps are in metres, and meant to be zero always

    @abc.abstractmethod
    def gaps(self, sweep: Sweep, now: Instant) -> Gaps: ...

    @property
    @abc.abstractmethod
    def frequency(self) -> float:
        """ω [1/s]."""

    @property
    @abc.abstractmethod
    def num_rows(self) -> int: ...

    @property
    def is_linkage(self) -> bool:
        """Whether it closes a loop of rigid links."""
        return False

    @property
    def limbs(self) -> Limbs | None:
        """A split of the chain under all its constraints, if this one knows of any."""
        return None

    @property
    def limbs_of_forces(self) -> Limbs | None:
        """The same, but only if the stiffness and the damping of all forces split likewise."""
        return None

    @property
    def coupled_coordinates(self) -> list[int]:
        """The coordinates that it holds directly, and not through the places of a loop."""
        return []

    def with_coupled_forces(self) -> "Constraint":
        """For a model in which a force may couple any two coordinates. See `limbs_of_forces`."""
        return self

    def in_statics(self) -> "Constraint":
        """As statics takes it, where time only says where things are."""
        return self

    def beyond(self, cut: Cut, t: Scalar, multipliers: Rows) -> Wrench:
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
        G: Float[Array, "rows rows"], typical: Scalar, raised_by: ArrayLike | None = None
    ) -> "Mobility":
        """Factorise G. The last two arguments are those of `regularization`."""
        added = regularization(G[np.diag_indices(len(G))], typical, raised_by)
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
    has_linkage: bool
    limbs: Limbs | None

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
        gaps = Gaps(value, rate, acceleration, force)
        has_linkage = any(constraint.is_linkage for constraint in constraints)
        limbs = next((constraint.limbs for constraint in constraints if constraint.limbs), None)
        return ConstraintSet(sweep.chain, gaps, frequency, is_loop, has_linkage, limbs)

    def jacobian(self) -> Float[Array, "rows dof"]:
        return map_over(self.gaps.force, jnp.eye(len(self.frequency)))

    def lead(self, gamma_h: Scalar) -> Scalar:
        """The time τ for which a loop's Baumgarte residual has the slope (1 + ω γh)² (J + τ J̇)."""
        return 2 * gamma_h / (1 + self.frequency[self.is_loop][0] * gamma_h)

    def baumgarte_residual(self) -> Rows:
        """c̈ + 2ω ċ + ω² c, which the reactions have to make zero."""
        (value, rate, acceleration, _), omega = self.gaps, self.frequency
        return acceleration + 2 * omega * rate + omega**2 * value

    def reactions(self, mass: Matrix) -> tuple[Rows, Coordinates]:
        """The multipliers λ, and the change −M⁻¹ Jᵀ λ that they make to q̈.

        The gaps must come from a sweep with the q̈ that the chain would have without constraints.
        """
        responses, mobility = self._responses(mass)
        multipliers = mobility.solve(self.baumgarte_residual())
        return multipliers, -multipliers @ responses

    def with_reactions(
        self,
        residual: Unknowns,
        matrix: Matrix,
        gamma_h: Scalar,
        ahead: "ConstraintSet | None" = None,
    ) -> Unknowns:
        """r + Jᵀλ, with the λ for which Newton's correction meets the constraints as well.

        Newton's method changes the unknowns by δx = −A⁻¹ (r + Jᵀλ), where A is `matrix`. That
        changes Baumgarte's residual b by (1 + ω γh)² J δx. So b vanishes if

            J A⁻¹ (r + Jᵀλ) = b / (1 + ω γh)².

        The result has the roots of the constrained equations, and A is its slope as it was that of
        r. So the solver and its derivatives need to know nothing of constraints.

        More exactly, the J that acts on δx is that of the pose q + `lead` q̇. Where J is about to
        lose rank, Newton's method diverges without it. `ahead` are the constraints in that pose.
        """
        solve = lambda r: matrix.solve(self.chain, r)
        if (limbs := self._limbs_under(matrix)) is None:
            held = self.held(len(residual), gamma_h, ahead)
            return held.with_reactions(residual, solve, self.gaps.force)
        J = frozen(LimbRows.jacobian(limbs, self.gaps.force))
        J_ahead = J if ahead is None else frozen(LimbRows.jacobian(limbs, ahead.gaps.force))
        responses = frozen(J_ahead.responses(solve))
        mobility = frozen(LimbMobility.of(responses, J, *self._regularization()))
        force, rates = jnp.split(residual, [self.chain.num_dofs])
        force = self.balanced(force, self._target(gamma_h), J, responses, mobility)
        return jnp.concatenate([force, rates])

    def held(self, size: int, gamma_h: Scalar, ahead: "ConstraintSet | None") -> "HeldConstraints":
        """As a stage with that many unknowns sees them."""
        J = placed(self.jacobian(), 0, size)
        J_ahead = frozen(J if ahead is None else placed(ahead.jacobian(), 0, size))
        return HeldConstraints(J, J_ahead, self._target(gamma_h), *frozen(self._regularization()))

    def balanced(
        self,
        residual: Unknowns,
        target: Rows,
        J: Array | LimbRows,
        responses: Array | LimbRows,
        mobility: Mobility | LimbMobility,
    ) -> Unknowns:
        """r + Jᵀλ, such that J A⁻¹ (r + Jᵀλ) is `target`. `responses` is J A⁻¹."""
        return _balanced(self.gaps.force, residual, target, J, responses, mobility)

    def closed(self, q: Coordinates, qd: Coordinates, metric: Matrix) -> tuple[Array, Array]:
        """The nearest state in which the loops are shut, by one step of Newton's method."""
        responses, mobility = frozen(self._responses(metric))
        gaps = jnp.where(self.is_loop, jnp.stack([self.gaps.value, self.gaps.rate]), 0.0)
        is_drift = jnp.abs(gaps[0]).max() < _LARGEST_DRIFT * self.chain.extent
        changes = jax.lax.map(lambda gap: mobility.solve(gap, passes=2) @ responses, gaps)
        changes = jnp.where(is_drift, changes, 0.0)
        return q - changes[0], qd - changes[1]

    def _target(self, gamma_h: Scalar) -> Rows:
        return self.baumgarte_residual() / (1 + self.frequency * gamma_h) ** 2

    def _limbs_under(self, matrix: Matrix) -> Limbs | None:
        """The limbs, unless the matrix may couple them to each other or to first-order states."""
        return None if matrix.corrections or matrix.local_states else self.limbs

    def _responses(self, matrix: Matrix) -> tuple[Array | LimbRows, Mobility | LimbMobility]:
        """J A⁻¹ for a symmetric matrix A, and J A⁻¹ Jᵀ."""
        solve = lambda r: matrix.solve(self.chain, r)
        if (limbs := self._limbs_under(matrix)) is not None:
            rows = LimbRows.jacobian(limbs, self.gaps.force)
            by_limbs = rows.responses(solve)
            return by_limbs, LimbMobility.of(by_limbs, rows, *self._regularization())
        responses = map_over(solve, J := self.jacobian())
        G = map_over(lambda row: J @ row, responses)
        return responses, Mobility.of(G, *self._regularization())

    def _regularization(self) -> tuple[Scalar, Scalar | None]:
        """The last two arguments of `Mobility.of`."""
        eps, raised_by = float(jnp.finfo(self.gaps.value.dtype).eps), None
        if self.has_linkage:  # The better it is shut, the nearer to a singular pose it is held.
            drift = jnp.abs(self.is_loop * self.gaps.value).max() / self.chain.extent
            raised_by = jnp.clip(drift, eps**LEAST_POWER, eps**USUAL_POWER)
        return 1 / self.chain.total_mass(), raised_by


class HeldConstraints(NamedTuple):
    """The constraints within a stage: a correction δx of its unknowns needs `ahead` δx = −`target`.

    The methods take A⁻¹ as a function, where A is Newton's matrix.
    """

    jacobian: Float[Array, "rows unknowns"]
    ahead: Float[Array, "rows unknowns"]
    target: Rows
    typical: Scalar  # these two are as in `Mobility.of`
    raised_by: Scalar | None

    def with_reactions(
        self, residual: Unknowns, solve: Callable, force: Callable | None = None
    ) -> Unknowns:
        """As `ConstraintSet.with_reactions`. `force` is a quicker way from λ to Jᵀλ."""
        J = frozen(self.jacobian)
        solve_transposed = jax.vjp(solve, jnp.zeros(len(residual)))[1]
        responses = frozen(map_over(lambda row: solve_transposed(row)[0], self.ahead))
        G = map_over(lambda row: J @ row, responses)
        mobility = frozen(Mobility.of(G, self.typical, self.raised_by))
        force = force or (lambda multipliers: multipliers @ self.jacobian)
        return _balanced(force, residual, self.target, J, responses, mobility)

    def constrained(self, solve: Callable) -> Callable:
        """`(r, meets_target) -> A⁻¹ (r + Jᵀλ)`, which meets the target, or else leaves the gaps."""
        responses = map_over(solve, self.jacobian)
        G = map_over(lambda row: responses @ row, self.ahead)
        mobility = Mobility.of(G, self.typical, self.raised_by)

        def solve_constrained(r: Unknowns, meets_target: Array) -> Unknowns:
            x = solve(r)
            missing = jnp.where(meets_target, self.target, 0.0) + self.ahead @ x
            return x - mobility.solve(missing) @ responses

        return solve_constrained


def _balanced(
    force: Callable,
    residual: Unknowns,
    target: Rows,
    J: Array | LimbRows,
    responses: Array | LimbRows,
    mobility: Mobility | LimbMobility,
) -> Unknowns:
    """r + Jᵀλ, such that J A⁻¹ (r + Jᵀλ) is `target`. `force` gives Jᵀλ, and `responses` is J A⁻¹.

    λ is found in three passes of iterative refinement. The last three arguments need no
    derivatives: at a root, the second pass makes first derivatives right without them, and the
    third pass second derivatives.
    """

    def correction(r: Unknowns) -> Rows:
        return mobility.solve_once(target - responses @ r)

    def with_multipliers(multipliers: Rows) -> Unknowns:
        return residual + placed(force(multipliers), 0, len(residual))

    first = frozen(correction(residual))
    second = first + correction(with_multipliers(first))
    nearly_balanced = with_multipliers(second)
    return nearly_balanced + correction(nearly_balanced) @ J
