"""Small motions about a configuration: their equations, and whether they grow."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox.internal as eqxi
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from soromox._base.numerics import diagonal, precision
from soromox.mechanics.interface import Coordinates
from soromox.native import fuse
from soromox.native.interface import filtered_jit
from soromox.systems import SoftRobot
from soromox.systems.statics.interface import (
    Balance,
    Matrix,
    Scales,
    Tangent,
    as_vector,
    scales,
    tangent,
)

__all__ = ["linearize"]


def linearize(
    robot: SoftRobot,
    q: ArrayLike,
    qd: ArrayLike | None = None,
    u: ArrayLike | None = None,
    *,
    loads: Any = (),
) -> tuple[Float[Array, "state state"], Float[Array, "state channels"]]:
    """(A, B) of δẏ = A δy + B δu. States beyond q and q̇ are taken at their steady values."""
    balance = Balance.of(robot, u, loads)
    return _linearize(balance, as_vector(robot, "q", q), as_vector(robot, "qd", qd))


@fuse
def _linearize(balance: Balance, q: Coordinates, qd: Coordinates) -> tuple[Array, Array]:
    y = jnp.concatenate([q, qd, balance.steady(q)])
    rates = lambda y, u: balance.model.vector_field(jnp.zeros(()), y, u)
    return jax.jacfwd(rates, (0, 1))(y, balance.u)


class Dissipation(NamedTuple):
    """What moves the forces apart from q, at rest. z are the states beyond q and q̇."""

    damping: Matrix  # ∂r/∂q̇
    coupling: Float[Array, "dof z"]  # ∂r/∂z
    steady: Float[Array, "z dof"]  # ∂z/∂q, once settled
    rates: tuple[Array, Array, Array]  # ∂ż/∂q, ∂ż/∂q̇, ∂ż/∂z


@fuse
def dissipation(balance: Balance, q: Coordinates) -> Dissipation:
    at = q, jnp.zeros_like(q), balance.steady(q)
    by = lambda i: jax.jacfwd(lambda *x: fuse(Balance.resistance)(balance, *x), i)(*at)
    (_, by_q), (damping, by_qd), (coupling, by_z) = map(by, range(3))
    return Dissipation(damping, coupling, jax.jacfwd(balance.steady)(q), (by_q, by_qd, by_z))


@filtered_jit
def is_stable(
    balance: Balance, q: Coordinates, converged: Bool[Array, ""], is_known_to_be: Bool[Array, ""]
) -> Bool[Array, ""]:
    """Whether q is an equilibrium about which no small motion grows."""

    def unless(is_decided: Array, verdict: Array, decide: Callable[[], Array]) -> Array:
        """A batch skips the work too, unless one of its members needs it."""
        otherwise = jax.lax.cond(eqxi.unvmap_all(is_decided), lambda: verdict, decide)
        return jnp.where(is_decided, verdict, otherwise)

    def by_whole_matrices() -> Array:
        units = scales(balance.robot)
        local = tangent(balance, units, q)
        if balance.model.is_conservative:
            return _is_minimum(local.stiffness)
        parts = dissipation(balance, q)
        decided, stable = _by_energy(units, local.stiffness, parts.damping)
        decided = is_settled | (decided & (balance.num_states == 0))
        return unless(decided, stable, lambda: _by_spectrum(units, balance.mass(q), local, parts))

    is_settled = ~converged | is_known_to_be
    return converged & unless(is_settled, is_known_to_be, by_whole_matrices)


def is_symmetric(matrix: Matrix) -> Bool[Array, ""]:
    return jnp.sum((matrix - matrix.T) ** 2) <= precision(3 / 2) * jnp.sum(matrix**2)


@fuse
def _by_energy(units: Scales, stiffness: Matrix, damping: Matrix) -> tuple[Array, Array]:
    """Whether energy decides, as under conservative forces and true damping; and its verdict."""
    J, D, eye = stiffness, units.reduced(damping), np.eye(len(damping))
    passive = (jnp.sum(D**2) == 0) | _is_definite(D + precision(3 / 4) * diagonal(D).sum() * eye)
    return is_symmetric(J) & is_symmetric(D) & passive, _is_minimum(J)


@fuse
def _is_minimum(stiffness: Matrix) -> Bool[Array, ""]:
    """Whether the energy falls in no direction. It may stay level, as round a buckled rod."""
    return _is_definite(stiffness + precision(1 / 2) * np.eye(len(stiffness)))


def _is_definite(matrix: Matrix) -> Bool[Array, ""]:
    return jnp.all(diagonal(jnp.linalg.cholesky(matrix)) > 0)


def _by_spectrum(units: Scales, mass: Matrix, local: Tangent, parts: Dissipation) -> Array:
    """The Cayley transform of E ẏ = F y takes its decaying eigenvalues into the unit disc.

    Unlike E⁻¹F, it keeps the slow modes accurate beside shear waves that are 10⁶ times as fast.
    """
    (B, M), (by_q, by_qd, by_z) = units.confined(mass, local.blocked), parts.rates
    S, eye = jnp.linalg.cholesky(M).T, jnp.eye(len(M))  # y = [x, S ẋ, z]
    J = local.stiffness - B.T @ parts.coupling @ parts.steady @ B + precision(1 / 2) * eye
    none, wide = jnp.zeros_like(S), jnp.zeros(by_q.shape)
    E = jnp.block(
        [
            [S, none, wide.T],
            [B.T @ parts.damping @ B, S.T, wide.T],
            [-by_qd @ B, wide, jnp.eye(len(by_z))],
        ]
    )
    F = jnp.block([[none, eye, wide.T], [-J, none, -B.T @ parts.coupling], [by_q @ B, wide, by_z]])
    E = E / jnp.linalg.norm(S)  # time in periods of about the slowest mode
    cayley = jnp.linalg.solve(F - E, F + E)
    largest = jnp.abs(jnp.linalg.eigvals(jnp.nan_to_num(cayley))).max()
    return jnp.isfinite(cayley).all() & (largest <= 1 + precision(1 / 2))
