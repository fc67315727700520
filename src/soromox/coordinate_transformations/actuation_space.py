"""The dynamics in the coordinates along which the actuators do work."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, ArrayLike, Float

from soromox._base.checks import as_float, as_shaped, check_finite, check_type, is_traced
from soromox.coordinate_transformations._common import (
    actuation_at_rest,
    check_has_no_sliding_rods,
    check_lossless,
    rank_of,
)
from soromox.coordinate_transformations._reference import ReferenceTrajectory, as_time
from soromox.coordinate_transformations._transformed import (
    Inverse,
    Jacobian,
    Matrix,
    TransformedDynamics,
    Vector,
    numerical,
)
from soromox.mechanics.interface import Coordinates
from soromox.systems import SoftRobot

__all__ = ["ActuationSpaceDynamics"]


class ActuationSpaceDynamics(TransformedDynamics):
    """The dynamics in y = [actuator coordinates; H q], in which input i drives only yᵢ.

    The Jacobian is J = [Aᵀ; H]. By default the rows of H are an orthonormal basis of what A(0)
    cannot reach. Every method takes q and q̇, never y.
    """

    H_unactuated: Float[Array, "unactuated dof"]

    def __init__(self, robot: SoftRobot, H_unactuated: ArrayLike | None = None) -> None:
        check_type("robot", robot, SoftRobot)
        check_has_no_sliding_rods(self, robot)
        check_lossless(self, robot)
        n, m = robot.num_dofs, robot.num_actuators
        if m > n:
            raise ValueError(
                f"`robot` is overactuated, with {m} inputs for {n} coordinates, so its actuator "
                "coordinates are not independent. Work in configuration space."
            )
        A: Any = actuation_at_rest(robot)
        if (rank := rank_of(A)) not in (m, None):
            raise ValueError(
                f"`robot` needs independent actuators, but its actuation matrix at q = 0 has rank "
                f"{rank} for {m} inputs. Remove the redundant ones, or work in configuration space."
            )
        if H_unactuated is None:
            qr: Any = jnp.linalg.qr if is_traced(A) else np.linalg.qr
            H = as_float("H_unactuated", qr(A, mode="complete")[0][:, m:].T)
        else:
            H = as_shaped(
                "H_unactuated", H_unactuated, (n - m, n), "a row per unactuated direction"
            )
            _check_completes(A, H)
        self.robot, self.H_unactuated = robot, H

    @property
    def n_actuated(self) -> int:
        return self.robot.num_actuators

    @property
    def n_unactuated(self) -> int:
        return self.robot.num_dofs - self.n_actuated

    @numerical
    def actuated_coordinates(self, q: Coordinates) -> Float[Array, " channels"]:
        """The actuators' own coordinates."""
        return self.robot.actuator_coordinates(q)

    @numerical
    def unactuated_coordinates(self, q: Coordinates) -> Float[Array, " unactuated"]:
        """H q."""
        return self.H_unactuated @ q

    @numerical
    def actuated_unactuated_coordinates(self, q: Coordinates) -> Vector:
        """y."""
        return jnp.concatenate([self.actuated_coordinates(q), self.unactuated_coordinates(q)])

    @numerical
    def jacobian_actuated(self, q: Coordinates) -> Float[Array, "channels dof"]:
        """Aᵀ."""
        return self.robot.actuation_matrix(q).T

    @numerical
    def jacobian_unactuated(self, q: Coordinates) -> Float[Array, "unactuated dof"]:
        """H."""
        return self.H_unactuated

    @numerical
    def jacobian(self, q: Coordinates) -> Jacobian:
        """J = ∂y/∂q."""
        return jnp.concatenate([self.jacobian_actuated(q), self.H_unactuated])

    @numerical
    def jacobian_inverse(self, q: Coordinates) -> Inverse:
        """J⁻¹, which is also the dynamically consistent pseudo-inverse."""
        return jnp.linalg.inv(self.jacobian(q))

    dynamically_consistent_pseudoinverse = jacobian_inverse

    @numerical
    def inertia_matrix(self, q: Coordinates) -> Matrix:
        """J⁻ᵀ M J⁻¹."""
        inverse = self.jacobian_inverse(q)
        return inverse.T @ self.robot.inertia_matrix(q) @ inverse

    @numerical
    def actuation_matrix(self, q: Coordinates) -> Float[Array, "x channels"]:
        """J⁻ᵀ A = [I; 0]."""
        return jnp.eye(len(q), self.n_actuated)

    def convert_reference_trajectory(
        self, reference_trajectory: ReferenceTrajectory
    ) -> ReferenceTrajectory:
        """The reference for y, on the same `ts`, from one for q."""
        check_type("reference_trajectory", reference_trajectory, ReferenceTrajectory)
        n = self.robot.num_dofs
        reference_trajectory._check_sizes(n, n, "one per coordinate")
        functions = (
            Partial(f, self, reference_trajectory) for f in (_desired_y, _desired_yd, _desired_ydd)
        )
        return reference_trajectory._with_functions(*functions)

    def _transformed(self, q: Coordinates, force: Float[Array, "dof ..."]) -> Float[Array, "x ..."]:
        return jnp.linalg.solve(self.jacobian(q).T, force)


def _desired_y(
    space: ActuationSpaceDynamics, reference: ReferenceTrajectory, t: ArrayLike
) -> Vector:
    return space.actuated_unactuated_coordinates(reference._at(0, as_time(t)))


def _desired_yd(
    space: ActuationSpaceDynamics, reference: ReferenceTrajectory, t: ArrayLike
) -> Vector:
    q, qd = (reference._at(order, as_time(t)) for order in range(2))
    return space.jacobian(q) @ qd


def _desired_ydd(
    space: ActuationSpaceDynamics, reference: ReferenceTrajectory, t: ArrayLike
) -> Vector:
    q, qd, qdd = (reference._at(order, as_time(t)) for order in range(3))
    return space.jacobian(q) @ qdd + space._jacobian_rate(q, qd) @ qd


def _check_completes(A: Array, H: Array) -> None:
    check_finite("H_unactuated", H)
    if is_traced(A, H):
        return
    J = np.concatenate([np.asarray(A).T, H])
    norms = np.linalg.norm(J, axis=1, keepdims=True)  # the rows need not have like units
    if (rank := rank_of(J / np.where(norms > 0, norms, 1))) != len(J):
        raise ValueError(
            f"`H_unactuated` makes the Jacobian [Aᵀ; H] singular at q = 0: its rank is {rank} of "
            f"{len(J)}. Choose rows independent of one another and of A's columns, or omit it."
        )
