"""The model-based laws, each written once for configuration space and actuation space.

A law gives generalized forces, and the controller's space turns them into inputs. Actuation space
transforms a force by the Jacobian of the configuration at which it was evaluated, so a law keeps
those at the measured q apart from those at the desired one.
"""

import abc
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import jax

from soromox.control._base import Channels, Output, control_law
from soromox.control._pid import PIDBasedController
from soromox.coordinate_transformations.interface import ReferenceTrajectory, desired
from soromox.mechanics.interface import Coordinates, Scalar, body_of, inertial_force
from soromox.simulation import SystemState
from soromox.systems import SoftRobot

__all__: list[str] = []


class Forces(NamedTuple):
    """The parts of a law that are evaluated at the measured q, and at the desired one."""

    measured: Coordinates | None = None
    desired: Coordinates | None = None


class LawController(PIDBasedController):
    """A controller whose model-based term is the `_law` below. A subclass supplies the space."""

    _law: ClassVar[Callable[..., Forces] | None] = None

    @control_law
    def model_based_term(self, system_state: SystemState) -> Output:
        if (law := type(self)._law) is None:
            return super().model_based_term(system_state)
        t, q, qd = self._measured(system_state)
        return self._inputs(t, q, law(self, t, q, qd)), None

    @property
    @abc.abstractmethod
    def _reference_for_q(self) -> ReferenceTrajectory: ...

    @abc.abstractmethod
    def _inputs(self, t: Scalar, q: Coordinates, forces: Forces) -> Channels:
        """The u that supplies these forces."""

    @abc.abstractmethod
    def _desired_rates(
        self, t: Scalar, q: Coordinates, qd: Coordinates
    ) -> tuple[Coordinates, Coordinates]:
        """The q̇ and q̈ that give the space's coordinates their desired rates, in this state."""


def potential_compensation(
    controller: LawController, t: Scalar, q: Coordinates, qd: Coordinates
) -> Forces:
    return Forces(desired=controller.robot.potential_force(desired(controller._reference_for_q, t)))


def potential_cancellation(
    controller: LawController, t: Scalar, q: Coordinates, qd: Coordinates
) -> Forces:
    return Forces(measured=controller.robot.potential_force(q))


def gravity_cancellation(
    controller: LawController, t: Scalar, q: Coordinates, qd: Coordinates
) -> Forces:
    robot = controller.robot
    return Forces(
        robot.gravitational_force(q), robot.elastic_force(desired(controller._reference_for_q, t))
    )


def feedforward_compensation(
    controller: LawController, t: Scalar, q: Coordinates, qd: Coordinates
) -> Forces:
    motion = (desired(controller._reference_for_q, t, order) for order in range(3))
    return Forces(desired=inverse_dynamics(controller.robot, *motion))


def mixed_state_feedback(
    controller: LawController, t: Scalar, q: Coordinates, qd: Coordinates
) -> Forces:
    """M a + C(q, q̇) v + G + D v, for the desired rates v and a, and the springs at q_d."""
    robot, (v, a) = controller.robot, controller._desired_rates(t, q, qd)
    # In the Christoffel form, C is half the derivative of C q̇ by q̇. So C v = C q̇ + C (v − q̇) takes
    # one forward derivative, and no matrix.
    rigid = lambda qd: inertial_force(body_of(robot).chain(), q, qd, a, gravity=True)
    force, correction = jax.jvp(rigid, (qd,), ((v - qd) / 2,))
    measured = force + correction + robot.damping_matrix(q) @ v
    return Forces(measured, robot.elastic_force(desired(controller._reference_for_q, t)))


def inverse_dynamics(
    robot: SoftRobot, q: Coordinates, qd: Coordinates, qdd: Coordinates
) -> Coordinates:
    """M q̈ + C q̇ + G + τ_el + D q̇, without forming M."""
    passive = robot.elastic_force(q) + robot.damping_matrix(q) @ qd
    return inertial_force(body_of(robot).chain(), q, qd, qdd, gravity=True) + passive
