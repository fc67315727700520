"""Actuators and passive elements as forces of a model."""

from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from soromox._base.params import copy_with
from soromox.actuation._builtin import bound_law
from soromox.actuation._friction import Sliding, SlidingEstimate
from soromox.actuation._host import Channels, Coordinates, Host, States
from soromox.actuation._passive import states_its_stiffness
from soromox.actuation.core import Actuator, PassiveElement
from soromox.actuation.threadlike._winch import before_spring
from soromox.mechanics.interface import (
    Cut,
    Force,
    Instant,
    Linearized,
    Loading,
    LowRank,
    Scalar,
    Slope,
    State,
    StateForce,
    Sweep,
    Wrench,
    placed,
)
from soromox.native.interface import frozen

__all__ = ["CHEAP_RANK", "ActuatorForce", "PassiveForce"]

CHEAP_RANK = 24  # a slope of higher rank is found only once a step


@final
class ActuatorForce(StateForce):
    """An actuator whose channels and states begin at these places in u and z.

    A law that reads the work coordinates or has states gives a slope of low rank. Only an actuator
    with geometry of the user's own needs a dense one. Coulomb friction adds a slope of its own,
    whose rank is the number of turns, or of coordinates if that is less.
    """

    robot: Host
    actuator: Actuator
    first_channel: int = eqx.field(static=True)
    first_state: int = eqx.field(static=True)
    is_pulled_in: bool = eqx.field(static=True, default=False)  # whatever the motion is

    def in_statics(self) -> "ActuatorForce":
        return copy_with(self, is_pulled_in=True)

    @property
    def has_dense_slope(self) -> bool:
        return self.actuator._has_own_geometry

    @property
    def is_smooth(self) -> bool:
        return not (self.has_dense_slope or self._rank or self.has_dry_friction)

    @property
    def is_conservative(self) -> bool:
        actuator, law = self.actuator, before_spring(bound_law(self.actuator))
        has_feedback = law.requires_coordinate or law.requires_velocity or actuator._num_states
        return actuator.transmission._is_lossless and not (has_feedback or self.has_dense_slope)

    @property
    def has_dry_friction(self) -> bool:
        rubs = self.actuator.transmission._has_coulomb_friction
        return rubs and not (self.is_pulled_in or self.actuator._overrides("moment_matrix"))

    @property
    def is_tie(self) -> bool:
        return bool(self.actuator.effort_model.requires_coordinate)

    def of_state(self, state: State, now: Instant) -> Loading:
        u, z = self._own(now)
        if self.has_dry_friction:
            sliding, rate = self._sliding(state.q, state.qd, u, z)
            force = sliding.force()
        else:
            force, rate = self.actuator._force_and_rate(self.robot, state.q, u, state.qd, z)
        return Loading(force, rate=placed(rate, self.first_state, len(now.z)))

    def linearize(self, sweep: Sweep, now: Instant, gamma_h: Scalar) -> Linearized:
        return self.relinearize(sweep, now, gamma_h, None)

    def relinearize(
        self, sweep: Sweep, now: Instant, gamma_h: Scalar, memory: SlidingEstimate | None
    ) -> Linearized:
        if not self.has_dry_friction:
            slopes = self._slopes(sweep.state, now, gamma_h) if self._rank <= CHEAP_RANK else ()
            return Linearized(self.apply(sweep, now), slopes)
        (q, qd, _), size = sweep.state, len(sweep.state.q) + len(now.z)
        sliding, rate = self._sliding(q, qd, *self._own(now))
        loading = Loading(sliding.force(), rate=placed(rate, self.first_state, len(now.z)))
        sliding = frozen(sliding)
        estimate = sliding.estimate(memory)
        left, right = sliding.damping(estimate)
        of_friction = LowRank(placed(gamma_h * left, 0, size), placed(right, 0, size))
        slopes = *self._slopes(sweep.state, now, gamma_h, sliding), of_friction
        return Linearized(loading, slopes, sliding.linear_speed(), estimate)

    def costly_slopes(self, sweep: Sweep, now: Instant, gamma_h: Scalar) -> tuple[Slope, ...]:
        is_costly = self._rank > CHEAP_RANK and not self.has_dry_friction
        slopes = self._slopes(sweep.state, now, gamma_h) if is_costly else ()
        # The slope of friction comes from `relinearize`, so a dense slope must leave it out.
        return slopes + StateForce.costly_slopes(self.in_statics(), sweep, now, gamma_h)

    def steady_states(self, q: Coordinates, now: Instant) -> States | None:
        if not self.actuator._num_states:
            return None
        steady = self.actuator._steady_state(self.robot, q, self._own(now)[0])
        return placed(steady, self.first_state, len(now.z))

    def states_after(self, before: Coordinates, q: Coordinates, now: Instant) -> States | None:
        transmission = self.actuator.transmission
        if not transmission._num_states:
            return self.steady_states(q, now)
        (u, z), count = self._own(now), transmission._num_states
        effort = self.actuator.efforts(self.robot, q, u)
        slip = transmission._slip_after(self.robot, before, q, effort, z[-count:])
        states = self.actuator._steady_state(self.robot, q, u).at[-count:].set(slip)
        return placed(states, self.first_state, len(now.z))

    def beyond(self, cut: Cut, now: Instant) -> Wrench:
        if not self.actuator._joins_sites:
            return jnp.zeros(6)
        (q, qd, _), (u, z) = cut.sweep.state, self._own(now)
        effort = self.actuator._effort_and_rate(self.robot, q, u, qd, z)[0]
        sliding = self._sliding(q, qd, u, z)[0] if self.has_dry_friction else None
        transmission = self.actuator.transmission
        return cut.of_places(*transmission._wrenches_on_sites(self.robot, q, effort, sliding))

    @property
    def channels(self) -> slice:
        """Its entries of u."""
        return slice(self.first_channel, self.first_channel + self.actuator.num_channels)

    @property
    def states(self) -> slice:
        """Its entries of z."""
        return slice(self.first_state, self.first_state + self.actuator._num_states)

    @property
    def acts_from_outside(self) -> bool:
        return self.actuator._acts_from_outside

    def coordinate_jacobian(self, q: Coordinates) -> Float[Array, "channel dof"]:
        return self.actuator._coordinate_jacobian(self.robot, q)

    def generalized_force(
        self, q: Coordinates, u: Channels, qd: Coordinates | None, z: States | None
    ) -> Coordinates:
        """Its share of τ_u in the robot's states z, or else in its steady states.

        Without `qd` it is that of statics.
        """
        if qd is None:
            return self.in_statics().generalized_force(q, u, jnp.zeros_like(q), z)
        actuator, control = self.actuator, u[self.channels]
        if self.has_dry_friction:
            states = actuator._steady_state(self.robot, q, control) if z is None else z[self.states]
            return self._sliding(q, qd, control, states)[0].force()
        if z is None:
            return actuator._force(self.robot, q, control, qd)
        if self.acts_from_outside:
            efforts = self._outside_efforts(Instant(jnp.zeros(()), u, z))
            return actuator.transmission._force(self.robot, q, efforts)
        return actuator._force_and_rate(self.robot, q, control, qd, z[self.states])[0]

    def outside_force(self) -> Force:
        """Of an actuator that acts from outside."""
        efforts = jax.tree_util.Partial(ActuatorForce._outside_efforts, self)
        return self.actuator._outside_force(self.robot, efforts)

    def seen_from(
        self, assembly: Host, part: str, first_channel: int, first_state: int
    ) -> "ActuatorForce":
        """The same actuator from outside, in an assembly of which its robot is that part."""
        starts = first_channel + self.first_channel, first_state + self.first_state
        return ActuatorForce(assembly, self.actuator._on_part(part), *starts)

    def _outside_efforts(self, now: Instant) -> Channels:
        """The law of an actuator that acts from outside does not read the robot's motion."""
        u, z = self._own(now)
        law = self.actuator.effort_model._bound_to(self.actuator)
        return law._effort_and_rate(u, None, None, z)[0]

    def _own(self, now: Instant) -> tuple[Channels, States]:
        return now.u[self.channels], now.z[self.states]

    def _sliding(
        self, q: Coordinates, qd: Coordinates, u: Channels, z: States
    ) -> tuple[Sliding, States]:
        """Its tendons under its own input and states, and the rate of those states."""
        effort, rate = self.actuator._effort_and_rate(self.robot, q, u, qd, z)
        return Sliding.of(self.actuator.transmission._pieces(self.robot, q), qd, effort), rate

    @property
    def _num_sensed(self) -> int:
        """The work coordinates whose motion changes the efforts or the rates."""
        law, slips = self.actuator.effort_model, self.actuator.transmission._num_states
        senses = law.requires_coordinate or law.requires_velocity or slips
        return self.actuator.num_channels if senses else 0

    @property
    def _rank(self) -> int:
        return 0 if self.has_dense_slope else self._num_sensed + self.actuator._num_states

    def _slopes(
        self, state: State, now: Instant, gamma_h: Scalar, sliding: Sliding | None = None
    ) -> tuple[Slope, ...]:
        """Through the ports: the accelerations of the sensed coordinates, and the states' rates."""
        if not self._rank:
            return ()
        robot, actuator, (q, qd, _), now = frozen((self.robot, self.actuator, state, now))
        (u, z), sensed, size = self._own(now), self._num_sensed, len(q) + len(now.z)
        transmission, law = actuator.transmission, actuator.effort_model._bound_to(actuator)
        split = len(z) - transmission._num_states
        jacobian = actuator._coordinate_jacobian(robot, q) if sensed else jnp.zeros((0, len(q)))
        y = actuator._feedback(robot, q, None)[0]

        def respond(ports: Float[Array, " rank"]) -> tuple[Channels, States]:
            ydd, states = ports[:sensed], z + gamma_h * ports[sensed:]
            yd = jacobian @ qd + gamma_h * ydd
            moved = None if y is None else y + gamma_h**2 * ydd
            effort, rate = law._effort_and_rate(u, moved, yd, states[:split])
            effort = actuator._delivered_effort(robot, q, effort)
            slip_rate = transmission._slip_rate(yd, effort, states[split:])
            return effort, jnp.concatenate([rate, slip_rate])

        at_rest = jnp.zeros(self._rank)
        effort_slopes, rate_slopes = jax.jacfwd(respond)(at_rest)
        moments = lambda slip: transmission._moment_matrix_with_slip(robot, q, slip)
        A, by_slip = jax.jvp(moments, (z[split:],), (jnp.ones_like(z[split:]),))
        force_slopes = (A if sliding is None else sliding.moment_matrix()) @ effort_slopes
        if transmission._num_states:  # each channel's force depends on its own state alone
            force_slopes += placed(
                gamma_h * by_slip * respond(at_rest)[0], sensed + split, self._rank
            )
        own_states = placed(jnp.eye(len(z)), len(q) + self.first_state, size)
        left = -placed(force_slopes.T, 0, size) - rate_slopes.T @ own_states
        right = jnp.vstack([placed(jacobian, 0, size), own_states])
        return (LowRank(jnp.where(jnp.abs(left) < np.inf, left, 0.0), right),)


@final
class PassiveForce(StateForce):
    """A built-in element gives a cheap slope, and the user's own gets a dense one."""

    robot: Host
    element: PassiveElement

    @property
    def has_dense_slope(self) -> bool:
        return not states_its_stiffness(self.element)

    @property
    def is_conservative(self) -> bool:
        return not self.has_dense_slope

    @property
    def is_smooth(self) -> bool:
        return True

    def of_state(self, state: State, now: Instant) -> Loading:
        return Loading(-self.element._force(self.robot, state.q, state.qd))

    def linearize(self, sweep: Sweep, now: Instant, gamma_h: Scalar) -> Linearized:
        robot, element, q = frozen((self.robot, self.element, sweep.state.q))
        if (impedance := element._impedance(robot, q)) is None:
            blocks = jax.tree.map(lambda K: gamma_h**2 * K, element._stiffness_blocks(robot, q))
            return Linearized(self.apply(sweep, now), blocks)
        jacobian, stiffness, damping = impedance
        right = placed(jacobian, 0, len(q) + len(now.z))
        left = (gamma_h**2 * stiffness + gamma_h * damping)[:, None] * right
        return Linearized(self.apply(sweep, now), (LowRank(left, right),))
