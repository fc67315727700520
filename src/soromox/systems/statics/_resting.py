"""A model at rest as the search sees it: its imbalance and its stiffness, limb by limb."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from soromox._base.numerics import diagonal, precision
from soromox.mechanics.interface import (
    ConstraintSet,
    Coordinates,
    Limbs,
    LocalMatrices,
    Model,
    Probed,
    Scalar,
    State,
    body_of,
    inverse_dynamics,
    stacked,
    sweep,
    total,
)
from soromox.mechanics.sliding.interface import stiffness_matrix
from soromox.native.interface import in_memory, map_entries, map_over, product
from soromox.systems.statics._balance import Balance, steady_states
from soromox.systems.statics._feeding import exposed_length
from soromox.systems.statics._linear_model import Reactions, Stiffness
from soromox.systems.statics._units import Units

__all__ = ["Resting", "Tangent"]


class Tangent(NamedTuple):
    """The imbalance near one configuration, in the symbols of `_linear_model`."""

    force: Coordinates  # R
    stiffness: LocalMatrices  # H, which is not symmetric under follower loads or friction
    probed: Probed  # what H was found from
    residual: Scalar  # the norm of R as a generalized force on q
    longest_step: Scalar  # the longest step that the loads allow, in lengths of its `reach`
    reactions: Reactions | None  # None without constraints


class Resting(NamedTuple):
    """A `Balance` whose model has been built."""

    balance: Balance
    model: Model
    units: Units

    @staticmethod
    def of(balance: Balance) -> "Resting":
        model = balance.model
        limbs = next((x.limbs_of_forces for x in model.constraints if x.limbs_of_forces), None)
        num_rows = sum(constraint.num_rows for constraint in model.constraints)
        limbs = limbs or Limbs.whole(model.chain.num_dofs, num_rows)
        return Resting(balance, model, Units.of(model.chain, body_of(balance.robot).size, limbs))

    @property
    def may_be_light(self) -> bool:
        return self.model.chain.slides and not self.model.has_contact

    def reach(self, q: Coordinates) -> Scalar:
        """The length [m] by which a turn of one radian may move a point."""
        shape = self.model.chain.sliding
        return self.units.length if shape is None else exposed_length(shape.bundle, q)

    def forces(self, q: Coordinates) -> tuple[Coordinates, ConstraintSet | None]:
        """r = G + τ_el − τ_u − τ_ext, and the constraints."""
        model, state = self.model, State.at_rest(q)
        now = self.balance.instant(steady_states(self.balance, model, q))
        swept = sweep(model.chain, state)
        loading = total(force.apply(swept, now) for force in model.forces)
        r = inverse_dynamics(swept, loading.wrenches)
        r -= stacked(loading, state, now)[: len(q)]
        return r, ConstraintSet.of(model.constraints, swept, now) if model.constraints else None

    def tangent(
        self,
        q: Coordinates,
        r: Coordinates,
        held: ConstraintSet | None,
        near: Probed,
        keeps: Bool[Array, ""],
        is_light: Bool[Array, ""],
    ) -> Tangent:
        """At q, from its `forces`. If it `keeps` the stiffness of a `near` point, it is quicker.

        While the load on sliding rods `is_light`, their own stiffness stands in for the whole.
        """
        units, reactions = self.units, None
        if held is not None:
            reactions = Reactions.of(units, held.gaps, units.force(r))

        def with_reactions(r: Coordinates, held: ConstraintSet | None) -> Coordinates:
            return r + held.gaps.force(reactions.multipliers) if held and reactions else r

        def probe() -> Probed:
            imbalance = lambda q: with_reactions(*self.forces(q))
            return units.probed(lambda change: jax.jvp(imbalance, (q,), (change,))[1])

        def own_stiffness() -> Probed:
            assert self.model.chain.sliding is not None
            K = stiffness_matrix(self.model.chain.sliding.bundle, q)
            return product(units.basis[0].T, product(K, units.basis[0]))

        if self.may_be_light:
            probed = jax.lax.cond(
                keeps, lambda: near, lambda: jax.lax.cond(is_light, own_stiffness, probe)
            )
        else:
            probed = jax.lax.cond(keeps, lambda: near, probe)
        R = with_reactions(r, held)
        now = self.balance.instant(jnp.zeros(self.balance.num_states))
        return Tangent(
            force=units.force(R),
            stiffness=units.limbs.matrices(probed),
            probed=probed,
            residual=jnp.linalg.norm(R),
            longest_step=self.model.clearance(State.at_rest(q), now) / self.reach(q),
            reactions=reactions,
        )

    def is_clearly_stable(self, q: Coordinates, local: Tangent) -> Bool[Array, ""]:
        """Whether q is a strict minimum of an energy, under dampers that only drain it.

        The margin lies well above the rounding errors of the elimination. If this is false, q may
        still be stable.
        """
        if self.balance.num_states:
            return jnp.array(False)
        limbs, zero, now = self.units.limbs, jnp.zeros_like(q), self.balance.instant(q[:0])
        force = lambda qd: -self.model.applied(State(q, qd, zero), now)[0]
        D = limbs.matrices(self.units.probed(lambda qd: jax.jvp(force, (zero,), (qd,))[1]))
        stiffness = Stiffness.of(local.stiffness, local.reactions)
        (skew_of_D, size_of_D), (skew_of_H, size_of_H) = map(_squares, (D, stiffness.matrices))
        floor = jnp.where(size_of_D == 0, 1.0, precision(3 / 4) * diagonal(D).sum())
        of_damping = Stiffness(D, None).solve(limbs, floor, zero).pivots
        of_stiffness = stiffness.solve(limbs, -precision(1 / 5), zero).pivots
        is_definite = jnp.all(of_damping > 0) & jnp.all(of_stiffness > 0)
        rounding = precision(3 / 2)
        return (
            is_definite & (skew_of_D <= rounding * size_of_D) & (skew_of_H <= rounding * size_of_H)
        )


def _squares(matrices: LocalMatrices) -> Float[Array, "2"]:
    """The sums of the squares of the entries of A − Aᵀ, and of A."""
    of_row = lambda a, transposed: jnp.sum(jnp.stack([a - transposed, a]) ** 2, axis=1)
    of_limb = lambda A: map_entries(of_row, A, A.T).sum(axis=0)
    return map_over(lambda A: of_limb(in_memory(A)), matrices).sum(axis=0)
