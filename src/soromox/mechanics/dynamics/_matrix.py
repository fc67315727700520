"""The matrix of Newton's method: the mass matrix plus the slopes of all forces, factorised.

It is never formed. `Blocks` fold into the articulated-body recursion, and `LocalStates` are
eliminated before and after it. Each `LowRank` or `Dense` slope is a correction of the solution that
the matrix gave without it.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Bool, Float, Int

from soromox.mechanics.chain._chain import Chain
from soromox.mechanics.chain._spatial import Coordinates
from soromox.mechanics.chain._sweep import Sweep
from soromox.mechanics.dynamics import _articulated
from soromox.mechanics.dynamics._articulated import Block, Factors
from soromox.mechanics.forces._continuum import scattered, state_slots
from soromox.mechanics.forces._forces import (
    Blocks,
    Dense,
    ElementBlocks,
    LocalStates,
    LowRank,
    Slope,
    States,
    Unknowns,
)
from soromox.native.interface import call_when, map_over, take

__all__ = ["Correction", "Matrix"]


class Correction(NamedTuple):
    """Takes A⁻¹ r to (A + leftᵀ right)⁻¹ r, by Woodbury's identity.

    With Z = A⁻¹ leftᵀ, it is x ↦ x − Z (I + right Z)⁻¹ right x. A dense slope has right = I, and
    this becomes x ↦ (I + Z)⁻¹ x.
    """

    responses: Float[Array, "rank unknowns"] | None  # Zᵀ; None for a dense slope
    right: Float[Array, "rank unknowns"] | None
    lu: Float[Array, "rank rank"]  # the factors of I + right Z
    order: Int[Array, " rank"]  # of their rows
    active: Bool[Array, ""] | None = None

    def __call__(self, x: Unknowns) -> Unknowns:
        def corrected(x: Unknowns) -> Unknowns:
            b = x if self.right is None else self.right @ x
            lower = solve_triangular(
                self.lu, _permuted(b, self.order), lower=True, unit_diagonal=True
            )
            solution = solve_triangular(self.lu, lower)
            return solution if self.responses is None else x - solution @ self.responses

        if self.active is None:
            return corrected(x)
        return jax.lax.cond(self.active, corrected, lambda x: x, x)


class Matrix(NamedTuple):
    """M + Σ slopes. Where no slope acts on the first-order states, it is the identity there."""

    factors: Factors | None  # None for a system without a body
    corrections: tuple[Correction, ...] = ()
    local_states: tuple[LocalStates, ...] = ()

    @staticmethod
    def of(sweep: Sweep, slopes: Sequence[Slope]) -> "Matrix":
        slopes = [x.on(sweep.chain) if isinstance(x, ElementBlocks) else x for x in slopes]
        by_run = zip(*(slope.runs for slope in slopes if isinstance(slope, Blocks)), strict=True)
        blocks = [Block(*map(_sum, zip(*parts, strict=True))) for parts in by_run]
        factors = _articulated.factorize(sweep, blocks or None) if sweep.elements else None
        local_states = tuple(slope for slope in slopes if isinstance(slope, LocalStates))
        return Matrix(factors, (), local_states).plus(sweep.chain, slopes)

    def plus(self, chain: Chain, slopes: Sequence[Slope]) -> "Matrix":
        """This matrix with the `LowRank` and `Dense` ones among the slopes added."""
        matrix = self
        for slope in _merged(slopes):
            corrections = (*matrix.corrections, matrix._correction(chain, slope))
            matrix = matrix._replace(corrections=corrections)
        return matrix

    def solve(self, chain: Chain, r: Unknowns) -> Unknowns:
        """The x for which this matrix times x is r."""
        x, n = r, chain.num_dofs
        if n and self.factors is not None:
            force, rates = r[:n], r[n:]
            for slope in self.local_states:
                force -= _force_of_states(slope, rates, n)
            accelerations = _articulated.solve(chain, self.factors, force)
            for slope in self.local_states:
                rates += _change_of_states(slope, rates, accelerations)
            x = jnp.concatenate([accelerations, rates])
        for correction in self.corrections:
            x = correction(x)
        return x

    def _correction(self, chain: Chain, slope: LowRank | Dense) -> Correction:
        def factorized(slope: LowRank | Dense) -> Correction:
            if isinstance(slope, Dense):
                responses = right = None
                products = map_over(lambda column: self.solve(chain, column), slope.columns)
            else:
                right = slope.right
                responses = map_over(lambda column: self.solve(chain, column), slope.left)
                products = map_over(lambda response: right @ response, responses)
            lu, _, order = jax.lax.linalg.lu(jnp.eye(len(products)) + products.T)
            return Correction(responses, right, lu, order)

        if slope.active is None:
            return factorized(slope)
        return call_when(slope.active, factorized, slope)._replace(active=slope.active)


def _permuted(b: Array, order: Int[Array, " rank"]) -> Array:
    """`b[order]`. For a long b it is a loop, since the transpose of indexing takes n² code."""
    if len(b) <= 16:
        return b[order]
    return map_over(lambda index: jnp.where(np.arange(len(b)) == index, b, 0.0).sum(), order)


def _force_of_states(slope: LocalStates, residuals: States, n: int) -> Coordinates:
    """The force of the states ξ = `retention` ρ, which is their solution while x is zero."""

    def of_element(force_by_state: Array, rho: Array, retention: Array) -> Array:
        return (force_by_state * rho) @ retention

    rho = take(residuals, state_slots(slope.states, slope.retention.shape[1]))
    forces = map_over(lambda row: of_element(*row), (slope.force_by_state, rho, slope.retention))
    return scattered(forces, np.array(slope.coordinates), n)


def _change_of_states(slope: LocalStates, residuals: States, accelerations: Coordinates) -> States:
    """ξ − ρ, once x is known. Adding it to the residuals ρ turns them into the solution ξ."""

    def of_element(rho: Array, x: Array, state_by_coordinate: Array, retention: Array) -> Array:
        return retention * (rho + (state_by_coordinate @ x)[:, None]) - rho

    slots = state_slots(slope.states, slope.retention.shape[1])
    rho, x = take(residuals, slots), take(accelerations, slope.coordinates)
    rows = rho, x, slope.state_by_coordinate, slope.retention
    return scattered(map_over(lambda row: of_element(*row), rows), slots, len(residuals))


def _merged(slopes: Sequence[Slope]) -> list[LowRank | Dense]:
    """The slopes that need a correction, with all the dense ones summed into one.

    A slope whose rank is over half the number of unknowns counts as dense, since Woodbury's
    identity would save nothing.
    """
    low_rank, dense = [], []
    for slope in slopes:
        if isinstance(slope, Blocks | ElementBlocks | LocalStates):
            continue
        if isinstance(slope, Dense):
            dense.append(slope)
        elif slope.active is None and 2 * len(slope.left) > slope.left.shape[1]:
            dense.append(Dense(map_over(lambda row, s=slope: row @ s.left, slope.right.T)))
        elif len(slope.left):
            low_rank.append(slope)
    if not dense:
        return [*low_rank]
    flags = [slope.active for slope in dense]
    active = None if any(flag is None for flag in flags) else jnp.any(jnp.array(flags))
    return [*low_rank, Dense(functools.reduce(jnp.add, [s.columns for s in dense]), active)]


def _sum(terms: Sequence[Array | None]) -> Array | None:
    given = [term for term in terms if term is not None]
    return functools.reduce(jnp.add, given) if given else None
