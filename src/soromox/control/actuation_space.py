"""Controllers that follow a reference for the actuators' coordinates.

The laws are those of configuration space, applied to `ActuationSpaceDynamics`. The input is the
first m entries of τ + PID(y_d − y, ẏ_d − ẏ), so each input feeds back its own coordinate.
A subscript y marks a term in these coordinates, and η is their Coriolis matrix.
"""

import functools
from typing import ClassVar

import jax.numpy as jnp

from soromox._base.checks import as_switch, check_type
from soromox.control import _assumptions, _laws
from soromox.control._allocation import has_twisted_rods, left_to_actuators, motor_angles
from soromox.control._base import BaseController, Channels
from soromox.control._pid import PIDControl
from soromox.coordinate_transformations import ActuationSpaceDynamics
from soromox.coordinate_transformations.interface import (
    ReferenceTrajectory,
    check_sizes,
    desired,
    jacobian_rate,
    transformed_force,
)
from soromox.mechanics.interface import Coordinates, Scalar

__all__ = [
    "ActuationSpaceBaseController",
    "FeedforwardCompensationTracker",
    "GravityCancellationRegulator",
    "MixedStateFeedbackTracker",
    "PIDController",
    "PotentialCancellationRegulator",
    "PotentialCompensationRegulator",
]


class ActuationSpaceBaseController(BaseController):
    """A controller whose `reference_trajectory` gives y_d.

    `reference_trajectory_config_space` is the reference for q from which that came, or None.
    """

    actuation_space_dynamics: ActuationSpaceDynamics
    reference_trajectory_config_space: ReferenceTrajectory | None


class PIDController(ActuationSpaceBaseController, _laws.LawController):
    """u = PID of the actuated coordinates, without a model of the dynamics.

    With `reference_in_configuration_space` false, the reference already gives y_d.
    """

    _needs_desired_configuration: ClassVar[bool] = False
    _is_tracker: ClassVar[bool] = False

    def __init__(
        self,
        actuation_space_dynamics: ActuationSpaceDynamics,
        reference_trajectory: ReferenceTrajectory,
        pid_control: PIDControl,
        reference_in_configuration_space: bool = True,
    ) -> None:
        space, reference = actuation_space_dynamics, reference_trajectory
        check_type("actuation_space_dynamics", space, ActuationSpaceDynamics)
        _assumptions.check_model(self, space.robot, reference)
        self.robot, self.actuation_space_dynamics = space.robot, space
        self.pid_control = pid_control
        if as_switch("reference_in_configuration_space", reference_in_configuration_space):
            self.reference_trajectory = space.convert_reference_trajectory(reference)
            self.reference_trajectory_config_space = reference
        elif self._needs_desired_configuration:
            raise ValueError(
                f"{type(self).__name__} evaluates the model at the desired configuration, so it "
                "needs a reference for q, with `reference_in_configuration_space=True`; got False."
            )
        else:
            n = space.robot.num_dofs
            check_sizes(reference, n, n, "the actuated coordinates and then the unactuated ones")
            self.reference_trajectory, self.reference_trajectory_config_space = reference, None
        if self._is_tracker and space.n_unactuated:
            _assumptions.warn(self, _assumptions.underactuated(space.robot))

    @property
    def _num_errors(self) -> int:
        return self.robot.num_actuators

    @property
    def _reference_for_q(self) -> ReferenceTrajectory:
        assert self.reference_trajectory_config_space is not None
        return self.reference_trajectory_config_space

    def _errors(self, t: Scalar, q: Coordinates, qd: Coordinates) -> tuple[Channels, Channels]:
        space = self.actuation_space_dynamics
        y_d, yd_d = (desired(self.reference_trajectory, t, k)[: space.n_actuated] for k in range(2))
        return y_d - space.actuated_coordinates(q), yd_d - space.jacobian_actuated(q) @ qd

    def _desired_rates(
        self, t: Scalar, q: Coordinates, qd: Coordinates
    ) -> tuple[Coordinates, Coordinates]:
        """The v and a for which ẏ_d = J v and ÿ_d = J a + J̇ v."""
        space, reference = self.actuation_space_dynamics, self.reference_trajectory
        J, Jd = space.jacobian(q), jacobian_rate(space, q, qd)
        v = jnp.linalg.solve(J, desired(reference, t, order=1))
        return v, jnp.linalg.solve(J, desired(reference, t, order=2) - Jd @ v)

    def _inputs(self, t: Scalar, q: Coordinates, forces: _laws.Forces) -> Channels:
        u = jnp.zeros(self.robot.num_actuators)
        if forces.measured is not None:
            u += self._linear_inputs(q, forces.measured)
        if forces.desired is not None:
            q_desired = desired(self._reference_for_q, t)
            u += self._linear_inputs(q_desired, forces.desired)
            q = q_desired if forces.measured is None else q
        if not has_twisted_rods(self.robot):
            return u
        return motor_angles(self.robot, q, u, functools.partial(self._linear_inputs, q))

    def _linear_inputs(self, q: Coordinates, force: Coordinates) -> Channels:
        """The actuated entries of the transformed force."""
        space = self.actuation_space_dynamics
        force = left_to_actuators(space.robot, q, force)
        return transformed_force(space, q, force)[: space.n_actuated]


class PotentialCompensationRegulator(PIDController):
    """τ = G_y(q_d) + τ_el,y(q_d), which holds a set-point that the actuators can hold."""

    _law = _laws.potential_compensation
    _needs_desired_configuration = True


class PotentialCancellationRegulator(PIDController):
    """τ = G_y(q) + τ_el,y(q), which brings the actuated coordinates to any set-point."""

    _law = _laws.potential_cancellation


class GravityCancellationRegulator(PIDController):
    """τ = G_y(q) + τ_el,y(q_d), which cancels gravity and keeps the body's own stiffness."""

    _law = _laws.gravity_cancellation
    _needs_desired_configuration = True


class FeedforwardCompensationTracker(PIDController):
    """τ = M_y ÿ_d + η ẏ_d + G_y + τ_el,y + D_y ẏ_d, all evaluated on the reference."""

    _law = _laws.feedforward_compensation
    _needs_desired_configuration = _is_tracker = True


class MixedStateFeedbackTracker(PIDController):
    """τ = M_y(q) ÿ_d + η(q, q̇) ẏ_d + G_y(q) + τ_el,y(q_d) + D_y(q) ẏ_d."""

    _law = _laws.mixed_state_feedback
    _needs_desired_configuration = _is_tracker = True

    def __check_init__(self) -> None:
        _assumptions.warn(self, _assumptions.CHRISTOFFEL_FORM)
