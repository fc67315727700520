"""The equation of motion in coordinates x, with ẋ = J q̇ (Khatib 1987).

With Λ = (J M⁻¹ Jᵀ)⁻¹ and J̄ = M⁻¹ Jᵀ Λ it reads Λ ẍ + μ q̇ + J̄ᵀ(G + τ_el + D q̇) = J̄ᵀ τ. For a
square J, J̄ is its inverse. A space may count the reactions of constraints in M⁻¹ and in J̇.
"""

import abc
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jaxtyping import Array, Float

from soromox.coordinate_transformations._common import HashableModule
from soromox.mechanics.interface import Coordinates, body_of, inertial_force
from soromox.native import fuse
from soromox.systems import SoftRobot
from soromox.systems.interface import checked

__all__: list[str] = []

Method = TypeVar("Method", bound=Callable)
Jacobian = Float[Array, "x dof"]
Inverse = Float[Array, "dof x"]
Matrix = Float[Array, "x x"]
Vector = Float[Array, " x"]


def numerical(method: Method) -> Method:
    """Run a method of `q`, or of `q` and `qd`, as a kernel, with those converted and checked."""
    compiled = fuse(method)

    @functools.wraps(method)
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        convert = functools.partial(checked, self.robot)
        positional = (*map(convert, ("q", "qd"), args), *args[2:])
        return compiled(self, *positional, **{key: convert(key, x) for key, x in kwargs.items()})

    return call  # type: ignore[return-value]


class TransformedDynamics(HashableModule):
    """Every term that follows from J, J̄ and Λ, which a space supplies."""

    robot: SoftRobot

    @abc.abstractmethod
    def jacobian(self, q: Coordinates) -> Jacobian:
        """J."""

    @abc.abstractmethod
    def dynamically_consistent_pseudoinverse(self, q: Coordinates) -> Inverse:
        """J̄."""

    @abc.abstractmethod
    def inertia_matrix(self, q: Coordinates) -> Matrix:
        """Λ."""

    @numerical
    def damping_matrix(self, q: Coordinates) -> Matrix:
        """J̄ᵀ D J̄."""
        J_bar = self.dynamically_consistent_pseudoinverse(q)
        return J_bar.T @ self.robot.damping_matrix(q) @ J_bar

    @numerical
    def coriolis_matrix(self, q: Coordinates, qd: Coordinates) -> Matrix:
        """μ J̄, with μ = J̄ᵀ C − Λ J̇."""
        return self._mu(q, qd) @ self.dynamically_consistent_pseudoinverse(q)

    @numerical
    def coriolis_force(self, q: Coordinates, qd: Coordinates) -> Vector:
        """μ q̇."""
        bias = self.inertia_matrix(q) @ (self._drift(q, qd) @ qd)
        return self._transformed(q, inertial_force(body_of(self.robot).chain(), q, qd)) - bias

    @numerical
    def gravitational_force(self, q: Coordinates) -> Vector:
        """J̄ᵀ G."""
        return self._transformed(q, self.robot.gravitational_force(q))

    @numerical
    def elastic_force(self, q: Coordinates) -> Vector:
        """J̄ᵀ τ_el."""
        return self._transformed(q, self.robot.elastic_force(q))

    @numerical
    def potential_force(self, q: Coordinates) -> Vector:
        """J̄ᵀ (G + τ_el)."""
        return self._transformed(q, self.robot.potential_force(q))

    @numerical
    def damping_force(self, q: Coordinates, qd: Coordinates) -> Vector:
        """J̄ᵀ D q̇."""
        return self._transformed(q, self.robot.damping_matrix(q) @ qd)

    @numerical
    def dynamics_terms(self, q: Coordinates, qd: Coordinates) -> tuple[Matrix, Vector, Vector]:
        """(Λ, μ q̇, J̄ᵀ G)."""
        return self.inertia_matrix(q), self.coriolis_force(q, qd), self.gravitational_force(q)

    def _transformed(self, q: Coordinates, force: Float[Array, "dof ..."]) -> Float[Array, "x ..."]:
        """J̄ᵀ force."""
        return self.dynamically_consistent_pseudoinverse(q).T @ force

    def _jacobian_rate(self, q: Coordinates, qd: Coordinates) -> Jacobian:
        return jax.jvp(self.jacobian, (q,), (qd,))[1]

    def _drift(self, q: Coordinates, qd: Coordinates) -> Jacobian:
        """The matrix that takes q̇ to the ẍ that remains if the net generalized force is zero."""
        return self._jacobian_rate(q, qd)

    def _mu(self, q: Coordinates, qd: Coordinates) -> Jacobian:
        """μ = J̄ᵀ C − Λ J̇."""
        bias = self.inertia_matrix(q) @ self._drift(q, qd)
        return self._transformed(q, self.robot.coriolis_matrix(q, qd)) - bias
