"""Inputs that have no effect: those of slack tendons, and those beyond a saturation.

A search by derivatives cannot leave such a range. So it keeps each input on the edge at which its
effect starts, and takes that edge as a constraint.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from soromox._base.numerics import precision
from soromox.actuation import (
    Actuator,
    Cable,
    DirectEffort,
    EffortChain,
    FirstOrderLag,
    Saturation,
    ThreadlikeActuator,
)
from soromox.actuation.interface import before_spring, bound_law
from soromox.mechanics.interface import Coordinates
from soromox.native.interface import filtered_jit
from soromox.systems import SoftRobot
from soromox.systems.interface import Bounds, actuation_of, as_bounds
from soromox.systems.statics.interface import Channels

__all__ = [
    "effective_bounds",
    "taken_up",
    "taut_tensions",
    "wound_channels",
    "wound_for_shapes",
    "wound_to",
]

# A tendon is taken up by this many rounding errors of its length more than it needs, so that its
# derivatives are those of a taut one.
_MARGIN = 64
_NEWTON_STEPS = 4  # to invert the law of a motor; the built-in laws need one


def wound_channels(robot: SoftRobot) -> Bool[np.ndarray, " channels"]:
    """Whether each input is the length that a winch has taken in."""
    is_wound = np.zeros(robot.num_actuators, bool)
    for _, own in _wound_tendons(robot):
        is_wound[own] = True
    return is_wound


def effective_bounds(robot: SoftRobot) -> Bounds:
    """The actuators' bounds, narrowed to where a `Saturation` of the input sets in."""
    lower, upper = map(jnp.asarray, as_bounds("bounds", None, robot))
    for _, actuator, own in actuation_of(robot).every_actuator():
        law = bound_law(actuator)
        for part in law.models if isinstance(law, EffortChain) else (law,):
            if isinstance(part, Saturation):
                limits = jnp.stack([part.lower_bounds, part.upper_bounds])  # type: ignore[list-item]
                least, most = jnp.clip(limits, lower[own], upper[own])
                lower, upper = lower.at[own].set(least), upper.at[own].set(most)
            elif not isinstance(part, DirectEffort | FirstOrderLag):  # At rest, these pass u on.
                break
    return Bounds(lower, upper)


def taut_tensions(robot: SoftRobot) -> Channels:
    """The tension [N] at which each wound tendon is just taut; −∞ for the other channels."""
    tensions = jnp.full(robot.num_actuators, -np.inf)
    if tendons := _wound_tendons(robot):
        lengths = jnp.abs(robot.actuator_coordinates(jnp.zeros(robot.num_dofs)))
    for actuator, own in tendons:
        stretch = _MARGIN * precision(1) * lengths[own]
        tensions = tensions.at[own].set(actuator.params.stiffness * stretch)
    return tensions


def taken_up(robot: SoftRobot, u: Channels, q: Coordinates) -> Channels:
    """The input that makes the slack tendons just taut in the shape q, as far as bounds allow."""
    return wound_to(robot, u, q, taut_tensions(robot), only_tightens=True)


@filtered_jit
def wound_for_shapes(
    robot: SoftRobot, us: Float[ArrayLike, "n channels"], qs: Float[ArrayLike, "n dof"]
) -> Float[Array, "n channels"]:
    """With the winches just taut in these shapes. Random lengths would crush a robot."""
    taut = taut_tensions(robot)
    return jax.vmap(lambda u, q: wound_to(robot, u, q, taut, only_tightens=False))(us, qs)


def wound_to(
    robot: SoftRobot, u: Channels, q: Coordinates, tensions: Channels, only_tightens: ArrayLike
) -> Channels:
    """u, with the winches set for these tensions in the shape q, as far as bounds allow.

    A negative tension leaves a tendon slack. A winch that `only_tightens` lets nothing out.
    """
    if not (tendons := _wound_tendons(robot)):
        return u
    u, (lower, upper) = jnp.asarray(u), effective_bounds(robot)
    shortening = actuation_of(robot).shortenings(q)
    only_tightens = jnp.broadcast_to(only_tightens, u.shape)
    for actuator, own in tendons:
        box = Bounds(lower[own], upper[own])
        wanted = shortening[own], tensions[own], only_tightens[own]
        u = u.at[own].set(_inverted_law(actuator, u[own], *wanted, box))
    return u


def _wound_tendons(robot: SoftRobot) -> list[tuple[Actuator, slice]]:
    """Each actuator of that kind, with its slice of u."""
    return [(x, own) for _, x, own in actuation_of(robot).every_actuator() if _is_wound(x)]


def _is_wound(actuator: Any) -> bool:
    return (
        isinstance(actuator, ThreadlikeActuator | Cable) and actuator.params.stiffness is not None
    )


def _inverted_law(
    tendons: Actuator,
    u: Channels,
    shortening: Channels,
    tensions: Channels,
    only_tightens: Bool[Array, " channels"],
    box: Bounds,
) -> Channels:
    """Newton's method on the law of the motors, from the input to the length taken in."""
    motor, stiffness = before_spring(bound_law(tendons)), tendons.params.stiffness
    if (pretension := getattr(tendons.params, "pretension", None)) is not None:
        tensions = tensions - pretension
    needed = shortening + tensions / jnp.where(stiffness > 0, stiffness, np.inf)
    wound_in = lambda u: motor.effort(u, shortening, jnp.zeros_like(u))
    before, found = wound_in(u), u
    is_wanted = (before < needed) | ~only_tightens
    for _ in range(_NEWTON_STEPS):
        length, slope = jax.jvp(wound_in, (found,), (jnp.where(is_wanted, 1.0, 0 * u),))
        moves = is_wanted & (slope != 0)
        found = box.clip(found + jnp.where(moves, needed - length, 0) / jnp.where(moves, slope, 1))
    # A law of the user's own may resist inversion, or couple its channels.
    needed = jnp.where(is_wanted, needed, before)
    rounding = _MARGIN * precision(1) * jnp.abs(needed)
    is_nearer = jnp.abs(wound_in(found) - needed) <= jnp.abs(before - needed) + rounding
    return jnp.where(jnp.all(is_nearer), found, u)
