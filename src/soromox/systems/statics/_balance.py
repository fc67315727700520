"""The forces on a robot at rest, their derivatives, and the scales that they are judged by."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from soromox._base.checks import check_finite, check_type
from soromox._base.numerics import diagonal, precision, solve
from soromox.environment.loads.interface import as_loads
from soromox.mechanics.interface import (
    ConstraintSet,
    Coordinates,
    Instant,
    Limbs,
    Mobility,
    Model,
    Scalar,
    State,
    body_of,
    sweep,
)
from soromox.native import fuse
from soromox.native.interface import frozen, map_over
from soromox.systems.base._methods import checked
from soromox.systems.base._models import model_of
from soromox.systems.base._robot import SoftRobot
from soromox.systems.statics._units import Units

__all__: list[str] = []

Matrix = Float[Array, "dof dof"]
Channels = Float[Array, " channels"]

_SMALL = 64  # Up to this size, LAPACK spends longer on waking its threads than on solving.
_NUDGE = 1e-4  # by `Units.size`, for each coordinate. The search takes far less for rounding.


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
    """A robot under a constant input, with its loads as they are at one time."""

    robot: Any
    u: Channels
    loads: tuple
    build: Callable[[Any, tuple], Model] = model_of
    memory: Memory | None = None  # without one, all tendons are being pulled in
    t: Scalar | None = None  # that time; zero by default

    @staticmethod
    def of(robot: SoftRobot, u: Any, loads: Any) -> "Balance":
        check_type("robot", robot, SoftRobot)
        if not robot.num_dofs:
            raise ValueError("`robot` must have at least one coordinate to be analysed; got none.")
        return Balance(robot._for_statics(), as_vector(robot, "u", u), as_loads(loads, robot))

    @property
    def model(self) -> Model:
        return self.build(self.robot, self.loads).in_statics()

    @property
    def only_twists(self) -> bool:
        """Whether the robot is made of sliding rods on which nothing acts but their servos."""
        return self.robot._is_unloaded_bundle and not self.loads and self.build is model_of

    @property
    def num_states(self) -> int:
        """Those beyond q and q̇."""
        return self.robot.state_size - 2 * self.robot.num_dofs

    def instant(self, z: Float[Array, " auxiliary"]) -> Instant:
        return Instant(jnp.zeros(()) if self.t is None else self.t, self.u, z)

    def held(self, q: Coordinates) -> ConstraintSet:
        """Its constraints, of which it must have some."""
        model = self.model
        return ConstraintSet.of(
            model.constraints, sweep(model.chain, State.at_rest(q)), self.instant(q[:0])
        )

    @fuse
    def steady(self, q: Coordinates) -> Float[Array, " auxiliary"]:
        """The states beyond q and q̇, once they have settled."""
        return steady_states(self, self.model, q)

    @fuse
    def mass(self, q: Coordinates) -> Matrix:
        return self.model.mass_matrix(q)

    def resistance(self, q: Coordinates, qd: Coordinates, z: Array) -> tuple[Coordinates, Array]:
        """τ_el + D q̇ − τ_u − τ_ext, and ż."""
        force, rate = self.model.applied(State(q, qd, jnp.zeros_like(q)), self.instant(z))
        return -force, rate


def steady_states(balance: Balance, model: Model, q: Coordinates) -> Float[Array, " auxiliary"]:
    """`balance.steady`, where its model has been built already."""
    if balance.memory is not None:
        return model.states_after(balance.memory.q, q, balance.instant(balance.memory.z))
    return model.steady_states(q, balance.instant(jnp.zeros(balance.num_states)))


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
    """The derivative of the imbalance as a whole matrix, in the coordinates x of `Scales`."""

    stiffness: Matrix  # ∂r/∂x, which is not symmetric under follower loads or friction
    # Projects on the directions that constraints block. On those, `stiffness` is the identity.
    blocked: Matrix | None


@fuse
def tangent(balance: Balance, units: "Scales", q: Coordinates) -> Tangent:
    def column(direction: Coordinates) -> Coordinates:
        return jax.jvp(lambda q: imbalance(balance, units, q), (q,), (direction,))[1] @ units.basis

    columns = map_over(column, units.basis.T)
    if not balance.model.constraints:
        return Tangent(columns.T, None)
    blocked = _blocked_projector(balance, units, q)
    return Tangent((columns - map_over(lambda row: row @ columns - row, blocked)).T, blocked)


def _blocked_projector(balance: Balance, units: "Scales", q: Coordinates) -> Matrix:
    """Aᵀ (A Aᵀ)⁻¹ A, with the derivatives that modes and compliance need."""
    mobility = _constraint_jacobians(balance, units, q)[2]
    A = map_over(lambda row: row @ units.basis, balance.held(q).jacobian())

    def column(of_A: Array) -> Coordinates:
        once = mobility.solve_once(of_A)
        return (once + mobility.solve_once(of_A - A @ (once @ A))) @ A

    return map_over(column, A.T)


class Scales(NamedTuple):
    """The `Units` of a robot as whole matrices."""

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


def scales(robot: SoftRobot) -> Scales:
    """They change no result, so they carry no derivative."""
    return _scales(frozen(robot))


@fuse
def _scales(robot: SoftRobot) -> Scales:
    units = _whole_units(robot)
    return Scales(units.basis[0], units.motion[0])


@fuse
def nudged(robot: SoftRobot, q: Coordinates) -> Coordinates:
    """q, moved a little off any symmetry."""
    units = _whole_units(robot)
    return q + _NUDGE * units.change(units.askew())


def _whole_units(robot: SoftRobot) -> Units:
    return Units.of(model_of(robot).chain, body_of(robot).size, Limbs.whole(robot.num_dofs))
