"""The part of every robot that holds its actuators and passive elements."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from soromox._checks import as_shaped
from soromox._params import copy_with
from soromox.actuation._forces import ActuatorForce
from soromox.actuation.core import (
    Actuator,
    ActuatorMetadata,
    EffortModel,
    IdentityActuator,
    PassiveElement,
    _as_result,
)
from soromox.mechanics._forces import Force, Instant
from soromox.mechanics._shapes import State
from soromox.mechanics._spatial import Coordinates, Scalar
from soromox.systems._fields import as_integer
from soromox.systems._methods import numerical
from soromox.systems._robot_kinematics import KinematicRobot

__all__ = ["ActuatedRobot"]

Channels = Float[Array, " channels"]
Auxiliary = Float[Array, " auxiliary"]


class ActuatedRobot(KinematicRobot):
    """Actuators, whose channels make up `u` in their order, and passive elements."""

    actuators: tuple[Actuator, ...]
    passive_elements: tuple[PassiveElement, ...]

    _supports_mckibben: ClassVar[bool] = False
    supports_articulated_tendon_routing: ClassVar[bool] = False

    def _install(self, params: Any, num_dofs: int, actuators: Any, passive_elements: Any) -> None:
        """The end of a family's `__init__`, once its own fields are set."""
        self.params, self.num_dofs, self.masses = params, num_dofs, ()
        actuators = IdentityActuator(num_dofs) if actuators is None else actuators
        self.actuators = _components("actuators", actuators, Actuator)
        self.passive_elements = _components("passive_elements", passive_elements, PassiveElement)
        self.num_actuators = sum(actuator.num_channels for actuator in self.actuators)

    def __check_init__(self) -> None:
        for component in (*self.actuators, *self.passive_elements):
            component.validate_for_robot(self)

    @property
    def actuator_input_metadata(self) -> tuple[ActuatorMetadata, ...]:
        return tuple(actuator.metadata for actuator in self.actuators)

    @numerical
    def actuator_coordinates(self, q: Coordinates) -> Channels:
        """What each channel's effort works on, such as a length or a volume."""
        return jnp.concatenate([jnp.zeros(0), *(a.coordinates(self, q) for a in self.actuators)])

    @numerical
    def actuator_velocities(self, q: Coordinates, qd: Coordinates) -> Channels:
        """The rates of `actuator_coordinates`."""
        return jnp.concatenate([jnp.zeros(0), *(a.velocities(self, q, qd) for a in self.actuators)])

    @numerical
    def actuator_coordinate_jacobian(self, q: Coordinates) -> Float[Array, "channels dof"]:
        """∂y/∂q. Without friction, it is the transpose of `actuation_matrix`."""
        if not self.actuators:
            return self.actuation_matrix(q).T
        return jnp.vstack([a._coordinate_jacobian(self, q) for a in self.actuators])

    @numerical
    def actuation_matrix(self, q: Coordinates) -> Float[Array, "dof channels"]:
        """A(q), which takes efforts to generalized forces."""
        none = jnp.zeros((self.num_dofs, 0))
        return jnp.hstack([none, *(a.moment_matrix(self, q) for a in self.actuators)])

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
        """What the effort models make of `u`. A known `actuation_matrix` saves computing it.

        `auxiliary_state` is the end of y. Without it, the actuators' states are steady.
        """
        A, efforts = actuation_matrix, []
        if A is not None:
            A = as_shaped("actuation_matrix", A, (self.num_dofs, self.num_actuators))
        for index, (actuator, own) in enumerate(self._channels()):
            if auxiliary_state is not None and actuator._num_states:
                state = self._states(auxiliary_state)[index]
                efforts.append(actuator._respond(self, q, u[own], qd, state)[0])
            else:
                columns = None if A is None else A[:, own]
                efforts.append(actuator.efforts(self, q, u[own], qd, transmission_matrix=columns))
        return jnp.concatenate([jnp.zeros(0), *efforts])

    @numerical
    def actuation_force(
        self,
        q: Coordinates,
        u: Channels,
        qd: Coordinates | None = None,
        *,
        auxiliary_state: Auxiliary | None = None,
    ) -> Coordinates:
        """τ_u = A(q) · efforts, with steady states unless `auxiliary_state` is given."""
        qd = jnp.zeros_like(q) if qd is None else qd
        if auxiliary_state is not None:
            state, now = State(q, qd, 0 * q), Instant(jnp.zeros(()), u, auxiliary_state)
            forces: list = [force.of_state(state, now).force for force in self._actuator_forces()]
            forces += [x.force(q, now) for x in self._driven() if x.actuator._acts_from_outside]
        else:
            forces = [a._force(self, q, u[own], qd) for a, own in self._channels()]
        return sum(forces, jnp.zeros_like(q))

    @numerical
    def passive_elastic_force(self, q: Coordinates) -> Coordinates:
        """The passive elements' share of τ_el."""
        return self._passive_sum("elastic_force", q, q.shape)

    @numerical
    def passive_damping_matrix(self, q: Coordinates) -> Float[Array, "dof dof"]:
        """The passive elements' share of D."""
        return self._passive_sum("damping_matrix", q, 2 * q.shape)

    @numerical
    def passive_elastic_energy(self, q: Coordinates) -> Scalar:
        """The passive elements' share of U_el."""
        return self._passive_sum("elastic_energy", q, ())

    def with_effort_model(self, index: int, model: EffortModel) -> Self:
        """The same robot, with another effort law in one of its built-in actuators."""
        actuator = self._component("actuators", index)
        if not hasattr(actuator, "with_effort_model"):
            raise TypeError(
                f"Actuator {index}, a {type(actuator).__name__}, has no `with_effort_model`. "
                "Return the law from its `effort_model` instead."
            )
        return self._with_component("actuators", index, actuator.with_effort_model(model))

    def with_actuator_params(self, index: int, params: Any) -> Self:
        """The same robot with other params for one actuator."""
        actuator = self._component("actuators", index).with_params(params)
        return self._with_component("actuators", index, actuator)

    def update_actuator_params(self, index: int, **updates: Any) -> Self:
        """The same robot with these fields of one actuator's params changed."""
        params = self._component("actuators", index).params
        return self.with_actuator_params(index, params.replace(**updates))

    def with_passive_element_params(self, index: int, params: Any) -> Self:
        """The same robot with other params for one passive element."""
        element = self._component("passive_elements", index).with_params(params)
        return self._with_component("passive_elements", index, element)

    def update_passive_element_params(self, index: int, **updates: Any) -> Self:
        """The same robot with these fields of one passive element's params changed."""
        params = self._component("passive_elements", index).params
        return self.with_passive_element_params(index, params.replace(**updates))

    def _input_bounds(self) -> tuple[Channels, Channels]:
        metadata = self.actuator_input_metadata
        if not metadata:
            return np.full(self.num_actuators, -np.inf), np.full(self.num_actuators, np.inf)  # type: ignore[return-value]
        lower, upper = zip(*((m.lower_bounds, m.upper_bounds) for m in metadata), strict=True)
        return jnp.concatenate(lower), jnp.concatenate(upper)

    @property
    def _num_auxiliary(self) -> int:
        return sum(actuator._num_states for actuator in self.actuators)

    def _driven(self) -> tuple[ActuatorForce, ...]:
        """Its own actuators, each with the places of its channels and states."""
        states = _slices(actuator._num_states for actuator in self.actuators)
        return tuple(
            ActuatorForce(self, actuator, channels.start, own.start)
            for (actuator, channels), own in zip(self._channels(), states, strict=True)
        )

    def _actuator_forces(self) -> tuple[ActuatorForce, ...]:
        """One that acts from outside is idle here, and only runs its effort law."""
        return tuple(copy_with(x, actuator=x.actuator._idle()) for x in self._driven())

    def _forces_from_outside(self) -> tuple[Force, ...]:
        return tuple(x.from_outside() for x in self._driven() if x.actuator._acts_from_outside)

    def _passive_sum(self, method: str, q: Coordinates, shape: tuple[int, ...]) -> Array:
        terms = (
            _as_result(element, method, getattr(element, method)(self, q), shape)
            for element in self.passive_elements
        )
        return sum(terms, jnp.zeros(shape))

    def _channels(self) -> Iterator[tuple[Actuator, slice]]:
        """Each actuator with its slice of `u`."""
        return zip(self.actuators, _slices(a.num_channels for a in self.actuators), strict=True)

    def _every_actuator(self) -> Iterator[tuple[str, Actuator, slice]]:
        """Those of any parts as well, each with the expression that gives it and its slice of u."""
        return ((f"robot.actuators[{i}]", *both) for i, both in enumerate(self._channels()))

    def _states(self, z: Auxiliary) -> list[Auxiliary]:
        """Each actuator's part of z."""
        return [z[own] for own in _slices(a._num_states for a in self.actuators)]

    def _component(self, field: str, index: int) -> Any:
        components = getattr(self, field)
        if not 0 <= as_integer("index", np.asarray(index)[()]) < len(components):
            raise IndexError(
                f"`index` counts components from 0, and this robot has {len(components)} in "
                f"`{field}`; got {index}."
            )
        return components[index]

    def _with_component(self, field: str, index: int, component: Any) -> Self:
        old = getattr(self, field)
        robot = copy_with(self, **{field: (*old[:index], component, *old[index + 1 :])})
        component.validate_for_robot(robot)
        return robot


def _slices(sizes: Iterable[int]) -> Iterator[slice]:
    return itertools.starmap(slice, itertools.pairwise(itertools.accumulate(sizes, initial=0)))


def _components(name: str, given: Any, kind: type) -> tuple:
    components = () if given is None else tuple(given) if isinstance(given, Sequence) else (given,)
    for component in components:
        if not isinstance(component, kind):
            raise TypeError(
                f"`{name}` must be one {kind.__name__} or a sequence of them; "
                f"got {type(component).__name__}."
            )
    return components
