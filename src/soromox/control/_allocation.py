"""From a generalized force to the inputs that come closest to it."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from soromox.actuation import IdentityActuator
from soromox.control._base import Channels
from soromox.coordinate_transformations.interface import (
    has_constraints,
    solve_spd,
    without_reactions,
)
from soromox.mechanics.interface import Coordinates, Scalar
from soromox.systems import PlanarHSA, SoftRobot

__all__: list[str] = []

_NEWTON_STEPS = 10  # A few bring the angles near, and from there each doubles their digits.


def allocate(
    robot: SoftRobot, q: Coordinates, force: Coordinates, full_rank: bool = True
) -> Channels:
    """The inputs whose force comes closest to this one, with the help of any constraints."""
    if not has_twisted_rods(robot):
        return allocate_linearly(robot, q, force, full_rank)
    # A(q) will not do, since it vanishes for rods that have no stiffness until they are twisted.
    slope = jax.jacfwd(robot.actuation_force, argnums=1)(q, robot.rest_input())
    linear_inputs = functools.partial(_least_squares, slope)
    return motor_angles(robot, q, linear_inputs(force), linear_inputs)


def allocate_linearly(
    robot: SoftRobot, q: Coordinates, force: Coordinates, full_rank: bool = True
) -> Channels:
    """A(q)⁺ force, by linear solves, which are much quicker than a singular value decomposition.

    A square or wide A must have full rank. A tall one may lack it, if `full_rank` is false.
    """
    if [type(actuator) for actuator in robot.actuators] == [IdentityActuator]:
        return force
    A = robot.actuation_matrix(q)
    n, m = A.shape
    if m == n:
        return jnp.linalg.solve(A, force)
    if m > n:
        return A.T @ solve_spd(A @ A.T, force)
    if has_constraints(robot):
        rows = without_reactions(robot, q, jnp.vstack([A.T, force]))
        # The projection solves normal equations, so only half of its digits are sure.
        noise = jnp.finfo(A.dtype).eps * jnp.sum(A * A)
        return _least_squares(rows[:-1].T, rows[-1], noise)
    return solve_spd(A.T @ A, force @ A) if full_rank else _least_squares(A, force)


def left_to_actuators(robot: SoftRobot, q: Coordinates, force: Coordinates) -> Coordinates:
    """The force, less the reactions that arise when the actuators supply what they can of it."""
    if robot.num_actuators >= robot.num_dofs or not has_constraints(robot):
        return force
    supplied = robot.actuation_matrix(q) @ allocate_linearly(robot, q, force)
    return supplied + without_reactions(robot, q, (force - supplied)[None])[0]


def has_twisted_rods(robot: SoftRobot) -> bool:
    """Whether its inputs are the motor angles of an HSA, in which its force is quadratic."""
    return isinstance(robot, PlanarHSA) and robot.structure.consider_underactuation


def motor_angles(
    robot: SoftRobot, q: Coordinates, u: Channels, linear_inputs: Callable[[Coordinates], Channels]
) -> Channels:
    """The angles φ of an HSA with `linear_inputs`(τ_u(φ)) = u, by Newton's method.

    `linear_inputs` takes a force to the angles that would give it under a linear law. The result
    is NaN if no twist of the rods gives the force that is asked for.
    """

    def miss(phi: Channels) -> Channels:
        return linear_inputs(robot.actuation_force(q, phi)) - u

    def newton_step(phi: Channels, _: None) -> tuple[Channels, Channels]:
        step = _least_squares(jax.jacfwd(miss)(phi), miss(phi))
        return phi - step, step

    phi, steps = jax.lax.scan(newton_step, robot.rest_input(), length=_NEWTON_STEPS)
    tolerance = jnp.finfo(u.dtype).eps ** (1 / 3) * (1 + jnp.abs(phi).max())
    return phi * jnp.where(jnp.abs(steps[-1]).max() < tolerance, 1.0, jnp.nan)


def _least_squares(
    A: Float[Array, "n m"], b: Float[Array, " n"], noise: Scalar | None = None
) -> Float[Array, " m"]:
    """A⁺ b at any rank: Gram–Schmidt with pivoting gives A = Q R, and then A⁺ b = R⁺ Qᵀ b.

    Rows of R beyond the rank are zero. Pivoting grades the others, so that Cholesky's factorisation
    of R Rᵀ loses no digits to a small singular value. A column whose square has fallen to `noise`
    is beyond the rank.
    """
    if noise is None:
        noise = (10 * len(A) * jnp.finfo(A.dtype).eps) ** 2 * jnp.sum(A * A)

    def deflate(columns: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
        squares = jnp.sum(columns[:-1] ** 2, axis=1)
        pivot = jnp.argmax(squares)
        is_beyond_rank = squares[pivot] <= noise
        length = jnp.sqrt(squares[pivot] + is_beyond_rank)  # never zero, so gradients stay finite
        unit = jnp.where(is_beyond_rank, 0.0, columns[pivot] / length)
        row = columns @ unit
        return columns - jnp.outer(row, unit), (row, is_beyond_rank)

    _, (rows, is_beyond_rank) = jax.lax.scan(deflate, jnp.vstack([A.T, b]), length=A.shape[1])
    R, projection = rows[:, :-1], rows[:, -1]
    return R.T @ solve_spd(R @ R.T + jnp.diag(is_beyond_rank), projection)
