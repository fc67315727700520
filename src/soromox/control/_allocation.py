"""From a generalized force to the inputs that come closest to it."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from soromox.actuation import IdentityActuator
from soromox.control._base import Channels
from soromox.coordinate_transformations._common import solve_spd
from soromox.mechanics._spatial import Coordinates
from soromox.systems import SoftRobot

__all__: list[str] = []


def allocate(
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
    return solve_spd(A.T @ A, force @ A) if full_rank else _least_squares(A, force)


def _least_squares(A: Float[Array, "n m"], b: Float[Array, " n"]) -> Float[Array, " m"]:
    """A⁺ b at any rank: Gram–Schmidt with pivoting gives A = Q R, and then A⁺ b = R⁺ Qᵀ b.

    Rows of R beyond the rank are zero. Pivoting grades the others, so that Cholesky's factorisation
    of R Rᵀ loses no digits to a small singular value.
    """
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
