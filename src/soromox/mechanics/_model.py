"""A chain, its forces and its constraints: all that rollouts and statics know of a robot."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from soromox.mechanics.chain._chain import Chain
from soromox.mechanics.chain._shapes import State
from soromox.mechanics.chain._spatial import Coordinates, Scalar
from soromox.mechanics.chain._sweep import Sweep, sweep
from soromox.mechanics.contact._contact_matrix import ContactMatrix
from soromox.mechanics.contact._contact_problem import ContactProblem
from soromox.mechanics.dynamics import _dynamics
from soromox.mechanics.dynamics._constraints import Constraint, ConstraintSet
from soromox.mechanics.dynamics._forward_dynamics import acceleration
from soromox.mechanics.dynamics._matrix import Matrix
from soromox.mechanics.dynamics._momentum import Root, free_roots
from soromox.mechanics.forces._forces import (
    Force,
    Instant,
    Loading,
    StateForce,
    States,
    Unknowns,
    stacked,
    total,
)
from soromox.mechanics.forces._springs import Springs
from soromox.native.interface import frozen, map_over

__all__ = ["Costly", "Linearization", "Model", "StateVector"]

StateVector = Float[Array, " state"]  # y = [q, q̇, z]
# The corrections of Newton's matrix; or with contact, which changes that matrix, their slopes.
Costly = tuple

# [s]. `closed` measures a change of q by M + γh D + (γh)² K with this γh. The springs then count
# for so much that a loop is shut by bending, and not by stretching.
_CLOSING_LEAD = 0.01
_FEW = 4  # elements that have coordinates


class Linearization(NamedTuple):
    """What one iteration of Newton's method needs."""

    residual: Unknowns
    matrix: Matrix | ContactMatrix  # approximates ∂r/∂x; autodiff treats it as a constant
    linear_speed: Scalar  # the change of speed [m/s] over which the matrix holds
    memory: tuple  # of each force, for the next iteration


class Model(eqx.Module):
    """The equations r = 0 that `_forces` states, for one robot under its loads.

    A system without a body has a chain without runs.
    """

    chain: Chain
    forces: tuple[Force, ...]
    constraints: tuple[Constraint, ...] = ()

    @property
    def is_smooth(self) -> bool:
        return all(force.is_smooth for force in self.forces)

    @property
    def is_conservative(self) -> bool:
        return all(force.is_conservative for force in self.forces)

    @property
    def has_contact(self) -> bool:
        return any(force.is_contact for force in self.forces)

    @property
    def has_loops(self) -> bool:
        return any(constraint.is_loop for constraint in self.constraints)

    @property
    def has_linkage(self) -> bool:
        return any(constraint.is_linkage for constraint in self.constraints)

    @property
    def free_roots(self) -> tuple[Root, ...]:
        """The joints along which inner forces must not change the momentum.

        A loop through the world may hold any joint but one that floats.
        """
        servoed = [i for constraint in self.constraints for i in constraint.coupled_coordinates]
        return free_roots(self.chain, () if self.has_loops else servoed)

    def can_touch(self) -> bool:
        """Whether some contact has two things that could ever meet."""
        return any(force.can_touch() for force in self.forces)

    def with_forces(self, forces: tuple[StateForce, ...], num_states: int = 0) -> "Model":
        """With further forces from outside, and with that many more states at the end of z."""
        if not forces:
            return self
        constraints = tuple(x.with_coupled_forces() for x in self.constraints)
        return Model(self.chain, (*self.forces, *forces), constraints)

    def in_statics(self) -> "Model":
        """With each force and each constraint as statics takes it."""
        forces = tuple(force.in_statics() for force in self.forces)
        return Model(self.chain, forces, tuple(x.in_statics() for x in self.constraints))

    def for_speed(self) -> "Model":
        """With the loops over its elements written out, if it is small and has no contact.

        A rollout of two segments is then a third quicker, and compiles for a fifth longer.
        """
        if self.has_contact or sum(x.any(axis=1).sum() for x in self.chain.present()) > _FEW:
            return self
        return dataclasses.replace(self, chain=dataclasses.replace(self.chain, unrolls=True))

    def split(self, y: StateVector) -> tuple[Coordinates, Coordinates, States]:
        n = self.chain.num_dofs
        return y[:n], y[n : 2 * n], y[2 * n :]

    def vector_field(self, t: Scalar, y: StateVector, u: Array) -> StateVector:
        """ẏ = [q̇, q̈, ż], with the reactions of the constraints."""
        swept, now, rate = self._without_constraints(t, y, u)
        _, qd, qdd = swept.state
        if self.constraints:
            constraints = ConstraintSet.of(self.constraints, swept, now)
            qdd += constraints.reactions(self._factorized_mass(swept, now))[1]
        return jnp.concatenate([qd, qdd, rate])

    def multipliers(self, t: Scalar, y: StateVector, u: Array) -> Array:
        """The multipliers λ that make c̈ zero, whether the gaps c are shut or not."""
        swept, now, _ = self._without_constraints(t, y, u)
        constraints = ConstraintSet.of(self.constraints, swept, now)
        unstabilized = constraints._replace(frequency=0 * constraints.frequency)
        return unstabilized.reactions(self._factorized_mass(swept, now))[0]

    def mass_matrix(self, q: Coordinates) -> Float[Array, "dof dof"]:
        """M, with the inertia that forces add."""
        M = _dynamics.mass_matrix(sweep(self.chain, State.at_rest(q)))
        if not (forces := tuple(force for force in self.forces if force.has_inertia)):
            return M
        now, zero = Instant(jnp.zeros(()), q[:0], q[:0]), jnp.zeros_like(q)
        added = lambda qdd: Model(self.chain, forces).applied(State(q, zero, qdd), now)[0]
        return M - map_over(lambda qdd: jax.jvp(added, (zero,), (qdd,))[1], jnp.eye(len(q)))

    def applied(self, state: State, now: Instant) -> tuple[Coordinates, States]:
        """The generalized force of all forces together, without reactions; and ż."""
        return self._applied(state, now)[:2]

    def residual(self, state: State, now: Instant, zd: States) -> Unknowns:
        """r at the unknowns `state.qdd` and `zd`. Its slope by q̈ is M, even with constraints."""
        swept = sweep(self.chain, state)
        loading = total(force.apply(swept, now) for force in self.forces)
        residual = _residual(swept, now, zd, loading)
        if not self.constraints:
            return residual
        mass = frozen(self)._factorized_mass(*frozen((swept, now)))
        return self._constraint_set(swept, now, loading).with_reactions(
            residual, mass, jnp.zeros(())
        )

    def linearize(
        self,
        state: State,
        now: Instant,
        zd: States,
        gamma_h: Scalar,
        costly: Costly,
        memory: tuple | None = None,
    ) -> Linearization | ContactProblem:
        """The residual and Newton's matrix, with the `costly` part of that from a nearby state.

        With the `memory` of the iteration before, the matrix suits a state far from the solution.
        With contact, the matrix is yet to be factorised.
        """
        swept = sweep(self.chain, state)
        if memory is None:
            parts = [force.linearize(swept, now, gamma_h) for force in self.forces]
        else:
            both = zip(self.forces, memory, strict=True)
            parts = [force.relinearize(swept, now, gamma_h, own) for force, own in both]
        slopes = frozen(tuple(slope for part in parts for slope in part.slopes))
        loading = total(part.loading for part in parts)
        residual = _residual(swept, now, zd, loading)
        speed, memory = _minimum(x.linear_speed for x in parts), tuple(x.memory for x in parts)
        constraints = ahead = None
        if self.constraints:
            constraints = self._constraint_set(swept, now, loading)
            if constraints.has_linkage:
                q = frozen(state.q + constraints.lead(gamma_h) * state.qd)
                ahead = ConstraintSet.of(self.constraints, sweep(self.chain, State.at_rest(q)), now)
        if contacts := tuple(part.contacts for part in parts if part.contacts is not None):
            held = constraints and constraints.held(len(residual), gamma_h, ahead)
            fixed = frozen((swept, gamma_h, slopes + costly, contacts))
            return ContactProblem(residual, held, *fixed, frozen(speed), frozen(memory))
        if self.has_contact:  # but nothing can ever touch
            slopes, costly = slopes + costly, ()
        matrix = Matrix.of(frozen(swept), slopes)
        matrix = matrix._replace(corrections=matrix.corrections + costly)
        if constraints is not None:
            residual = constraints.with_reactions(residual, matrix, gamma_h, ahead)
        return Linearization(residual, matrix, *frozen((speed, memory)))

    def closed(self, t: Scalar, y: StateVector, u: Array) -> StateVector:
        """The state without the drift of its loops."""
        q, qd, z = self.split(y)
        swept, now = sweep(self.chain, State(q, qd, jnp.zeros_like(q))), Instant(t, u, z)
        springs = Springs().linearize(swept, now, jnp.asarray(_CLOSING_LEAD)).slopes
        metric = Matrix.of(*frozen((swept, springs)))
        return jnp.concatenate(
            [*ConstraintSet.of(self.constraints, swept, now).closed(q, qd, metric), z]
        )

    def costly_part(self, state: State, now: Instant, gamma_h: Scalar) -> Costly:
        """What the forces' `costly_slopes` add to Newton's matrix. It is found once a step."""
        swept = self._sweep_for_forces(state)
        costly = [slope for f in self.forces for slope in f.costly_slopes(swept, now, gamma_h)]
        if self.has_contact or not costly:
            return tuple(costly)
        swept = swept if swept.elements else sweep(self.chain, state)
        parts = [force.linearize(swept, now, gamma_h) for force in self.forces]
        matrix = Matrix.of(swept, [slope for part in parts for slope in part.slopes])
        return matrix.plus(self.chain, costly).corrections[len(matrix.corrections) :]

    def clearance(self, state: State, now: Instant) -> Scalar:
        swept = self._sweep_for_forces(state)
        return _minimum([np.inf, *(force.clearance(swept, now) for force in self.forces)])

    def steady_states(self, q: Coordinates, now: Instant) -> States:
        """Where the first-order states settle while the chain rests at q. `now.z` is not read."""
        parts = (force.steady_states(q, now) for force in self.forces)
        return sum((part for part in parts if part is not None), jnp.zeros_like(now.z))

    def states_after(self, before: Coordinates, q: Coordinates, now: Instant) -> States:
        """The first-order states after a slow move to q from `before`, where they were `now.z`."""
        parts = (force.states_after(before, q, now) for force in self.forces)
        return sum((part for part in parts if part is not None), jnp.zeros_like(now.z))

    def _without_constraints(
        self, t: Scalar, y: StateVector, u: Array
    ) -> tuple[Sweep, Instant, States]:
        """The sweep at the q̈ that the forces alone give, the instant, and ż."""
        q, qd, z = self.split(y)
        now = Instant(t, u, z)
        force, rate, loading = self._applied(State(q, qd, jnp.zeros_like(q)), now)
        if any(force.has_inertia for force in self.forces):
            swept = sweep(self.chain, State(q, qd, jnp.zeros_like(q)))
            force -= _dynamics.inverse_dynamics(swept)
            qdd = self._factorized_mass(swept, now).solve(self.chain, force)
        else:
            qdd = acceleration(self.chain, q, qd, force) if self.chain.runs else force
        state = State(q, qd, qdd)
        swept = sweep(self.chain, state) if self.constraints else Sweep(self.chain, state, [])
        return swept, _with_feedback(now, loading), rate

    def _factorized_mass(self, swept: Sweep, now: Instant) -> Matrix:
        return Matrix.of(swept, [x.inertia(swept, now) for x in self.forces if x.has_inertia])

    def _applied(self, state: State, now: Instant) -> tuple[Coordinates, States, Loading]:
        swept = self._sweep_for_forces(state)
        loading = total(force.apply(swept, now) for force in self.forces)
        force, rate = jnp.split(stacked(loading, state, now), [len(state.q)])
        if loading.wrenches is not None:
            force += _dynamics.transmit(swept, loading.wrenches)
        return force, rate, loading

    def _constraint_set(self, swept: Sweep, now: Instant, loading: Loading) -> ConstraintSet:
        return ConstraintSet.of(self.constraints, swept, _with_feedback(now, loading))

    def _sweep_for_forces(self, state: State) -> Sweep:
        """A sweep, but without its `elements` if no force reads them, which saves tracing time."""
        if any(force.reads_elements for force in self.forces):
            return sweep(self.chain, state)
        return Sweep(self.chain, state, [])


def _with_feedback(now: Instant, loading: Loading) -> Instant:
    return now if loading.feedback is None else now._replace(u=now.u + loading.feedback)


def _residual(swept: Sweep, now: Instant, zd: States, loading: Loading) -> Unknowns:
    inertial = _dynamics.inverse_dynamics(swept, loading.wrenches) if swept.elements else zd[:0]
    return jnp.concatenate([inertial, zd]) - stacked(loading, swept.state, now)


def _minimum(values: Iterable[ArrayLike]) -> Scalar:
    return jnp.asarray(functools.reduce(jnp.minimum, values), float)
