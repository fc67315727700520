"""The wrench that a robot carries across one of its sections."""

from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from soromox.mechanics.interface import (
    PLANAR,
    Coordinates,
    Cut,
    Instant,
    Located,
    State,
    body_of,
    sweep,
)
from soromox.native.interface import take

if TYPE_CHECKING:
    from soromox.systems.base._robot import SoftRobot

__all__ = ["section_wrench"]


def section_wrench(
    robot: "SoftRobot",
    q: Coordinates,
    s: Any,
    qd: Coordinates | None,
    u: Array,
    loads: tuple,
    t: Array | None = None,
    z: Array | None = None,
) -> Float[Array, " d"]:
    """The sum of all that acts beyond the section from outside, less the rate of its momentum.

    By default t is zero, and the auxiliary states z are steady. Without `qd` it is statics.
    """
    place = body_of(robot).cut_at(s)
    model, t, n = robot._model(loads), jnp.zeros(()) if t is None else t, len(q)
    if qd is None:
        model, qd = model.in_statics(), jnp.zeros_like(q)
    if z is None:
        z = model.steady_states(q, Instant(t, u, jnp.zeros(robot._num_auxiliary)))
    y, now = jnp.concatenate([q, qd, z]), Instant(t, u, z)
    swept = sweep(model.chain, State(q, qd, model.vector_field(t, y, u)[n : 2 * n]))
    cut = Cut(swept, *place)

    wrench = sum((force.beyond(cut, now) for force in model.forces), -cut.inertial())
    if model.has_loops:
        wrench += model.constraints[0].beyond(cut, t, model.multipliers(t, y, u))
    wrench = take(Located.of(swept, body_of(robot).places([s])).poses(), 0).wrench_to_child(wrench)
    return wrench[PLANAR] if robot.is_planar else wrench
