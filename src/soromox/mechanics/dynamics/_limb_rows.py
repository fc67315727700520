"""Matrices with a row for each constraint, in the form that `Limbs` give them.

Each is block diagonal, with a block for each limb, plus a part whose rank is that of the hub.
"""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, ArrayLike, Float, Int

from soromox.mechanics.chain._spatial import Coordinates, Scalar
from soromox.mechanics.dynamics._limbs import Limbs
from soromox.native.interface import frozen, in_memory, map_over, product, row, sum_of, take

__all__ = ["LEAST_POWER", "USUAL_POWER", "LimbMobility", "LimbRows", "regularization", "solve_lu"]

Rows = Float[Array, " rows"]
Square = Float[Array, "size size"]

# A mobility's diagonal is raised by a fraction of itself, which is a power of machine epsilon. The
# usual one covers the rows that are redundant only while their loop is shut. The least one covers
# rounding errors alone, and lets go of a linkage only within a microradian of a singular pose.
USUAL_POWER, LEAST_POWER = 7 / 16, 3 / 4


class LimbRows(eqx.Module):
    """The matrix diag(`own`) + `shared` `basis`, from the coordinates to the rows."""

    limbs: Limbs = eqx.field(static=True)
    own: Float[Array, "limb row own"]
    shared: Float[Array, "limb row hub"]
    basis: Float[Array, "hub dof"] | None = None  # None picks the coordinates of the hub.

    @staticmethod
    def jacobian(limbs: Limbs, force: Callable[[Rows], Coordinates]) -> "LimbRows":
        """J, from the function λ ↦ Jᵀλ."""
        if limbs.hub:  # On the hub, `force` would give only the sum over the limbs.
            rates = jax.vjp(force, jnp.zeros(sum(map(len, limbs.rows))))[1]
            column = lambda direction: limbs.local_rows(rates(direction)[0])
            local = map_over(column, jnp.asarray(limbs.directions())).transpose(1, 2, 0)
        else:
            of_row = lambda multipliers: limbs.local(force(multipliers))
            local = map_over(of_row, jnp.asarray(limbs.row_directions())).swapaxes(0, 1)
        return LimbRows(limbs, *jnp.split(in_memory(local, 0), [limbs.size], axis=2))

    @property
    def local(self) -> Float[Array, "limb row local"]:
        return jnp.concatenate([self.own, self.shared], axis=2)

    def __matmul__(self, vector: Coordinates) -> Rows:
        own, of_hub = self._parts_of(vector)
        of_limb = lambda own, shared, x: own @ x + shared @ of_hub
        return self.limbs.merged_rows(map_over(lambda x: of_limb(*x), (self.own, self.shared, own)))

    def __rmatmul__(self, multipliers: Rows) -> Coordinates:
        limbs, k = self.limbs, self.limbs.size
        local = map_over(lambda x: x[0] @ x[1], (limbs.local_rows(multipliers), self.local))
        if self.basis is None:
            return limbs.summed(local)
        return limbs.merged(local.at[:, k:].set(0.0)) + local[:, k:].sum(axis=0) @ self.basis

    def responses(self, solve: Callable[[Coordinates], Coordinates]) -> "LimbRows":
        """J A⁻¹ for this Jacobian J, where `solve` applies A⁻¹.

        Let Z and Y be the columns and the rows of A⁻¹ that belong to the hub, and S the block that
        they have in common. Then A⁻¹ is Z S⁻¹ Y, plus the inverse with the hub held still.
        """
        limbs, k, hub = self.limbs, self.limbs.size, self.limbs.hub
        rows = jnp.pad(self.own, ((0, 0), (0, 0), (0, len(hub)))).swapaxes(0, 1)
        on_hub = jnp.asarray(limbs.directions()[k:])
        forces = jnp.vstack([jax.vmap(limbs.merged)(rows), on_hub])
        solve_transposed = jax.vjp(solve, jnp.zeros(forces.shape[1]))[1]
        solutions = map_over(lambda force: limbs.local(solve_transposed(force)[0]), forces)
        free, Y = jnp.split(in_memory(solutions.swapaxes(0, 1), 0), [len(rows)], axis=1)
        if not hub:
            return LimbRows(limbs, free, self.shared)
        Z = map_over(lambda force: limbs.local(solve(force)), on_hub).transpose(1, 2, 0)
        inverse = solve_lu(_factorized(Y[0, :, k:]), jnp.eye(len(hub)))
        of_hub = product(free[0, :, k:], inverse)

        def of_limb(J: Array, Z: Array, Y: Array, free: Array) -> tuple[Array, Array]:
            return free[:, :k] - product(of_hub, Y[:, :k]), product(product(J, Z), inverse)

        own, shared = map_over(lambda x: of_limb(*x), (self.local, in_memory(Z, 0), Y, free))
        return LimbRows(limbs, own, shared, jax.vmap(limbs.merged, 1)(Y))

    def _parts_of(self, vector: Coordinates) -> tuple[Float[Array, "limb own"], Array]:
        own = self.limbs.local(vector)[:, : self.limbs.size]
        return own, take(vector, self.limbs.hub) if self.basis is None else self.basis @ vector


class LimbMobility(eqx.Module):
    """`Mobility` for G = diag(`blocks`) + `left` `right`ᵀ, by Woodbury's identity.

    The blocks are the limbs' mobilities while the hub is held still.
    """

    limbs: Limbs = eqx.field(static=True)
    blocks: Float[Array, "limb row row"]
    left: Float[Array, "limb row hub"]
    right: Float[Array, "limb row hub"]
    added: Float[Array, "limb row"]  # to the diagonal
    lu: Float[Array, "limb row row"]  # the factors of the blocks with that diagonal, D
    through_blocks: Float[Array, "limb row hub"]  # D⁻¹ `left`
    hub_lu: Float[Array, "hub hub"]  # the factors of I + `right`ᵀ D⁻¹ `left`

    @staticmethod
    def of(
        responses: LimbRows, J: LimbRows, typical: Scalar, raised_by: ArrayLike | None = None
    ) -> "LimbMobility":
        """Factorise `responses` Jᵀ. The last two arguments are those of `regularization`."""
        limbs, left, right = J.limbs, responses.shared, J.shared
        if responses.basis is not None:
            basis = jax.vmap(limbs.local, 0, 2)(responses.basis)
            right = map_over(lambda x: product(*x), (J.local, basis))

        def of_limb(responses: Array, J: Array, left: Array, right: Array) -> tuple:
            block, eye = product(responses, J.T), np.eye(len(J), dtype=bool)
            diagonal = block[np.diag_indices(len(J))] + jnp.sum(left * right, axis=1)
            added = regularization(diagonal, typical, raised_by)
            lu = _factorized(jnp.where(eye, block + added, block))
            through = solve_lu(lu, left)
            return block, added, lu, through, product(right.T, through) if limbs.hub else None

        by_limb = responses.own, J.own, left, right
        blocks, added, lu, through, terms = map_over(lambda x: of_limb(*x), by_limb)
        hub_lu = jnp.eye(len(limbs.hub))
        if limbs.hub:
            hub_lu = _factorized(hub_lu + sum_of(terms))
        return LimbMobility(limbs, blocks, left, right, added, lu, through, hub_lu)

    def solve_once(self, b: Rows) -> Rows:
        held = map_over(lambda x: solve_lu(*x), (self.lu, self.limbs.local_rows(b)))
        if self.limbs.hub:
            of_hub = solve_lu(self.hub_lu, self._on_hub(held))
            held = map_over(lambda x: x[0] - x[1] @ of_hub, (held, self.through_blocks))
        return self.limbs.merged_rows(held)

    def solve(self, b: Rows, passes: int = 3) -> Rows:
        """G⁻¹ b, by iterative refinement of `solve_once`."""

        def improve(x: Rows, _: None) -> tuple[Rows, None]:
            of_hub = self._on_hub(local := self.limbs.local_rows(x))
            of_limb = lambda block, left, x: block @ x + left @ of_hub
            reached = map_over(lambda x: of_limb(*x), (self.blocks, self.left, local))
            return x + self.solve_once(b - self.limbs.merged_rows(reached)), None

        return jax.lax.scan(improve, jnp.zeros_like(b), None, passes)[0]

    def _on_hub(self, multipliers: Float[Array, "limb row"]) -> Float[Array, " hub"]:
        return map_over(lambda x: x[0] @ x[1], (multipliers, self.right)).sum(axis=0)


def regularization(diagonal: Rows, typical: Scalar, raised_by: ArrayLike | None) -> Rows:
    """What is added to the diagonal of a mobility: the fraction `raised_by` of it, and a floor.

    `typical` is the size of a usual entry on the diagonal. It sets the floor, which is for the rows
    that hold nothing but rounding errors.
    """
    eps = float(jnp.finfo(diagonal.dtype).eps)
    raised_by = eps**USUAL_POWER if raised_by is None else raised_by
    return frozen(raised_by * jnp.abs(diagonal) + 50 * eps * typical)


def solve_lu(lu: Square, b: Array) -> Array:
    """A⁻¹ b for a vector or a matrix b, from both factors of A in one matrix."""
    if b.ndim == 2:
        return map_over(lambda column: solve_lu(lu, column), b.T).T if b.size else b
    return solve_triangular(lu, solve_triangular(lu, b, lower=True, unit_diagonal=True))


def _factorized(A: Square) -> Square:
    """Both factors of A = L U in one matrix. A must be so near to definite that no rows swap."""
    index = np.arange(len(A), dtype=np.int32)

    def clear_column(A: Square, j: Int[Array, ""]) -> tuple[Square, None]:
        pivot_row = row(A, j)
        factors = jnp.where(index > j, row(A.T, j) / row(pivot_row, j), 0.0)
        beyond = jnp.where(index > j, pivot_row, 0.0)
        reduce = lambda i, a, f: jnp.where((index == j) & (i > j), f, a - f * beyond)
        if len(A) <= 8:
            return jax.vmap(reduce)(index, A, factors), None
        return map_over(lambda x: reduce(*x), (index, A, factors)), None

    return jax.lax.scan(clear_column, A, jnp.asarray(index), unroll=len(A) <= 8)[0]
