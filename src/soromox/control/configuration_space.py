"""Controllers that follow a reference for q.

With e = q_d − q, the input is A(q)⁺ τ + A(q)ᵀ PID(e, ė). The classes differ in τ.
"""

import equinox as eqx
import jax.numpy as jnp

from soromox.control import _assumptions, _laws
from soromox.control._allocation import allocate, allocate_linearly
from soromox.control._base import Channels, Output, control_law
from soromox.control._pid import PIDControl
from soromox.control.actuation_matrix_utils import analyze_actuation_matrix
from soromox.coordinate_transformations.interface import ReferenceTrajectory, check_sizes, desired
from soromox.mechanics.interface import Coordinates, Scalar, body_of, inertial_force
from soromox.simulation import SystemState
from soromox.systems import SoftRobot

__all__ = [
    "ComputedTorqueTracker",
    "FeedforwardCompensationTracker",
    "GravityCancellationRegulator",
    "MixedStateFeedbackTracker",
    "PIDController",
    "PotentialCancellationRegulator",
    "PotentialCompensationRegulator",
]

_OVERACTUATED = "drives an overactuated robot, and picks the input of least norm."


class _ConfigurationSpace(_laws.LawController):
    # If A(0) is known to have full rank, then A⁺ takes a cheaper route.
    _has_full_rank: bool = eqx.field(static=True)

    def __init__(
        self, robot: SoftRobot, reference_trajectory: ReferenceTrajectory, pid_control: PIDControl
    ) -> None:
        _assumptions.check_model(self, robot, reference_trajectory)
        _, (n, m), rank = analyze_actuation_matrix(robot)
        self.robot, self.reference_trajectory = robot, reference_trajectory
        self.pid_control, self._has_full_rank = pid_control, rank == min(n, m)
        self._check_actuation(n, m, rank)
        check_sizes(reference_trajectory, n, n, "one per coordinate")

    def _check_actuation(self, n: int, m: int, rank: int | None) -> None:
        if m < n:
            _assumptions.warn(self, _assumptions.underactuated(self.robot))
        elif self._law is not None:
            _assumptions.check_reaches_all(self, self.robot, rank)
            _assumptions.warn(self, _OVERACTUATED if m > n else _assumptions.CONSTANT_ACTUATION)
        elif m == n and rank not in (n, None):
            _assumptions.warn(
                self,
                f"cannot reach every coordinate: the actuation matrix is singular at q = 0, of "
                f"rank {rank} for {n} coordinates.",
            )

    @property
    def _num_errors(self) -> int:
        return self.robot.num_dofs

    @property
    def _reference_for_q(self) -> ReferenceTrajectory:
        return self.reference_trajectory

    def _errors(
        self, t: Scalar, q: Coordinates, qd: Coordinates
    ) -> tuple[Coordinates, Coordinates]:
        return desired(self._reference_for_q, t) - q, desired(
            self._reference_for_q, t, order=1
        ) - qd

    def _desired_rates(
        self, t: Scalar, q: Coordinates, qd: Coordinates
    ) -> tuple[Coordinates, Coordinates]:
        return desired(self._reference_for_q, t, order=1), desired(
            self._reference_for_q, t, order=2
        )

    def _inputs(self, t: Scalar, q: Coordinates, forces: _laws.Forces) -> Channels:
        total = sum((force for force in forces if force is not None), jnp.zeros_like(q))
        return allocate(self.robot, q, total, self._has_full_rank)


class PIDController(_ConfigurationSpace):
    """u = A(q)ᵀ PID(e, ė), without a model of the dynamics."""

    def _feedback(self, q: Coordinates, output: Coordinates) -> Channels:
        return output @ self.robot.actuation_matrix(q)


class PotentialCompensationRegulator(PIDController):
    """τ = G(q_d) + τ_el(q_d), which makes the set-point an equilibrium."""

    _law = _laws.potential_compensation


class PotentialCancellationRegulator(PIDController):
    """τ = G(q) + τ_el(q), which leaves only the stiffness of the feedback."""

    _law = _laws.potential_cancellation


class GravityCancellationRegulator(PIDController):
    """τ = G(q) + τ_el(q_d), which cancels gravity and keeps the body's own stiffness."""

    _law = _laws.gravity_cancellation


class FeedforwardCompensationTracker(PIDController):
    """τ = M q̈_d + C q̇_d + G + τ_el + D q̇_d, all evaluated on the reference."""

    _law = _laws.feedforward_compensation


class MixedStateFeedbackTracker(PIDController):
    """τ = M(q) q̈_d + C(q, q̇) q̇_d + G(q) + τ_el(q_d) + D(q) q̇_d."""

    _law = _laws.mixed_state_feedback

    def __check_init__(self) -> None:
        _assumptions.warn(self, _assumptions.CHRISTOFFEL_FORM)


class ComputedTorqueTracker(_ConfigurationSpace):
    """u = A⁺ (M (q̈_d + PID(e, ė)) + C q̇ + G + τ_el + D q̇), so that ë + PID(e, ė) = 0."""

    @control_law
    def __call__(self, system_state: SystemState) -> Output:
        cls, terms = ComputedTorqueTracker, ("model_based_term", "error_based_feedback_term")
        is_overridden = any(getattr(type(self), term) is not getattr(cls, term) for term in terms)
        if is_overridden:
            return super().__call__(system_state)
        # One pass of the inverse dynamics gives both terms.
        t, q, qd = self._measured(system_state)
        correction, rate = self._pid(system_state)
        return self._inputs(t, q, self._law(t, q, qd, correction)), rate

    def _law(
        self, t: Scalar, q: Coordinates, qd: Coordinates, correction: Coordinates | float = 0.0
    ) -> _laws.Forces:
        qdd = desired(self._reference_for_q, t, order=2) + correction
        return _laws.Forces(measured=_laws.inverse_dynamics(self.robot, q, qd, qdd))

    def _feedback(self, q: Coordinates, output: Coordinates) -> Channels:
        force = inertial_force(body_of(self.robot).chain(), q, qdd=output)
        return allocate_linearly(self.robot, q, force)

    def _check_actuation(self, n: int, m: int, rank: int | None) -> None:
        _assumptions.check_reaches_all(self, self.robot, rank)
        if m > n:
            _assumptions.warn(self, _OVERACTUATED)
