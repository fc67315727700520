"""The forces on a robot at rest, their derivatives, and the scales that they are judged by."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import lineax as lx
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from soromox._checks import check_finite, check_type
from soromox.environment._loads import as_loads
from soromox.mechanics import _dynamics, _springs
from soromox.mechanics._chain import Run
from soromox.mechanics._constraints import ConstraintSet, Mobility
from soromox.mechanics._forces import Instant
from soromox.mechanics._host import body_of
from soromox.mechanics._model import Model
from soromox.mechanics._shapes import State
from soromox.mechanics._spatial import Coordinates, Inertia, Scalar
from soromox.mechanics._sweep import sweep
from soromox.native._fuse import call_when, fuse
from soromox.native._loops import map_over
from soromox.native._trees import choose, frozen
from soromox.systems._methods import checked
from soromox.systems._models import model_of
from soromox.systems._robot import SoftRobot

__all__: list[str] = []

Matrix = Float[Array, "dof dof"]
Channels = Float[Array, " channels"]

_SMALL = 64  # Up to this size, LAPACK spends longer on waking its threads than on solving.


def precision(power: float) -> float:
    """A power of the rounding error, so that one tolerance serves 32 and 64 bits."""
    return float(jnp.finfo(jnp.result_type(float)).eps) ** power


def diagonal(matrix: Matrix) -> Coordinates:
    return matrix[np.diag_indices(len(matrix))]


def as_vector(robot: SoftRobot, name: str, value: Any, like: str | None = None) -> Array:
    """A finite `q`, `qd` or `u`, or an argument `like` one. `None` is zero."""
    size = robot.num_actuators if (like or name) == "u" else robot.num_dofs
    if value is None:
        return np.zeros(size, jnp.result_type(float))  # type: ignore[return-value]
    try:
        vector = checked(robot, like or name, value)
    except (TypeError, ValueError) as error:
        raise type(error)(str(error).replace(f"`{like}`", f"`{name}`")) from None
    check_finite(name, vector)
    return vector


class Memory(NamedTuple):
    """The last equilibrium, from which the robot has moved slowly."""

    q: Coordinates
    z: Float[Array, " auxiliary"]


class Balance(NamedTuple):
    """A robot under a constant input, with its loads as they are at t = 0."""

    robot: Any
    u: Channels
    loads: tuple
    build: Callable[[Any, tuple], Model] = model_of
    memory: Memory | None = None  # without one, all tendons are being pulled in

    @staticmethod
    def of(robot: SoftRobot, u: Any, loads: Any) -> "Balance":
        check_type("robot", robot, SoftRobot)
        if not robot.num_dofs:
            raise ValueError("`robot` must have at least one coordinate to be analysed; got none.")
        return Balance(robot, as_vector(robot, "u", u), as_loads(loads, robot))

    @property
    def model(self) -> Model:
        return self.build(self.robot, self.loads).in_statics()

    @property
    def num_states(self) -> int:
        """Those beyond q and q̇."""
        return self.robot.state_size - 2 * self.robot.num_dofs

    def instant(self, z: Float[Array, " auxiliary"]) -> Instant:
        return Instant(jnp.zeros(()), self.u, z)

    def held(self, q: Coordinates) -> ConstraintSet:
        """Its constraints, of which it must have some."""
        model = self.model
        return ConstraintSet.of(
            model.constraints, sweep(model.chain, State.at_rest(q)), self.instant(q[:0])
        )

    @fuse
    def steady(self, q: Coordinates) -> Float[Array, " auxiliary"]:
        """The states beyond q and q̇, once they have settled."""
        if self.memory is not None:
            return self.model.states_after(self.memory.q, q, self.instant(self.memory.z))
        return self.model.steady_states(q, self.instant(jnp.zeros(self.num_states)))

    @fuse
    def mass(self, q: Coordinates) -> Matrix:
        return self.model.mass_matrix(q)

    def resistance(self, q: Coordinates, qd: Coordinates, z: Array) -> tuple[Coordinates, Array]:
        """τ_el + D q̇ − τ_u − τ_ext, and ż."""
        force, rate = self.model.applied(State(q, qd, jnp.zeros_like(q)), self.instant(z))
        return -force, rate


@fuse
def imbalance(balance: Balance, units: "Scales", q: Coordinates) -> Coordinates:
    """r = G + τ_el − τ_u − τ_ext, less the reactions of constraints. It vanishes at an equilibrium.

    In the coordinates x of `units`, its part along the directions that constraints block is the
    least x that opens their gaps as far as they are. So no stiff spring spoils the scaling.
    """
    model, z = balance.model, balance.steady(q)
    free = dataclasses.replace(model, constraints=())
    r = free.residual(State.at_rest(q), balance.instant(z), jnp.zeros_like(z))[: len(q)]
    if not model.constraints:
        return r
    held = balance.held(q)
    J, A, mobility = _constraint_jacobians(balance, units, q)
    return held.balanced(
        r, held.gaps.value, J, map_over(lambda row: units.basis @ row, A), mobility
    )


@fuse
def _constraint_jacobians(
    balance: Balance, units: "Scales", q: Coordinates
) -> tuple[Array, Array, Mobility]:
    """The constraints' Jacobian by q; that by x, A; and A Aᵀ. They have no derivatives."""
    balance, units, q = frozen((balance, units, q))
    J = balance.held(q).jacobian()
    A = map_over(lambda row: row @ units.basis, J)
    usual = diagonal(units.motion).max() * body_of(balance.robot).size ** 2
    return J, A, Mobility.of(map_over(lambda row: A @ row, A), usual, precision(11 / 16))


class Tangent(NamedTuple):
    """The imbalance near one configuration, in the coordinates x of `Scales`."""

    force: Coordinates
    stiffness: Matrix  # ∂r/∂x, which is not symmetric under follower loads or friction
    longest_step: Scalar  # the longest step that the loads allow, in lengths of the robot
    # Projects on the directions that constraints block. On those, `stiffness` is the identity.
    blocked: Matrix | None
    coupling: Matrix | None  # what opening the gaps does to the forces in the other directions

    def with_imbalance(self, units: "Scales", r: Coordinates) -> "Tangent":
        """The force allows for the step that shuts the gaps, so that `stiffness` need not."""
        force = r @ units.basis
        if self.blocked is not None and self.coupling is not None:
            force -= force @ self.coupling / jnp.maximum(1.0, 2 * units.size(self.blocked @ force))
        return self._replace(force=force)


def tangent(balance: Balance, units: "Scales", q: Coordinates, needed: Any = True) -> Tangent:
    """One kernel for every analysis. Members of a batch that are not `needed` cost nothing."""
    return _tangent(balance, units, q, jnp.asarray(needed, bool))


@fuse
def updated_tangent(
    balance: Balance, units: "Scales", q: Coordinates, near: Tangent, keeps: Array, needed: Array
) -> Tangent:
    """The tangent at q. If it `keeps` the matrices of a very `near` one, that is far quicker."""
    kept = lambda q: near.with_imbalance(units, imbalance(balance, units, q))
    return choose(keeps, call_when(keeps, kept, q), tangent(balance, units, q, needed & ~keeps))


@fuse
def _tangent(balance: Balance, units: "Scales", q: Coordinates, needed: Array) -> Tangent:
    def evaluate(q: Coordinates) -> Tangent:
        def column(direction: Coordinates) -> Coordinates:
            return jax.jvp(lambda q: imbalance(balance, units, q), (q,), (direction,))[1] @ B

        B, longest_step = units.basis, _longest_step(*frozen((balance, q)))
        r, columns = imbalance(balance, units, q), map_over(column, B.T)
        blocked = coupling = None
        if balance.model.constraints:
            blocked = _blocked_projector(balance, units, q)
            coupling = map_over(lambda row: row @ columns - row, blocked)
            columns -= coupling
        return Tangent(r, columns.T, longest_step, blocked, coupling).with_imbalance(units, r)

    return call_when(needed, evaluate, q)


def _blocked_projector(balance: Balance, units: "Scales", q: Coordinates) -> Matrix:
    """Aᵀ (A Aᵀ)⁻¹ A, with the derivatives that modes and compliance need."""
    mobility = _constraint_jacobians(balance, units, q)[2]
    A = map_over(lambda row: row @ units.basis, balance.held(q).jacobian())

    def column(of_A: Array) -> Coordinates:
        once = mobility.solve_once(of_A)
        return (once + mobility.solve_once(of_A - A @ (once @ A))) @ A

    return map_over(column, A.T)


def _longest_step(balance: Balance, q: Coordinates) -> Scalar:
    now = balance.instant(jnp.zeros(balance.num_states))
    distance = balance.model.clearance(State.at_rest(q), now)
    return jnp.asarray(distance) / body_of(balance.robot).size


class Scales(NamedTuple):
    """Coordinates x, with q = B x, in which the body's own stiffness is the identity."""

    basis: Matrix  # B, upper triangular
    motion: Matrix  # xᵀ motion x is the mean square of rotation and of displacement / length

    def size(self, x: Coordinates) -> Scalar:
        """How far x moves the body: about 1 for a turn by a radian."""
        return jnp.sqrt(jnp.abs(x @ self.motion @ x))

    def reduced(self, matrix: Matrix) -> Matrix:
        return self.basis.T @ matrix @ self.basis

    def solve(self, stiffness: Matrix, force: Coordinates) -> Coordinates:
        """The q under a force, from the stiffness in x. It stays finite in a neutral direction."""
        matrix = stiffness + precision(0.85) * np.eye(len(force))
        if len(force) <= _SMALL:
            return self.basis @ (_inverse(matrix) @ (self.basis.T @ force))
        return self.basis @ solve(matrix, self.basis.T @ force)

    def confined(self, mass: Matrix, blocked: Matrix | None) -> tuple[Matrix, Matrix]:
        """The part of B that constraints allow, and the mass matrix in x.

        The blocked directions keep a mass so small that their modes lie far above all true ones.
        """
        if blocked is None:
            return self.basis, self.reduced(mass)
        allowed = self.basis - self.basis @ blocked
        least = 1 / jnp.trace(jnp.linalg.inv(self.reduced(frozen(mass))))
        return allowed, allowed.T @ mass @ allowed + precision(3 / 8) * least * blocked


@fuse
def _inverse(matrix: Matrix) -> Matrix:
    return map_over(lambda unit: jnp.linalg.solve(matrix, unit), jnp.eye(len(matrix))).T


def solve(matrix: Matrix, vector: Coordinates) -> Coordinates:
    return lx.linear_solve(lx.MatrixLinearOperator(matrix), vector, lx.LU(), throw=False).value


def scales(robot: SoftRobot) -> Scales:
    """They change no result, so they carry no derivative."""
    return _scales(frozen(robot))


@fuse
def _scales(robot: SoftRobot) -> Scales:
    chain, L, eye = model_of(robot).chain, body_of(robot).size, np.eye(robot.num_dofs)
    inertias = [run.inertia for run in chain.runs if run.inertia is not None]
    count = sum(inertia.mass.size for inertia in inertias)

    def even(run: Run) -> Run:
        """With like balls for masses, so that the mass matrix measures geometry alone."""
        if run.inertia is None:
            return run
        ball = jnp.concatenate([jnp.ones(3), jnp.ones(3) / L**2]) / count
        balls = Inertia.of_sections(jnp.broadcast_to(ball, (*run.inertia.mass.shape, 6)))
        return dataclasses.replace(run, inertia=balls, armature=None)

    bare = dataclasses.replace(chain, runs=tuple(map(even, chain.runs)), masses=None)
    rest = State.at_rest(jnp.zeros(robot.num_dofs))
    motion = _dynamics.mass_matrix(sweep(bare, rest))

    # Where the body has no stiffness of its own, a share of its weight stands in.
    weight = sum(inertia.mass.sum() for inertia in inertias) * (1 + jnp.abs(chain.gravity).sum())
    K, stand_in = _springs.stiffness_matrix(chain), 0.1 * weight * L * diagonal(motion)
    own = diagonal(K)
    root = jnp.linalg.cholesky(K + jnp.where(own > 0, 0.0, stand_in) * eye)
    definite = jnp.all(diagonal(root) ** 2 > 10 * precision(1) * own)
    root = jnp.where(definite, root, jnp.sqrt(jnp.abs(own) + stand_in) * eye)
    basis = solve_triangular(root, eye, lower=True).T
    return Scales(basis, basis.T @ motion @ basis)
