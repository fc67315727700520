"""The actuation of an assembly: that of its joints, of its parts, and its own."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple, final

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from soromox._base.params import copy_with
from soromox.actuation import Actuator, ActuatorMetadata
from soromox.actuation.interface import (
    Actuation,
    ActuatorForce,
    Channels,
    MomentMatrix,
    without_outside_forces,
)
from soromox.mechanics.interface import Coordinates, Force, StateForce, States, body_of, placed
from soromox.systems.assembly._joints import JointForces
from soromox.systems.assembly._members import Members, Offsets, part_offsets
from soromox.systems.assembly._part import Part
from soromox.systems.assembly._part_forces import part_forces
from soromox.systems.base._models import actuator_lengths
from soromox.systems.base._robot import SoftRobot

if TYPE_CHECKING:
    from soromox.systems.assembly._assembly import Assembly

__all__ = ["AssembledActuation"]


class _Joint(NamedTuple):
    """A driven joint, with its slices of q and u."""

    part: Part
    q: slice
    u: slice


class _Robot(NamedTuple):
    """A robot among the parts, without forces from outside, and its slices of q, u and z."""

    robot: SoftRobot
    q: slice
    u: slice
    z: slice

    @staticmethod
    def of(part: Part, start: Offsets, end: Offsets) -> "_Robot":
        q, u, z = map(slice, start.after_joint(part), end)
        return _Robot(without_outside_forces(part.model), q, u, z)


@final
class AssembledActuation(Actuation):
    """u has the inputs of each part, a joint's before its model's, then the assembly's own."""

    robot: "Assembly"

    def __init__(self, assembly: "Assembly") -> None:
        ends = part_offsets(assembly.parts)
        super().__init__(assembly, assembly.actuators, (), ends[-1].u, ends[-1].z)
        # Each part, with the indices at which its entries of q, u and z start and end.
        self.parts = list(zip(assembly.parts, ends, ends[1:], strict=False))

    def metadata(self) -> tuple[ActuatorMetadata, ...]:
        def of_part(part: Part) -> Iterator[ActuatorMetadata]:
            if part._num_joint_inputs:
                yield _drive_metadata(part)
            for own in () if part._is_rigid else part.model.actuator_input_metadata:
                yield copy_with(own, labels=tuple(f"{part.name}/{x}" for x in own.labels))

        return *(x for part in self.robot.parts for x in of_part(part)), *super().metadata()

    def every_actuator(self) -> Iterator[tuple[str, Actuator, slice]]:
        for part, start, _ in self.parts:
            if part._is_rigid:
                continue
            first = start.after_joint(part).u
            for where, actuator, own in part.model._actuation().every_actuator():
                where = f"robot[{part.name!r}]{where.removeprefix('robot')}"
                yield where, actuator, slice(first + own.start, first + own.stop)
        yield from super().every_actuator()

    def coordinates(self, q: Coordinates) -> Channels:
        return self._rows(
            of_joint=lambda joint: q[joint.q],
            of_robot=lambda own: own.robot.actuator_coordinates(q[own.q]),
            of_own_actuators=super().coordinates(q),
            of_outside=lambda x: x.actuator.coordinates(self.robot, q),
        )

    def lengths(self, q: Coordinates) -> Channels:
        return self._rows(
            of_joint=lambda joint: q[joint.q],
            of_robot=lambda own: actuator_lengths(own.robot, q[own.q]),
            of_own_actuators=super().lengths(q),
            of_outside=lambda x: x.actuator.coordinates(self.robot, q),
        )

    def shortenings(self, q: Coordinates) -> Channels:
        of_robot = lambda own: own.robot._actuation().shortenings(q[own.q])
        return self._rows(lambda joint: q[joint.q], of_robot, super().shortenings(q))

    def velocities(self, q: Coordinates, qd: Coordinates) -> Channels:
        return self._rows(
            of_joint=lambda joint: qd[joint.q],
            of_robot=lambda own: own.robot.actuator_velocities(q[own.q], qd[own.q]),
            of_own_actuators=super().velocities(q, qd),
            of_outside=lambda x: x.actuator.velocities(self.robot, q, qd),
        )

    def coordinate_jacobian(self, q: Coordinates) -> Float[Array, "channel dof"]:
        def of_robot(own: _Robot) -> Array:
            return placed(own.robot.actuator_coordinate_jacobian(q[own.q]), own.q.start, len(q))

        return self._rows(
            of_joint=lambda joint: np.eye(len(q))[joint.q],
            of_robot=of_robot,
            of_own_actuators=super().coordinate_jacobian(q),
            of_outside=lambda x: x.coordinate_jacobian(q),
        )

    def matrix(self, q: Coordinates) -> MomentMatrix:
        """The force of a position drive is a reaction, like that of a loop. Its column is zero."""

        def of_robot(own: _Robot) -> Array:
            return placed(own.robot.actuation_matrix(q[own.q]).T, own.q.start, len(q))

        return self._rows(
            of_joint=lambda joint: np.eye(len(q))[joint.q] * (joint.part.drive == "force"),
            of_robot=of_robot,
            of_own_actuators=super().matrix(q).T,
            of_outside=lambda x: x.actuator.moment_matrix(self.robot, q).T,
        ).T

    def efforts(
        self,
        q: Coordinates,
        u: Channels,
        qd: Coordinates | None,
        z: States | None,
        A: MomentMatrix | None = None,
    ) -> Channels:
        """The effort of a joint's drive is its input, even if that is a position."""

        def of_robot(own: _Robot) -> Channels:
            rates, states = None if qd is None else qd[own.q], None if z is None else z[own.z]
            return own.robot.actuator_efforts(q[own.q], u[own.u], rates, auxiliary_state=states)

        return self._rows(lambda joint: u[joint.u], of_robot, super().efforts(q, u, qd, z, A))

    def force(
        self, q: Coordinates, u: Channels, qd: Coordinates | None, z: States | None
    ) -> Coordinates:
        total = super().force(q, u, qd, z)
        for joints in self._joint_forces():
            total += joints.of_input(u, len(q))
        for own in self._robots():
            rates, states = None if qd is None else qd[own.q], None if z is None else z[own.z]
            force = own.robot.actuation_force(q[own.q], u[own.u], rates, auxiliary_state=states)
            total += placed(force, own.q.start, len(q))
        for x in self._outside_actuators():
            total += x.generalized_force(q, u, qd, z)
        return total

    def passive_sum(self, method: str, q: Coordinates, shape: tuple[int, ...]) -> Array:
        total, rank = jnp.zeros(shape), len(shape)
        for robot, own, _, _ in self._robots():
            if robot.passive_elements or body_of(robot).has_parts:
                term = robot._actuation().passive_sum(method, q[own], (robot.num_dofs,) * rank)
                total = total.at[(own,) * rank].add(term)
        return total

    def driving_forces(self) -> tuple[StateForce, ...]:
        """The force of a part includes that of its passive elements."""
        return *self._joint_forces(), *part_forces(self.robot.parts), *super().driving_forces()

    def outside_forces(self) -> tuple[Force, ...]:
        return *super().outside_forces(), *(x.outside_force() for x in self._outside_actuators())

    def _outside_actuators(self) -> Iterator[ActuatorForce]:
        """The actuators of parts that act from outside. Only the whole knows where they are."""
        for member in Members(self.robot):
            if member.part._is_rigid:
                continue
            start = member.start.after_joint(member.part)
            for x in member.part.model._actuation().installed:
                if x.acts_from_outside:
                    yield x.seen_from(self.robot, member.name, start.u, start.z)

    def _joint_forces(self) -> tuple[JointForces, ...]:
        pairs = [
            (start.u + i, start.q + i)
            for part, start, _ in self.parts
            if part.drive == "force"
            for i in range(part._num_joint_dofs)
        ]
        return (JointForces(*zip(*pairs, strict=True)),) if pairs else ()

    def _robots(self) -> list[_Robot]:
        return [
            _Robot.of(part, start, end) for part, start, end in self.parts if not part._is_rigid
        ]

    def _rows(
        self,
        of_joint: Callable[[_Joint], Array | np.ndarray],
        of_robot: Callable[[_Robot], Array],
        of_own_actuators: Array,
        of_outside: Callable[[ActuatorForce], Array] | None = None,
    ) -> Array:
        """Stack a row for each input, from the functions that give those of each kind of part.

        A part cannot compute the rows of its actuators that act from outside, since it does not
        know where it is. `of_outside` gives those.
        """
        blocks = []
        for part, start, end in self.parts:
            if part._num_joint_inputs:
                past = start.after_joint(part)
                blocks.append(
                    of_joint(_Joint(part, slice(start.q, past.q), slice(start.u, past.u)))
                )
            if not part._is_rigid and part.model.num_actuators:
                blocks.append(of_robot(_Robot.of(part, start, end)))
        rows = jnp.concatenate([*blocks, of_own_actuators])
        if of_outside is not None:
            for x in self._outside_actuators():
                rows = rows.at[x.channels].set(of_outside(x))
        return rows


def _drive_metadata(part: Part) -> ActuatorMetadata:
    is_angle, is_force = part.joint._kind()._is_angle, part.drive == "force"
    name = f"{part.name}/joint_{part.drive}"
    labels = [f"{name}_{i}" for i in range(len(is_angle))] if len(is_angle) > 1 else [name]
    of_length, of_angle = ("N", "N·m") if is_force else ("m", "rad")
    units = [of_angle if angle else of_length for angle in is_angle]
    lower, upper = (None, None) if is_force or part.limits is None else part.limits
    return ActuatorMetadata(labels=labels, units=units, lower_bounds=lower, upper_bounds=upper)
