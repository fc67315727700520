"""One increment of a slow sequence: the equilibrium under friction that follows a given pose.

The unknown is the change Δ of the coordinates. In the pose q + Δ, it solves

    r − Σ Jᵀ f(δ, J Δ) + ν W Δ + Aᵀλ = 0,    c = 0.

r is the imbalance of statics without contact, and c are the gaps of the constraints, with the
Jacobian A. A point of contact that is δ deep has slipped by J Δ, less the motion of its obstacle.
f is the law of contact without damping, with that slip in the place of the velocity. The drag ν W
is negligible, except while the robot jumps. W is the body's own stiffness, as in `Units`.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from soromox.mechanics.interface import (
    ConstraintSet,
    Contacts,
    Coordinates,
    Limbs,
    Scalar,
    State,
    Sweep,
    body_of,
    elastic_force,
    rewrapped,
    sweep,
    total,
)
from soromox.native import fuse
from soromox.native.interface import map_over, product, times
from soromox.systems.statics.interface import Balance, Matrix, Memory, Resting, Units, steady_states

__all__ = ["Forces", "Increment", "Metric", "Rows", "has_kinks"]

Rows = Float[Array, " rows"]


class Metric(NamedTuple):
    """How changes of q are measured. It has no derivatives."""

    units: Units  # for one limb
    inverse_basis: Matrix  # B⁻¹
    stiffness: Matrix  # W = B⁻ᵀ B⁻¹

    @staticmethod
    @fuse
    def of(balance: Balance) -> "Metric":
        model = balance.model
        n, rows = model.chain.num_dofs, sum(x.num_rows for x in model.constraints)
        units = Units.of(model.chain, body_of(balance.robot).size, Limbs.whole(n, rows))
        columns = map_over(lambda unit: solve_triangular(units.basis[0], unit), jnp.eye(n))
        return Metric(units, columns.T, product(columns, columns.T))

    def inner(self, a: Coordinates, b: Coordinates) -> Scalar:
        return self.units.inner(times(self.inverse_basis, a), times(self.inverse_basis, b))

    def size(self, change: Coordinates) -> Scalar:
        """As in `Units`."""
        return self.units.size(times(self.inverse_basis, change))

    def reduced(self, matrix: Matrix) -> Matrix:
        """Bᵀ H B."""
        basis = self.units.basis[0]
        return product(basis.T, product(matrix, basis))


def has_kinks(balance: Balance) -> bool:
    """Whether a force other than contact may change its slope abruptly."""
    return not all(force.is_smooth or force.is_contact for force in balance.model.forces)


class Forces(NamedTuple):
    """The equations at one Δ."""

    imbalance: Coordinates  # without the drag and the reactions
    held: ConstraintSet | None
    sweep: Sweep  # at the rates Δ / `duration`
    contacts: tuple[Contacts, ...]

    def with_reactions(self, multipliers: Rows) -> Coordinates:
        if self.held is None:
            return self.imbalance
        return self.imbalance + self.held.gaps.force(multipliers)


class Increment(NamedTuple):
    """The equations of one increment."""

    balance: Balance  # at its end, with its start as the `memory`
    metric: Metric
    duration: Scalar  # the time for which obstacles move; never zero
    share: Scalar  # of the loads that act. It is below one while they are first raised.
    opening: Rows  # the gaps that the constraints are to have
    drag: Scalar  # ν
    nudge: Coordinates  # a faint force that leads off an unstable pose

    def forces(self, change: Coordinates, holds_pressures: bool = False) -> Forces:
        assert self.balance.memory is not None
        model, q = self.balance.model, self.balance.memory.q + change
        r, held = self._without_contact(q)
        if held is not None:
            held = held._replace(gaps=held.gaps._replace(value=held.gaps.value - self.opening))
        swept = sweep(model.chain, State(q, change / self.duration, jnp.zeros_like(q)))
        now = self.balance.instant(self.balance.memory.z)
        parts = [
            force.in_increment(self.duration, holds_pressures).linearize(swept, now, self.duration)
            for force in model.forces
            if force.is_contact
        ]
        if contacts := tuple(part.contacts for part in parts if part.contacts is not None):
            r -= total(part.loading for part in parts).generalized_force(swept)
        return Forces(r, held, swept, contacts)

    def resistance(self, change: Coordinates) -> Coordinates:
        """ν W Δ."""
        return self.drag * times(self.metric.stiffness, change)

    def memory_after(self, change: Coordinates) -> Memory:
        assert self.balance.memory is not None
        model, q = self.balance.model, self.balance.memory.q + change
        states = steady_states(self.balance, model, q)
        return Memory(rewrapped(model.chain, q, change, 0 * q)[0], states)

    def abrupt_stiffness(self, change: Coordinates) -> Matrix | None:
        """That of all forces but contact, if it may jump, as when a tendon turns round."""
        assert self.balance.memory is not None
        if not has_kinks(self.balance):
            return None
        q = self.balance.memory.q + change
        linear = jax.linearize(lambda q: self._without_contact(q)[0], q)[1]
        return map_over(linear, jnp.eye(len(q))).T

    def _without_contact(self, q: Coordinates) -> tuple[Coordinates, ConstraintSet | None]:
        model = self.balance.model
        others = tuple(force for force in model.forces if not force.is_contact)
        resting = Resting(
            self.balance, dataclasses.replace(model, forces=others), self.metric.units
        )
        (r, held), elastic = resting.forces(q), elastic_force(model.chain, q)
        return self.share * r + (1 - self.share) * elastic - self.nudge, held
