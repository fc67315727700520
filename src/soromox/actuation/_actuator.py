"""An actuator, which joins a transmission and an effort model."""

from collections.abc import Callable
from typing import TYPE_CHECKING, ClassVar, Self

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from soromox._base.checks import as_float, as_shaped, check_type
from soromox._base.params import copy_with
from soromox.actuation._component import Component
from soromox.actuation._effort_model import DirectEffort, EffortModel
from soromox.actuation._host import (
    PER_CHANNEL,
    Channels,
    Coordinates,
    Host,
    MomentMatrix,
    States,
    as_coordinates,
    as_result,
)
from soromox.actuation._metadata import ActuatorMetadata
from soromox.actuation._transmission import Transmission, checked_moment_matrix
from soromox.mechanics.interface import Force, Instant

__all__ = ["Actuator", "AnyLawActuator"]


class Actuator(Component):
    """A transmission driven by an effort model.

    A subclass supplies `transmission`, `effort_model`, `params` and `metadata`, each a property or
    a field, and `with_params`.
    """

    if TYPE_CHECKING:

        @property
        def transmission(self) -> Transmission: ...

        @property
        def effort_model(self) -> EffortModel: ...

        @property
        def metadata(self) -> ActuatorMetadata: ...

    else:
        transmission: eqx.AbstractVar[Transmission]
        effort_model: eqx.AbstractVar[EffortModel]
        metadata: eqx.AbstractVar[ActuatorMetadata]

    # Whether it pulls across free space, as a cable does, and not along the inside of the body.
    _joins_sites: ClassVar[bool] = False

    @property
    def num_channels(self) -> int:
        return self.transmission.num_channels

    def coordinates(self, robot: Host, q: Coordinates) -> Channels:
        """The work coordinates y(q)."""
        transmission = self.transmission
        y = transmission.coordinates(robot, as_float("q", q))
        return as_result(transmission, "coordinates", y, (self.num_channels,))

    def velocities(self, robot: Host, q: Coordinates, qd: Coordinates) -> Channels:
        """ẏ = Aᵀq̇."""
        return self.transmission.velocities(robot, as_float("q", q), as_float("qd", qd))

    def moment_matrix(self, robot: Host, q: Coordinates) -> MomentMatrix:
        """A = (∂y/∂q)ᵀ."""
        return checked_moment_matrix(self.transmission, robot, as_float("q", q))

    def efforts(
        self,
        robot: Host,
        q: Coordinates,
        control: Channels,
        qd: Coordinates | None = None,
        *,
        transmission_matrix: MomentMatrix | None = None,
    ) -> Channels:
        """e(u, y, ẏ), at rest if `qd` is missing, and with the law's states at their steady values.

        A `transmission_matrix` stands in for A in ẏ, unless friction makes the two differ.
        """
        count, A = self.num_channels, transmission_matrix
        q = as_coordinates("q", q, robot)
        qd = None if qd is None else as_shaped("qd", qd, q.shape, "like `q`")
        control = as_shaped("control", control, (count,), PER_CHANNEL)
        if A is not None:
            A = as_shaped("transmission_matrix", A, (len(q), count), "coordinates by channels")
        model = self.effort_model._bound_to(self)
        effort = model.effort(control, *self._feedback(robot, q, qd, A))
        return self._delivered_effort(robot, q, as_result(model, "effort", effort, (count,)))

    def _delivered_effort(self, robot: Host, q: Coordinates, effort: Channels) -> Channels:
        """What the actuator's own body makes of the law's effort."""
        return effort

    def _feedback(
        self, robot: Host, q: Coordinates, qd: Coordinates | None, A: MomentMatrix | None = None
    ) -> tuple[Channels | None, Channels | None]:
        """y and ẏ, as far as the law asks for them."""
        model = self.effort_model
        y = self._law_coordinates(robot, q) if model.requires_coordinate else None
        if not model.requires_velocity:
            return y, None
        if qd is None:
            return y, jnp.zeros(self.num_channels)
        if A is not None and self.transmission._is_lossless:
            return y, qd @ A
        return y, self.velocities(robot, q, qd)

    def _lengths(self, robot: Host, q: Coordinates) -> Channels:
        """The length [m] of each tendon or muscle. Other actuators give their work coordinates."""
        return self.coordinates(robot, q)

    def _law_coordinates(self, robot: Host, q: Coordinates) -> Channels:
        return self.coordinates(robot, q)

    def _coordinate_jacobian(self, robot: Host, q: Coordinates) -> Float[Array, "channel dof"]:
        if self.transmission._is_lossless:
            return self.moment_matrix(robot, q).T
        return self.transmission._coordinate_jacobian(robot, q)

    def _force(
        self, robot: Host, q: Coordinates, control: Channels, qd: Coordinates | None
    ) -> Coordinates:
        """τ = A e. The matrix is formed at most once, and only if something needs it."""
        if self.effort_model.requires_velocity or self._overrides("moment_matrix"):
            A = self.moment_matrix(robot, q)
            return A @ self.efforts(robot, q, control, qd, transmission_matrix=A)
        return self.transmission._force(robot, q, self.efforts(robot, q, control, qd))

    @property
    def _num_states(self) -> int:
        """Those of the law, and then those of the transmission."""
        return self.effort_model._num_states(self.num_channels) + self.transmission._num_states

    def _steady_state(self, robot: Host, q: Coordinates, control: Channels) -> States:
        settled = self.effort_model._bound_to(self)._steady_state(
            control, self._feedback(robot, q, None)[0]
        )
        return jnp.concatenate([settled, jnp.ones(self.transmission._num_states)])

    def _effort_and_rate(
        self, robot: Host, q: Coordinates, control: Channels, qd: Coordinates | None, state: States
    ) -> tuple[Channels, States]:
        """The effort in this state, and the rate of the law's part of the state."""
        own = state[: self.effort_model._num_states(self.num_channels)]
        if not len(own):
            return self.efforts(robot, q, control, qd), own
        if self._overrides("efforts"):
            raise TypeError(
                f"{type(self).__name__} overrides `efforts`, which cannot see the states of its "
                "`effort_model`. Move that code into a law, and join the two in an EffortChain."
            )
        law = self.effort_model._bound_to(self)
        effort, rate = law._effort_and_rate(control, *self._feedback(robot, q, qd), own)
        return self._delivered_effort(robot, q, effort), rate

    def _force_and_rate(
        self, robot: Host, q: Coordinates, control: Channels, qd: Coordinates, state: States
    ) -> tuple[Coordinates, States]:
        """τ in this state, and the state's rate."""
        if not self._num_states:
            return self._force(robot, q, control, qd), state
        effort, rate = self._effort_and_rate(robot, q, control, qd, state)
        force, slip = self.transmission._force_and_rate(robot, q, qd, effort, state[len(rate) :])
        if self._overrides("moment_matrix"):
            force = self.moment_matrix(robot, q) @ effort
        return force, jnp.concatenate([rate, slip])

    @property
    def _has_own_geometry(self) -> bool:
        """Whether the user's code, of whose slope nothing is known, makes a part of the force."""
        custom = self._overrides("moment_matrix") or self._overrides("efforts")
        return custom or self.transmission._is_stiff

    @property
    def _acts_from_outside(self) -> bool:
        """Whether the world takes its reaction, so that it has to know where the robot is."""
        return False

    def _without_outside_force(self) -> Self:
        """Without any force from outside."""
        return self

    def _on_part(self, name: str) -> Self:
        """One that acts from outside, as the assembly sees it in which its robot has that name."""
        raise NotImplementedError

    def _outside_force(self, robot: Host, efforts: Callable[[Instant], Channels]) -> Force:
        raise NotImplementedError

    def _overrides(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(Actuator, method)


class AnyLawActuator(Actuator):
    """An actuator whose effort law is for the user to choose."""

    _law: EffortModel | None  # None stands for `DirectEffort`, and is quicker to flatten

    @property
    def effort_model(self) -> EffortModel:
        return DirectEffort() if self._law is None else self._law

    def with_effort_model(self, model: EffortModel) -> Self:
        """The same actuator with this law in place of its own. An `EffortChain` joins several."""
        check_type("model", model, EffortModel)
        model._bound_to(self)
        return copy_with(self, _law=None if type(model) is DirectEffort else model)
