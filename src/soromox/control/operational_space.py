"""Controllers that make points of the backbone follow a reference.

The reference gives whole poses, velocities and accelerations; the task is picked from them.
"""

from typing import Literal, TypeAlias, get_args

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import ArrayLike

from soromox._base.checks import as_numbers, broadcast, check_type
from soromox.control import _assumptions
from soromox.control._allocation import allocate
from soromox.control._base import BaseController, Output, apply_gain, control_law
from soromox.control._pid import Error, Gain, PIDBasedController, PIDControl, as_gain, check_gain
from soromox.control.actuation_matrix_utils import analyze_actuation_matrix
from soromox.coordinate_transformations import OperationalSpaceDynamics
from soromox.coordinate_transformations.interface import (
    ReferenceTrajectory,
    check_sizes,
    desired,
    task_components,
    task_drift,
    task_error,
    task_mobility,
)
from soromox.mechanics.interface import Coordinates, Scalar, body_of, inertial_force
from soromox.simulation import SystemState

__all__ = [
    "FeedbackLinearizationMode",
    "ImpedanceControlTracker",
    "OperationalSpaceBaseController",
    "SynergisticController",
]

FeedbackLinearizationMode: TypeAlias = Literal["full", "partial"]


class OperationalSpaceBaseController(BaseController):
    """A controller of the task that `operational_space_dynamics` describes."""

    operational_space_dynamics: OperationalSpaceDynamics

    def _install(self, space: OperationalSpaceDynamics, reference: ReferenceTrajectory) -> None:
        check_type("operational_space_dynamics", space, OperationalSpaceDynamics)
        _assumptions.check_model(self, space.robot, reference)
        self.robot, self.operational_space_dynamics = space.robot, space
        self.reference_trajectory = reference

    def _check_reference(self) -> None:
        space = self.operational_space_dynamics
        meaning = "the full pose and velocity of every point, whatever the task picks"
        if not space.is_planar:
            meaning += (
                f" (pass it `rotation_representation={space.rotation_representation.value!r}`)"
            )
        sizes = space.n_points * space.n_pose_dim, space.n_points * space.n_velocity_dim
        check_sizes(self.reference_trajectory, *sizes, meaning)

    def _errors(self, t: Scalar, q: Coordinates, qd: Coordinates) -> tuple[Error, Error]:
        space, reference = self.operational_space_dynamics, self.reference_trajectory
        ed = desired(reference, t, order=1)[
            task_components(space)
        ] - space.operational_space_velocity(q, qd)
        return task_error(space, q, desired(reference, t)), ed


class ImpedanceControlTracker(OperationalSpaceBaseController):
    """Makes the task's error a mass on a spring and a damper: Λ ë + D_x ė + K_x e = 0.

    u = A⁻¹ [G + Jᵀ (J̄ᵀ(τ_el + D q̇) + μ v + Λ ẍ_d + K_x e + D_x ė)]. With "full" linearisation v
    is q̇. With "partial" it is N q̇, which leaves the task its own Coriolis force. Λ, J̄, μ and N
    are those of `OperationalSpaceDynamics`.
    """

    K_x: Gain
    D_x: Gain
    feedback_linearization: FeedbackLinearizationMode = eqx.field(static=True)

    def __init__(
        self,
        operational_space_dynamics: OperationalSpaceDynamics,
        reference_trajectory: ReferenceTrajectory,
        K_x: ArrayLike,
        D_x: ArrayLike,
        feedback_linearization: FeedbackLinearizationMode = "full",
    ) -> None:
        modes = get_args(FeedbackLinearizationMode)
        if not isinstance(feedback_linearization, str) or feedback_linearization not in modes:
            raise ValueError(
                f"`feedback_linearization` must be one of {modes}; got {feedback_linearization!r}."
            )
        self.feedback_linearization = feedback_linearization
        self._install(operational_space_dynamics, reference_trajectory)
        _, (n, m), rank = analyze_actuation_matrix(self.robot)
        if m > n:
            raise ValueError(
                f"{type(self).__name__} needs a square, invertible actuation matrix, but the robot "
                f"is overactuated, with {m} inputs for {n} coordinates. Remove the redundant ones."
            )
        _assumptions.check_reaches_all(self, self.robot, rank)
        self._check_reference()
        task_size = operational_space_dynamics.n_operational_space
        self.K_x = _as_task_gain("K_x", K_x, task_size)
        self.D_x = _as_task_gain("D_x", D_x, task_size)
        _assumptions.warn(self, _assumptions.CONSTANT_ACTUATION)

    @control_law
    def __call__(self, system_state: SystemState) -> Output:
        space, robot = self.operational_space_dynamics, self.operational_space_dynamics.robot
        t, q, qd = self._measured(system_state)
        J, Jd = space.jacobian(q), task_drift(space, q, qd)
        mobility, inertia = task_mobility(space, q), space.inertia_matrix(q)
        if self.feedback_linearization == "full":
            v, coriolis = qd, inertial_force(body_of(robot).chain(), q, qd)
        else:
            v = qd - inertia @ (J @ qd) @ mobility
            # In the Christoffel form, C v is half the derivative of C q̇ along v.
            coriolis = jax.jvp(
                lambda qd: inertial_force(body_of(robot).chain(), q, qd), (qd,), (v / 2,)
            )[1]
        internal = coriolis + robot.elastic_force(q) + robot.damping_matrix(q) @ qd
        xdd_d = desired(self.reference_trajectory, t, order=2)[task_components(space)]
        e, ed = self._errors(t, q, qd)
        force = inertia @ (xdd_d + mobility @ internal - Jd @ v)
        force += apply_gain("K_x", self.K_x, e) + apply_gain("D_x", self.D_x, ed)
        return allocate(robot, q, robot.gravitational_force(q) + force @ J), None


class SynergisticController(OperationalSpaceBaseController, PIDBasedController):
    """For an underactuated robot with as many inputs as its task has components.

    u = (J M⁻¹ A)⁻¹ J M⁻¹ Jᵀ PID(e, ė) accelerates the task as the force PID(e, ė) would, acting on
    it directly. `error_based_feedback_term` gives that force.
    """

    def __init__(
        self,
        operational_space_dynamics: OperationalSpaceDynamics,
        reference_trajectory: ReferenceTrajectory,
        pid_control: PIDControl,
    ) -> None:
        self._install(operational_space_dynamics, reference_trajectory)
        self.pid_control = pid_control
        task_size, m, n = self._num_errors, self.robot.num_actuators, self.robot.num_dofs
        if not task_size == m < n:
            raise ValueError(
                f"{type(self).__name__} needs an underactuated robot with as many inputs as the "
                f"task has components; got {m} inputs, {n} coordinates and {task_size} components. "
                "Change `task_selector`, or use ImpedanceControlTracker for a fully actuated robot."
            )
        self._check_reference()

    @control_law
    def __call__(self, system_state: SystemState) -> Output:
        space, q = self.operational_space_dynamics, self._measured(system_state)[1]
        force, rate = super().__call__(system_state)
        mobility, A = task_mobility(space, q), space.robot.actuation_matrix(q)
        return jnp.linalg.solve(mobility @ A, mobility @ (force @ space.jacobian(q))), rate

    @property
    def _num_errors(self) -> int:
        return self.operational_space_dynamics.n_operational_space


def _as_task_gain(name: str, value: ArrayLike, size: int) -> Gain:
    gain = as_gain(name, value if as_numbers(name, value).ndim else broadcast(name, value, size))
    check_gain(name, gain, size)
    return gain
