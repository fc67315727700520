"""The part of every robot that holds its actuators and passive elements."""

import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Self

import jax.numpy as jnp
from jaxtyping import Array, Float

from soromox._checks import as_shaped
from soromox._params import copy_with
from soromox.actuation.core import Actuator, ActuatorMetadata, IdentityActuator, PassiveElement
from soromox.mechanics._spatial import Coordinates, Scalar
from soromox.systems._methods import numerical
from soromox.systems._robot_kinematics import KinematicRobot

__all__ = ["ActuatedRobot"]

Channels = Float[Array, " channels"]


class ActuatedRobot(KinematicRobot):
    """Actuators, whose channels make up `u` in their order, and passive elements."""

    actuators: tuple[Actuator, ...]
    passive_elements: tuple[PassiveElement, ...]

    _supports_threadlike: ClassVar[bool] = False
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
        return jnp.concatenate([jnp.zeros(0), *(a.coordinates(self, q) for a in self.actuators)])

    @numerical
    def actuator_velocities(self, q: Coordinates, qd: Coordinates) -> Channels:
        return jnp.concatenate([jnp.zeros(0), *(a.velocities(self, q, qd) for a in self.actuators)])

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
    ) -> Channels:
        """What the effort models make of `u`. A known `actuation_matrix` saves computing it."""
        A = actuation_matrix
        if A is not None:
            A = as_shaped("actuation_matrix", A, (self.num_dofs, self.num_actuators))
        efforts = [
            actuator.efforts(
                self, q, u[own], qd, transmission_matrix=None if A is None else A[:, own]
            )
            for actuator, own in self._channels()
        ]
        return jnp.concatenate([jnp.zeros(0), *efforts])

    @numerical
    def actuation_force(
        self, q: Coordinates, u: Channels, qd: Coordinates | None = None
    ) -> Coordinates:
        """τ_u = A(q) · efforts."""
        qd = jnp.zeros_like(q) if qd is None else qd
        return sum(
            (a._force(self, q, u[own], qd) for a, own in self._channels()), jnp.zeros_like(q)
        )

    @numerical
    def passive_elastic_force(self, q: Coordinates) -> Coordinates:
        return sum((e.elastic_force(self, q) for e in self.passive_elements), jnp.zeros_like(q))

    @numerical
    def passive_damping_matrix(self, q: Coordinates) -> Float[Array, "dof dof"]:
        return sum(
            (e.damping_matrix(self, q) for e in self.passive_elements), jnp.zeros(2 * q.shape)
        )

    @numerical
    def passive_elastic_energy(self, q: Coordinates) -> Scalar:
        return sum((e.elastic_energy(self, q) for e in self.passive_elements), jnp.zeros(()))

    def with_actuator_params(self, index: int, params: Any) -> Self:
        return self._with_component("actuators", index, params)

    def update_actuator_params(self, index: int, **updates: Any) -> Self:
        params = self._component("actuators", index).params
        return self.with_actuator_params(index, params.replace(**updates))

    def with_passive_element_params(self, index: int, params: Any) -> Self:
        return self._with_component("passive_elements", index, params)

    def update_passive_element_params(self, index: int, **updates: Any) -> Self:
        params = self._component("passive_elements", index).params
        return self.with_passive_element_params(index, params.replace(**updates))

    def _channels(self) -> Iterator[tuple[Actuator, slice]]:
        """Each actuator with its slice of `u`."""
        ends = itertools.accumulate(actuator.num_channels for actuator in self.actuators)
        for actuator, end in zip(self.actuators, ends, strict=True):
            yield actuator, slice(end - actuator.num_channels, end)

    def _component(self, field: str, index: int) -> Any:
        components = getattr(self, field)
        if not 0 <= operator.index(index) < len(components):
            raise IndexError(
                f"`index` counts components from 0, and this robot has {len(components)} in `{field}`; got {index}."
            )
        return components[index]

    def _with_component(self, field: str, index: int, params: Any) -> Self:
        component, old = self._component(field, index).with_params(params), getattr(self, field)
        robot = copy_with(self, **{field: (*old[:index], component, *old[index + 1 :])})
        component.validate_for_robot(robot)
        return robot


def _components(name: str, given: Any, kind: type) -> tuple:
    components = () if given is None else tuple(given) if isinstance(given, Sequence) else (given,)
    for component in components:
        if not isinstance(component, kind):
            raise TypeError(
                f"`{name}` must be one {kind.__name__} or a sequence of them; got {type(component).__name__}."
            )
    return components
