"""How the solver measures errors: relative to the size of the motion so far."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from soromox.mechanics.interface import (
    Chain,
    Coordinates,
    Scalar,
    State,
    States,
    StateVector,
    Unknowns,
    diagonals,
    mass_diagonal,
    sweep,
)

__all__ = [
    "CONTACT_LIFETIME",
    "LONGEST_LIFETIME",
    "BodySizes",
    "Scale",
    "norm",
    "rounding",
    "sizes_of",
]

_SHORTEST_LIFETIME, LONGEST_LIFETIME = 0.01, 1.0  # [s]
CONTACT_LIFETIME = 0.1  # of the time for which an error in a velocity would last without contact
_EARTH_GRAVITY = 9.81  # [m/s²]
_FREE_STEPS = 300  # whose errors may pile up before the tolerance tightens
_TIGHTEST = 3e-7  # to which it tightens


def norm(x: Array) -> Scalar:
    return jnp.sqrt(jnp.sum(x * x))


def rounding(x: Array) -> float:
    """The relative error that a computation in the precision of x cannot get under."""
    return 50 * float(jnp.finfo(x.dtype).eps)


class BodySizes(NamedTuple):
    """The sizes by which errors are measured."""

    # How far the body moves, RMS, per unit of each coordinate [m]. In an assembly the body is the
    # coordinate's own part and what that carries, so that a light finger counts beside a heavy arm.
    motion_per_unit: Coordinates
    whole_motion_per_unit: Coordinates  # the same for the whole robot
    # The time [s] for which an error in each rate lasts before the springs or dampers stop it.
    error_lifetime: Coordinates
    decay_rate: Scalar  # [1/s] at which the dampers take the slowest vibration's energy away
    retardation: Scalar  # the least ratio of damping to stiffness [s]
    length: Scalar
    mass: Scalar
    gravity: Scalar  # [m/s²]

    @property
    def falling_speed(self) -> Scalar:
        """√(g L), under at least the Earth's gravity. The speeds of contact scale with it."""
        return jnp.sqrt(jnp.maximum(self.gravity, _EARTH_GRAVITY) * self.length)


def sizes_of(chain: Chain, q: Coordinates, is_momentary: bool = False) -> BodySizes:
    """For a motion that starts at q; or just for that moment, which differs if rods slide."""
    if not chain.runs:
        zero, one = jnp.zeros(()), jnp.ones(())
        return BodySizes(q, q, q, zero + np.inf, zero, one, one, zero)
    sizes = jnp.stack([chain.extent, chain.total_mass()])
    length, mass = jnp.where(sizes > 0, sizes, 1.0)
    q = q if is_momentary else chain.usual(q)
    inertia, swung = mass_diagonal(sweep(chain, State.at_rest(q)))
    stiffness, damping = diagonals(chain, q if is_momentary else None)
    if (shape := chain.sliding) is not None:
        # The twist of a rod that is about to be bent counts as if it were.
        reach = shape.bundle.modes.split(q).exposed.max() * shape.bundle.angle_per_unit()
        swung = jnp.maximum(swung, mass * reach**2 / 10)
    resistance = jnp.sqrt(jnp.abs(stiffness) * inertia) + jnp.abs(damping)
    error_lifetime = jnp.where(resistance > 0, inertia / resistance, LONGEST_LIFETIME)
    vibrates = (stiffness > 0) & (inertia > 0)
    least = lambda ratios: jnp.min(jnp.append(jnp.where(vibrates, jnp.abs(ratios), np.inf), np.inf))
    motion_per_unit = whole_motion_per_unit = jnp.sqrt(jnp.maximum(inertia, 0.1 * swung) / mass)
    if chain.carried_mass is not None:
        motion_per_unit *= jnp.sqrt(
            mass / jnp.where(chain.carried_mass > 0, chain.carried_mass, mass)
        )
    return BodySizes(
        motion_per_unit=motion_per_unit,
        whole_motion_per_unit=whole_motion_per_unit,
        error_lifetime=error_lifetime,
        decay_rate=least(damping / inertia),
        retardation=least(damping / stiffness),
        length=length,
        mass=mass,
        gravity=norm(chain.gravity),
    )


class Scale(NamedTuple):
    """The size of a change in q is the distance by which it moves the body.

    A plain norm of the state would chase shear waves that move nothing. Each first-order state has
    a size of its own.
    """

    body: BodySizes
    origin: Coordinates
    displacement: Scalar  # the largest so far, from the origin
    states: States  # the largest of each so far
    age: Scalar  # the time since the start
    lasting_steps: Scalar  # how many steps have left errors that the dampers have not yet removed
    recent_steps: Scalar  # how many steps the last `_SHORTEST_LIFETIME` or so has taken
    touches: Scalar  # 1 if the last step had contact, and else 0. A float fits on a `Stack`.

    @staticmethod
    def at(body: BodySizes, y: StateVector) -> "Scale":
        n, zero = len(body.motion_per_unit), jnp.zeros((), y.dtype)
        return Scale(
            body,
            y[:n],
            1e-6 * body.length,
            jnp.abs(y[2 * n :]),
            age=zero,
            lasting_steps=zero,
            recent_steps=zero,
            touches=zero,
        )

    def including(self, y: StateVector) -> "Scale":
        n = len(self.origin)
        moved = jnp.minimum(self.distance(y[:n] - self.origin), self.body.length)
        return self._replace(
            displacement=jnp.maximum(self.displacement, moved),
            states=jnp.maximum(self.states, jnp.abs(y[2 * n :])),
        )

    def after_step(self, h: Scalar, is_disturbed: Array | bool) -> "Scale":
        """While contact disturbs the motion, it also takes earlier errors out of it."""
        kept = (
            1 / (1 + h * self.body.decay_rate) * jnp.where(is_disturbed, 1 - 1 / _FREE_STEPS, 1.0)
        )
        return self._replace(
            age=self.age + h,
            lasting_steps=kept * self.lasting_steps + 1,
            recent_steps=self.recent_steps / (1 + h / _SHORTEST_LIFETIME) + 1,
        )

    def tightened(self, tolerance: Scalar) -> Scalar:
        """The tolerance for the next step. Without damping, the errors of all steps pile up."""
        share = _FREE_STEPS / (self.lasting_steps + 1)
        return jnp.minimum(tolerance, jnp.maximum(share * tolerance, _TIGHTEST))

    def distance(self, change: Coordinates) -> Scalar:
        return norm(self.body.motion_per_unit * change)

    @property
    def duration(self) -> Scalar:
        """The time [s] over which errors in the rates have had an effect."""
        return jnp.clip(self.age, _SHORTEST_LIFETIME, LONGEST_LIFETIME)

    def error_lifetimes(self, h: Scalar, share: Scalar | float = 1.0) -> Coordinates:
        """For how long an error in each rate goes on moving its coordinate."""
        return jnp.maximum(share * jnp.minimum(self.body.error_lifetime, self.duration), h / 2)

    def state_sizes(self) -> States:
        """The sizes by which the first-order states are judged. None is zero."""
        return self.states + 1e-3 * jnp.max(self.states, initial=1e-3)

    def weights(self, y: StateVector, tolerance: Scalar) -> Unknowns:
        """Weights for errors in [q, z]. A `norm` of 1 is the tolerance, or else rounding."""
        floor = rounding(y) * (self.distance(y[: len(self.origin)]) + self.displacement)
        per_metre = 1 / (tolerance * self.displacement + floor)
        per_state = 1 / ((tolerance + rounding(y)) * self.state_sizes())
        return jnp.concatenate([self.body.motion_per_unit * per_metre, per_state])
