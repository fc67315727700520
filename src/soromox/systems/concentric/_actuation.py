"""The actuation of a `Concentric`: two servos for each rod, and then that rod's own actuators."""

import itertools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, final

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from soromox._base.checks import is_traced
from soromox._base.params import copy_with
from soromox.actuation import Actuator, ActuatorMetadata
from soromox.actuation.interface import Actuation, Channels, MomentMatrix, count_states
from soromox.mechanics.interface import Coordinates, StateForce, States
from soromox.mechanics.sliding.interface import GeometricStiffness
from soromox.systems.concentric._body import RodInside

if TYPE_CHECKING:
    from soromox.systems.concentric._robot import Concentric

__all__ = ["SlidingActuation"]


@final
class SlidingActuation(Actuation):
    """The force of a servo is a reaction. So its column of the actuation matrix is zero."""

    robot: "Concentric"

    def __init__(self, robot: "Concentric") -> None:
        super().__init__(robot, (), ())
        self.of_rods: list[Actuation] = []
        states = itertools.accumulate(
            (count_states(rod.actuators) for rod in robot.rods), initial=0
        )
        for index, (rod, first_state) in enumerate(zip(robot.rods, states, strict=False)):
            first_channel = robot._servo_inputs[2 * index] + 2
            components = rod.actuators, rod.passive_elements
            own = Actuation(RodInside(robot, index), *components, first_channel, first_state)
            self.of_rods.append(own)
            self.installed += own.installed

    def metadata(self) -> tuple[ActuatorMetadata, ...]:
        def of_rod(name: str, lengths: Array, own: Actuation) -> Iterator[ActuatorMetadata]:
            xp = jnp if is_traced(lengths) else np
            yield ActuatorMetadata(
                labels=[f"{name}/turn", f"{name}/exposed"],
                units=["rad", "m"],
                lower_bounds=np.array([-np.inf, 0.0]),
                upper_bounds=xp.append(np.inf, xp.asarray(lengths).sum()),
            )
            for x in own.metadata():
                yield copy_with(x, labels=tuple(f"{name}/{label}" for label in x.labels))

        lengths = (rod.segment_length for rod in self.robot.rods)
        return tuple(itertools.chain(*map(of_rod, self.robot._names, lengths, self.of_rods)))

    def every_actuator(self) -> Iterator[tuple[str, Actuator, slice]]:
        for index, own in enumerate(self.of_rods):
            for where, *others in own.every_actuator():
                yield where.replace("robot", f"robot.rods[{index}]"), *others  # type: ignore[misc]

    def coordinates(self, q: Coordinates) -> Channels:
        return self._rows(q, lambda own: own.coordinates(q))

    def lengths(self, q: Coordinates) -> Channels:
        return self._rows(q, lambda own: own.lengths(q))

    def shortenings(self, q: Coordinates) -> Channels:
        return self._rows(q, lambda own: own.shortenings(q))

    def velocities(self, q: Coordinates, qd: Coordinates) -> Channels:
        return self._rows(qd, lambda own: own.velocities(q, qd))

    def coordinate_jacobian(self, q: Coordinates) -> Float[Array, "channel dof"]:
        return self._rows(np.eye(len(q)), lambda own: own.coordinate_jacobian(q))

    def matrix(self, q: Coordinates) -> MomentMatrix:
        return self._rows(np.zeros((len(q), len(q))), lambda own: own.matrix(q).T).T

    def efforts(
        self,
        q: Coordinates,
        u: Channels,
        qd: Coordinates | None,
        z: States | None,
        A: MomentMatrix | None = None,
    ) -> Channels:
        """The effort of a servo is its input."""
        of_servos = u[np.array(self.robot._servo_inputs)]
        return self._rows(of_servos, lambda own: own.efforts(q, u, qd, z, A))

    def passive_sum(self, method: str, q: Coordinates, shape: tuple[int, ...]) -> Array:
        return sum((own.passive_sum(method, q, shape) for own in self.of_rods), jnp.zeros(shape))

    def driving_forces(self) -> tuple[StateForce, ...]:
        stiffnesses = (
            GeometricStiffness(forces, self.robot._modes, index)
            for index, own in enumerate(self.of_rods)
            if (forces := (*own.driving_forces(), *own.passive_forces()))
        )
        return *super().driving_forces(), *stiffnesses

    def passive_forces(self) -> tuple[StateForce, ...]:
        return tuple(force for own in self.of_rods for force in own.passive_forces())

    def _rows(self, of_servos: Array | np.ndarray, of_rod: Callable[[Actuation], Array]) -> Array:
        """A row for each input. `of_servos` starts with two rows for each rod."""
        blocks = [(of_servos[2 * i : 2 * i + 2], of_rod(x)) for i, x in enumerate(self.of_rods)]
        return jnp.concatenate(list(itertools.chain(*blocks)))
