"""The part of an assembly that puts the actuation of its parts together."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from soromox._params import copy_with
from soromox.actuation._forces import ActuatorForce
from soromox.actuation.core import Actuator, ActuatorMetadata
from soromox.mechanics._forces import Force, Instant, StateForce, placed
from soromox.mechanics._spatial import Coordinates
from soromox.systems._methods import numerical
from soromox.systems._robot import SoftRobot
from soromox.systems._robot_components import Auxiliary, Channels
from soromox.systems.assembly._joints import JointForces
from soromox.systems.assembly._members import Members, Sizes, spans
from soromox.systems.assembly._part import Part
from soromox.systems.assembly._part_forces import part_forces

__all__ = ["AssembledInputs"]


class _Own(NamedTuple):
    """A robot among the parts, without forces from outside; and its slices of q, u and z."""

    robot: SoftRobot
    q: slice
    u: slice
    z: slice


class AssembledInputs(SoftRobot):
    """u has the inputs of each part, its joint's first, and then those of `actuators`.

    The force of a position drive is a reaction, like that of a loop. So its column of the actuation
    matrix is zero, and its entry among the efforts is its input.
    """

    parts: tuple[Part, ...]

    @property
    def actuator_input_metadata(self) -> tuple[ActuatorMetadata, ...]:
        def of_part(part: Part) -> Iterator[ActuatorMetadata]:
            if part._num_joint_inputs:
                yield _drive_metadata(part)
            for own in () if part._is_rigid else part.model.actuator_input_metadata:
                yield copy_with(own, labels=tuple(f"{part.name}/{x}" for x in own.labels))

        return *(x for part in self.parts for x in of_part(part)), *super().actuator_input_metadata

    @numerical
    def actuator_coordinates(self, q: Coordinates) -> Channels:
        of_robot = lambda own: own.robot.actuator_coordinates(q[own.q])
        rows = self._by_channel(lambda _, at, __: q[at], of_robot, super().actuator_coordinates(q))
        return self._with_carried(rows, lambda actuator: actuator.coordinates(self, q))

    @numerical
    def actuator_velocities(self, q: Coordinates, qd: Coordinates) -> Channels:
        of_robot = lambda own: own.robot.actuator_velocities(q[own.q], qd[own.q])
        others = super().actuator_velocities(q, qd)
        rows = self._by_channel(lambda _, at, __: qd[at], of_robot, others)
        return self._with_carried(rows, lambda actuator: actuator.velocities(self, q, qd))

    @numerical
    def actuator_coordinate_jacobian(self, q: Coordinates) -> Float[Array, "channels dof"]:
        def of_robot(own: _Own) -> Array:
            return placed(own.robot.actuator_coordinate_jacobian(q[own.q]), own.q.start, len(q))

        rows = [actuator._coordinate_jacobian(self, q) for actuator in self.actuators]
        others = jnp.vstack([jnp.zeros((0, len(q))), *rows])
        jacobian = self._by_channel(lambda _, at, __: np.eye(len(q))[at], of_robot, others)
        return self._with_carried(jacobian, lambda actuator: actuator._coordinate_jacobian(self, q))

    @numerical
    def actuation_matrix(self, q: Coordinates) -> Float[Array, "dof channels"]:
        of_joint = lambda part, at, _: np.eye(len(q))[at] * (part.drive == "force")
        of_robot = lambda own: placed(own.robot.actuation_matrix(q[own.q]).T, own.q.start, len(q))
        rows = self._by_channel(of_joint, of_robot, super().actuation_matrix(q).T)
        return self._with_carried(rows, lambda actuator: actuator.moment_matrix(self, q).T).T

    @numerical
    def actuator_efforts(
        self,
        q: Coordinates,
        u: Channels,
        qd: Coordinates | None = None,
        *,
        actuation_matrix: Float[Array, "dof channels"] | None = None,
        auxiliary_state: Auxiliary | None = None,
    ) -> Channels:
        def of_robot(own: _Own) -> Channels:
            z = None if auxiliary_state is None else auxiliary_state[own.z]
            rates = None if qd is None else qd[own.q]
            return own.robot.actuator_efforts(q[own.q], u[own.u], rates, auxiliary_state=z)

        options: Any = dict(actuation_matrix=actuation_matrix, auxiliary_state=auxiliary_state)
        others = super().actuator_efforts(q, u, qd, **options)
        return self._by_channel(lambda _, __, at: u[at], of_robot, others)

    @numerical
    def actuation_force(
        self,
        q: Coordinates,
        u: Channels,
        qd: Coordinates | None = None,
        *,
        auxiliary_state: Auxiliary | None = None,
    ) -> Coordinates:
        force = super().actuation_force(q, u, qd, auxiliary_state=auxiliary_state)
        for joints in self._joint_forces():
            force += joints.of_input(u, len(q))
        for own in self._robots():
            z = None if auxiliary_state is None else auxiliary_state[own.z]
            rates = None if qd is None else qd[own.q]
            part = own.robot.actuation_force(q[own.q], u[own.u], rates, auxiliary_state=z)
            force += placed(part, own.q.start, len(q))
        for carried in self._carried():
            if auxiliary_state is None:
                force += carried.actuator._force(self, q, u[_channels_of(carried)], qd)
            else:
                force += carried.force(q, Instant(jnp.zeros(()), u, auxiliary_state))
        return force

    def _passive_sum(self, method: str, q: Coordinates, shape: tuple[int, ...]) -> Array:
        terms = jnp.zeros(shape)
        for robot, own, _, _ in self._robots():
            if robot.passive_elements or robot._has_parts:
                term = robot._passive_sum(method, q[own], (robot.num_dofs,) * len(shape))
                terms = terms.at[(own,) * len(shape)].add(term)
        return terms

    def _own_forces(self) -> tuple[StateForce, ...]:
        return *self._joint_forces(), *part_forces(self.parts), *self._actuator_forces()

    def _every_actuator(self) -> Iterator[tuple[str, Actuator, slice]]:
        for part, start in zip(self.parts, spans(self.parts), strict=False):
            first = start.of_joint(part).u
            for where, actuator, own in () if part._is_rigid else part.model._every_actuator():
                where = f"robot[{part.name!r}]{where.removeprefix('robot')}"
                yield where, actuator, slice(first + own.start, first + own.stop)
        yield from super()._every_actuator()

    def _channels(self) -> Iterator[tuple[Actuator, slice]]:
        first = spans(self.parts)[-1].u
        return ((x, slice(first + own.start, first + own.stop)) for x, own in super()._channels())

    def _states(self, z: Auxiliary) -> list[Auxiliary]:
        return super()._states(z[spans(self.parts)[-1].z :])

    def _driven(self) -> tuple[ActuatorForce, ...]:
        first, forces = spans(self.parts)[-1].z, super()._driven()
        return tuple(copy_with(x, first_state=first + x.first_state) for x in forces)

    def _forces_from_outside(self) -> tuple[Force, ...]:
        return *super()._forces_from_outside(), *(x.from_outside() for x in self._carried())

    def _carried(self) -> Iterator[ActuatorForce]:
        """The actuators of parts that act from outside. Only the whole knows where they are."""
        for member in Members(self):  # type: ignore[arg-type]
            start = member.start.of_joint(member.part)
            for x in () if member.part._is_rigid else member.part.model._driven():
                if x.actuator._acts_from_outside:
                    places = start.u + x.first_channel, start.z + x.first_state
                    yield ActuatorForce(self, x.actuator._on_part(member.name), *places)

    def _with_carried(self, rows: Array, of_actuator: Callable[[Actuator], Array]) -> Array:
        for carried in self._carried():
            rows = rows.at[_channels_of(carried)].set(of_actuator(carried.actuator))
        return rows

    def _joint_forces(self) -> tuple[JointForces, ...]:
        pairs = [
            (start.u + i, start.q + i)
            for part, start in zip(self.parts, spans(self.parts), strict=False)
            if part.drive == "force"
            for i in range(part._num_joint_dofs)
        ]
        return (JointForces(*zip(*pairs, strict=True)),) if pairs else ()

    def _robots(self) -> Iterator[_Own]:
        ends = spans(self.parts)
        for part, start, end in zip(self.parts, ends, ends[1:], strict=False):
            if not part._is_rigid:
                yield _own(part, start, end)

    def _by_channel(self, of_joint: Callable, of_robot: Callable, others: Array) -> Array:
        """A row for each input, from `of_joint(part, slice of q, slice of u)` and `of_robot`."""
        rows, ends = [], spans(self.parts)
        for part, start, end in zip(self.parts, ends, ends[1:], strict=False):
            if part._num_joint_inputs:
                rows.append(of_joint(part, *map(slice, start[:2], start.of_joint(part))))
            if not part._is_rigid and part.model.num_actuators:
                rows.append(of_robot(_own(part, start, end)))
        return jnp.concatenate([*rows, others])


def _own(part: Part, start: Sizes, end: Sizes) -> _Own:
    is_actuator = lambda node: isinstance(node, Actuator)
    robot = jax.tree.map(
        lambda x: x._idle() if is_actuator(x) else x, part.model, is_leaf=is_actuator
    )
    return _Own(robot, *map(slice, start.of_joint(part), end))


def _channels_of(force: ActuatorForce) -> slice:
    return slice(force.first_channel, force.first_channel + force.actuator.num_channels)


def _drive_metadata(part: Part) -> ActuatorMetadata:
    is_angle, is_force = part.joint._structure()._is_angle, part.drive == "force"
    name = f"{part.name}/joint_{part.drive}"
    labels = [f"{name}_{i}" for i in range(len(is_angle))] if len(is_angle) > 1 else [name]
    of_length, of_angle = ("N", "N·m") if is_force else ("m", "rad")
    units = [of_angle if angle else of_length for angle in is_angle]
    lower, upper = (None, None) if is_force or part.limits is None else part.limits
    return ActuatorMetadata(labels=labels, units=units, lower_bounds=lower, upper_bounds=upper)
