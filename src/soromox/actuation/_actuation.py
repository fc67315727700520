"""All the actuators and passive elements of one robot, taken together."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from soromox._base.params import copy_with
from soromox.actuation._actuator import Actuator
from soromox.actuation._forces import ActuatorForce, PassiveForce
from soromox.actuation._host import Channels, Coordinates, Host, MomentMatrix, States, as_result
from soromox.actuation._metadata import ActuatorMetadata
from soromox.actuation._passive import PassiveElement
from soromox.mechanics.interface import Force, Scalar, StateForce, Wrench

__all__ = ["Actuation", "count_states", "without_outside_forces"]

Tree = TypeVar("Tree", bound=PyTree)


class Actuation:
    """The actuators' channels follow each other in u from `first_channel`, as their states do in z.

    An assembly's own actuators start after those of its parts. Any other robot's start at zero.
    """

    def __init__(
        self,
        robot: Host,
        actuators: Sequence[Actuator],
        passive_elements: Sequence[PassiveElement],
        first_channel: int = 0,
        first_state: int = 0,
    ) -> None:
        self.robot, self.passive_elements = robot, passive_elements
        self.installed: list[ActuatorForce] = []
        for actuator in actuators:
            self.installed.append(ActuatorForce(robot, actuator, first_channel, first_state))
            first_channel += actuator.num_channels
            first_state += actuator._num_states

    def metadata(self) -> tuple[ActuatorMetadata, ...]:
        return tuple(x.actuator.metadata for x in self.installed)

    def every_actuator(self) -> Iterator[tuple[str, Actuator, slice]]:
        """Each actuator, with the expression by which a user gets it and with its slice of u."""
        for index, x in enumerate(self.installed):
            yield f"robot.actuators[{index}]", x.actuator, x.channels

    def coordinates(self, q: Coordinates) -> Channels:
        return _joined([x.actuator.coordinates(self.robot, q) for x in self.installed])

    def lengths(self, q: Coordinates) -> Channels:
        """Of tendons, muscles and chambers [m]. Other channels give their work coordinates."""
        return _joined([x.actuator._lengths(self.robot, q) for x in self.installed])

    def shortenings(self, q: Coordinates) -> Channels:
        """For each tendon on a winch, how much shorter its path is than at rest [m]."""
        return _joined([x.actuator._law_coordinates(self.robot, q) for x in self.installed])

    def velocities(self, q: Coordinates, qd: Coordinates) -> Channels:
        return _joined([x.actuator.velocities(self.robot, q, qd) for x in self.installed])

    def coordinate_jacobian(self, q: Coordinates) -> Float[Array, "channel dof"]:
        rows = [x.coordinate_jacobian(q) for x in self.installed]
        return jnp.vstack([jnp.zeros((0, len(q))), *rows])

    def matrix(self, q: Coordinates) -> MomentMatrix:
        columns = [x.actuator.moment_matrix(self.robot, q) for x in self.installed]
        return jnp.hstack([jnp.zeros((len(q), 0)), *columns])

    def efforts(
        self,
        q: Coordinates,
        u: Channels,
        qd: Coordinates | None,
        z: States | None,
        A: MomentMatrix | None = None,
    ) -> Channels:
        """In the states z, or else in the steady ones. A known `matrix` A saves computing it."""

        def of_one(x: ActuatorForce) -> Channels:
            actuator, control = x.actuator, u[x.channels]
            if z is not None and actuator._num_states:
                return actuator._effort_and_rate(self.robot, q, control, qd, z[x.states])[0]
            columns = None if A is None else A[:, x.channels]
            return actuator.efforts(self.robot, q, control, qd, transmission_matrix=columns)

        return _joined([of_one(x) for x in self.installed])

    def force(
        self, q: Coordinates, u: Channels, qd: Coordinates | None, z: States | None
    ) -> Coordinates:
        """τ_u in the states z, or else in the steady ones. Without `qd` it is that of statics."""
        total = jnp.zeros_like(q)
        for x in self.installed:
            total += x.generalized_force(q, u, qd, z)
        return total

    def passive_sum(self, method: str, q: Coordinates, shape: tuple[int, ...]) -> Array:
        """The sum of one method of `PassiveElement` over all of them."""
        total = jnp.zeros(shape)
        for element in self.passive_elements:
            total += as_result(element, method, getattr(element, method)(self.robot, q), shape)
        return total

    def carried(
        self, q: Coordinates, s: Scalar, qd: Coordinates | None, u: Channels
    ) -> tuple[Wrench, Coordinates]:
        """What acts within the robot's own body, apart from its material, with steady states.

        It gives the wrench that paths carry across the section at s, and the generalized force of
        the components that have no path. Without `qd` it is statics.
        """
        robot, wrench, force = self.robot, jnp.zeros(6), jnp.zeros_like(q)
        for x in self.installed:
            actuator = x.actuator
            if x.acts_from_outside or actuator._joins_sites:
                continue
            effort = actuator.efforts(robot, q, u[x.channels], qd)
            own = actuator.transmission._carried(robot, q, s, qd, effort)
            if own is None or actuator._overrides("moment_matrix"):
                force += x.generalized_force(q, u, qd, None)
            else:
                wrench += own
        rates = jnp.zeros_like(q) if qd is None else qd
        for element in self.passive_elements:
            if (own := element._carried(robot, q, s, rates)) is None:
                force -= element._force(robot, q, rates)
            else:
                wrench += own
        return wrench, force

    def driving_forces(self) -> tuple[StateForce, ...]:
        """The actuators, as forces of a model. One that acts from outside only runs its law."""
        return tuple(
            copy_with(x, actuator=x.actuator._without_outside_force()) for x in self.installed
        )

    def passive_forces(self) -> tuple[StateForce, ...]:
        return tuple(PassiveForce(self.robot, element) for element in self.passive_elements)

    def outside_forces(self) -> tuple[Force, ...]:
        """Of the actuators whose reaction goes to the world, as that of a magnetic field does."""
        return tuple(x.outside_force() for x in self.installed if x.acts_from_outside)


def count_states(actuators: Sequence[Actuator]) -> int:
    return sum(actuator._num_states for actuator in actuators)


def without_outside_forces(robot: Tree) -> Tree:
    """The robot in which no actuator, not even one of a part, acts from outside."""

    def is_actuator(node: object) -> bool:
        return isinstance(node, Actuator)

    def changed(node: object) -> object:
        return node._without_outside_force() if isinstance(node, Actuator) else node

    return jax.tree.map(changed, robot, is_leaf=is_actuator)


def _joined(vectors: Sequence[Channels]) -> Channels:
    return jnp.concatenate([jnp.zeros(0), *vectors])
