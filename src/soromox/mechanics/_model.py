"""A chain and its forces: all that rollouts, statics and their derivatives know of a robot."""

import functools
from collections.abc import Iterable
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from soromox.mechanics import _dynamics
from soromox.mechanics._chain import Chain
from soromox.mechanics._forces import (
    Clearance,
    Force,
    Instant,
    Loading,
    States,
    Unknowns,
    stacked,
    total,
)
from soromox.mechanics._forward_dynamics import acceleration
from soromox.mechanics._matrix import Correction, Matrix
from soromox.mechanics._shapes import State
from soromox.mechanics._spatial import Coordinates, Scalar
from soromox.mechanics._sweep import Sweep, sweep
from soromox.native._trees import frozen

__all__ = ["Linearization", "Model", "StateVector"]

StateVector = Float[Array, " state"]  # y = [q, q̇, z]


class Linearization(NamedTuple):
    residual: Unknowns
    matrix: Matrix  # close to the residual's derivative by the unknowns; it has no derivative
    linear_speed: Scalar  # the change of speed [m/s] over which the matrix holds


class Model(eqx.Module):
    """The equations that `_forces` states. A system without a body has a chain without runs."""

    chain: Chain
    forces: tuple[Force, ...]

    @property
    def is_smooth(self) -> bool:
        return all(force.is_smooth for force in self.forces)

    def split(self, y: StateVector) -> tuple[Coordinates, Coordinates, States]:
        n = self.chain.num_dofs
        return y[:n], y[n : 2 * n], y[2 * n :]

    def vector_field(self, t: Scalar, y: StateVector, u: Array) -> StateVector:
        """ẏ."""
        q, qd, z = self.split(y)
        force, rate = self.applied(State(q, qd, jnp.zeros_like(q)), Instant(t, u, z))
        qdd = acceleration(self.chain, q, qd, force) if self.chain.runs else force
        return jnp.concatenate([qd, qdd, rate])

    def applied(self, state: State, now: Instant) -> tuple[Coordinates, States]:
        """The generalized force of all forces together, and ż."""
        swept = self._for_forces(state)
        loading = total(force.apply(swept, now) for force in self.forces)
        force, rate = jnp.split(stacked(loading, state, now), [len(state.q)])
        if loading.wrenches is not None:
            force += _dynamics.transmit(swept, loading.wrenches)
        return force, rate

    def residual(self, state: State, now: Instant, zd: States) -> Unknowns:
        swept = sweep(self.chain, state)
        return _residual(swept, now, zd, total(force.apply(swept, now) for force in self.forces))

    def linearize(
        self, state: State, now: Instant, zd: States, lead: Scalar, costly: tuple[Correction, ...]
    ) -> Linearization:
        """The residual and Newton's matrix, with the `costly` corrections from a nearby state."""
        swept = sweep(self.chain, state)
        parts = [force.linearize(swept, now, lead) for force in self.forces]
        matrix = Matrix.of(*frozen((swept, [slope for part in parts for slope in part.slopes])))
        return Linearization(
            _residual(swept, now, zd, total(part.loading for part in parts)),
            matrix._replace(corrections=matrix.corrections + costly),
            frozen(_least(part.linear_speed for part in parts)),
        )

    def survey(
        self, state: State, now: Instant, lead: Scalar
    ) -> tuple[tuple[Correction, ...], Clearance]:
        """What the `costly_slopes` of the forces add to the matrix, and their `clearance`."""
        swept = self._for_forces(state)
        corrections: tuple[Correction, ...] = ()
        costly = [slope for f in self.forces for slope in f.costly_slopes(swept, now, lead)]
        if costly:
            swept = swept if swept.elements else sweep(self.chain, state)
            parts = [force.linearize(swept, now, lead) for force in self.forces]
            matrix = Matrix.of(swept, [slope for part in parts for slope in part.slopes])
            corrections = matrix.plus(self.chain, costly).corrections[len(matrix.corrections) :]
        return corrections, self._clearance(swept, now)

    def clearance(self, state: State, now: Instant) -> Clearance:
        return self._clearance(self._for_forces(state), now)

    def steady_states(self, q: Coordinates, now: Instant) -> States:
        """Where the first-order states settle while the chain rests at q. `now.z` is not read."""
        parts = (force.steady_states(q, now) for force in self.forces)
        return sum((part for part in parts if part is not None), jnp.zeros_like(now.z))

    def _clearance(self, swept: Sweep, now: Instant) -> Clearance:
        clearances = [force.clearance(swept, now) for force in self.forces]
        return Clearance(*map(_least, zip(Clearance(), *clearances, strict=True)))

    def _for_forces(self, state: State) -> Sweep:
        """A sweep that is only for the forces. Tracing one that none reads would waste time."""
        if any(force.reads_elements for force in self.forces):
            return sweep(self.chain, state)
        return Sweep(self.chain, state, [])


def _residual(swept: Sweep, now: Instant, zd: States, loading: Loading) -> Unknowns:
    inertial = _dynamics.inverse_dynamics(swept, loading.wrenches) if swept.elements else zd[:0]
    return jnp.concatenate([inertial, zd]) - stacked(loading, swept.state, now)


def _least(values: Iterable[ArrayLike]) -> Scalar:
    return jnp.asarray(functools.reduce(jnp.minimum, values), float)
