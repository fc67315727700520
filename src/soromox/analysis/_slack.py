"""Inputs that have no effect: those of slack tendons, and those beyond a saturation.

A search by derivatives cannot leave such a range. So it keeps each input on the edge at which its
effect starts, and takes that edge as a constraint.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from soromox.actuation import (
    Actuator,
    Cable,
    DirectEffort,
    EffortChain,
    FirstOrderLag,
    Saturation,
    ThreadlikeActuator,
)
from soromox.actuation._builtin import bound_law
from soromox.actuation.threadlike._winch import before_spring
from soromox.analysis._descent import BoundedDescent, Quadratic, Search
from soromox.mechanics._spatial import Coordinates
from soromox.systems import SoftRobot
from soromox.systems._input_ranges import as_bounds
from soromox.systems._models import actuation_of
from soromox.systems._statics._balance import Channels, diagonal, precision, solve

__all__ = ["TautDescent", "Tensions", "effective_bounds", "is_wound", "taken_up", "wound_tendons"]

Mask = Bool[Array, " channels"]

# A tendon is taken up by this many rounding errors of its length more than it needs, so that its
# derivatives are those of a taut one.
_MARGIN = 64
_NEWTON_STEPS = 4  # to invert the law of a motor; the built-in laws need one


def is_wound(actuator: Any) -> bool:
    return (
        isinstance(actuator, ThreadlikeActuator | Cable) and actuator.params.stiffness is not None
    )


def wound_tendons(robot: SoftRobot) -> list[tuple[Actuator, slice]]:
    """Each actuator of that kind, with its slice of u."""
    return [(x, own) for _, x, own in actuation_of(robot).every_actuator() if is_wound(x)]


def effective_bounds(robot: SoftRobot) -> tuple[Channels, Channels]:
    """The actuators' bounds, narrowed to where a `Saturation` of the input sets in."""
    lower, upper = as_bounds("bounds", None, robot)
    for _, actuator, own in actuation_of(robot).every_actuator():
        law = bound_law(actuator)
        for part in law.models if isinstance(law, EffortChain) else (law,):
            if isinstance(part, Saturation):
                limits = jnp.stack([part.lower_bounds, part.upper_bounds])  # type: ignore[list-item]
                least, most = jnp.clip(limits, lower[own], upper[own])
                lower = jnp.asarray(lower).at[own].set(least)
                upper = jnp.asarray(upper).at[own].set(most)
            elif not isinstance(part, DirectEffort | FirstOrderLag):  # At rest, these pass u on.
                break
    return lower, upper


def taken_up(robot: SoftRobot, u: Channels, q: Coordinates) -> Channels:
    """The input that makes the slack tendons just taut in the shape q, as far as bounds allow."""
    u, margins, (lower, upper) = jnp.asarray(u), _margins(robot), effective_bounds(robot)
    shortening = actuation_of(robot).shortenings(q)
    for actuator, own in wound_tendons(robot):
        box = lower[own], upper[own]
        u = u.at[own].set(_just_taut(actuator, u[own], shortening[own], margins[own], box))
    return u


def _margins(robot: SoftRobot) -> Channels:
    return _MARGIN * precision(1) * jnp.abs(robot.actuator_coordinates(jnp.zeros(robot.num_dofs)))


def _just_taut(
    tendons: Actuator, u: Channels, shortening: Channels, margin: Channels, box: tuple
) -> Channels:
    motor, stiffness = before_spring(bound_law(tendons)), tendons.params.stiffness
    needed = shortening + margin
    if (pretension := getattr(tendons.params, "pretension", None)) is not None:
        needed -= pretension / jnp.where(stiffness > 0, stiffness, np.inf)
    wound_in = lambda u: motor.effort(u, shortening, jnp.zeros_like(u))
    before, found = wound_in(u), u
    is_slack = before < needed
    for _ in range(_NEWTON_STEPS):
        length, slope = jax.jvp(wound_in, (found,), (jnp.where(is_slack, 1.0, 0 * u),))
        moves = is_slack & (slope != 0)
        found += jnp.where(moves, (needed - length) / jnp.where(moves, slope, 1.0), 0.0)
        found = jnp.where(found < box[0], box[0], jnp.where(found > box[1], box[1], found))
    # A law of the user's own may resist inversion, or couple its channels. No tension may change.
    change = jnp.maximum(wound_in(found), needed) - jnp.maximum(before, needed)
    return jnp.where(jnp.all(jnp.abs(change) <= margin), found, u)


class Tensions(NamedTuple):
    """What an evaluation tells `TautDescent`, as the field `tensions` of its carry."""

    u: Channels  # with the slack taken up
    value: Channels  # zero if just taut; infinite for a channel that is no wound tendon
    jacobian: Float[Array, "channels channels"]
    is_idle: Mask  # whether it has no tension, or is about to lose it

    @staticmethod
    def of(robot: SoftRobot, u: Channels, efforts: Channels, jacobian: Array) -> "Tensions":
        value, margins = u + np.inf, _margins(robot)
        for actuator, own in wound_tendons(robot):
            is_just_taut = efforts[own] <= 2 * actuator.params.stiffness * margins[own]
            value = value.at[own].set(jnp.where(is_just_taut, 0.0, efforts[own]))
        return Tensions(u, value, jacobian, value == 0)

    @staticmethod
    def unknown(u: Channels) -> "Tensions":
        return Tensions(u, u + np.inf, jnp.zeros(2 * u.shape), jnp.zeros(u.shape, bool))


class TautDescent(BoundedDescent):
    """Its steps also keep the linearized tensions from falling below zero."""

    def step(  # type: ignore[override]
        self, fn: Any, y: Channels, carry: Any, options: dict, old: Search, tags: Any
    ) -> tuple[Channels, Search, Quadratic]:
        # The plain descent judges the trial and sets the damping. Its next step is replaced.
        _, search, evaluated = super().step(fn, y, carry, options, old, tags)
        model, damping = search.model, search.damping
        u, tensions, jacobian, _ = model.carry.tensions
        lower, upper, max_step = options["lower"], options["upper"], options["max_step"]
        step, is_held = _least_in_polytope(
            model.hessian + damping * jnp.diag(model.weights),
            model.gradient,
            jnp.vstack([np.eye(len(u)), jacobian]),
            jnp.concatenate([jnp.maximum(lower - u, -max_step), -tensions]),
            jnp.concatenate([jnp.minimum(upper - u, max_step), tensions + np.inf]),
        )
        is_on_wall, is_idle = jnp.split(is_held, 2)
        # What the linearization leaves out would put idle tendons under tension, so let them out.
        stride = jnp.where(tensions < np.inf, jnp.abs(step), 0.0).max()
        trial = jnp.clip(u + step - jnp.where(is_idle, stride, 0.0), lower, upper)
        rounding = precision(3 / 4) * (jnp.abs(u) + jnp.abs(step))
        for bound in lower, upper:  # Rounding must not leave an input beside its bound.
            trial = jnp.where(is_on_wall & (jnp.abs(trial - bound) <= rounding), bound, trial)

        fall = -step @ (model.gradient + model.hessian @ step / 2)
        held_back = (damping < 0.875 * old.damping) & (damping * model.weights @ step**2 > fall / 4)
        done = ~(fall > self.rtol * search.cost + self.atol) & ~held_back
        marked = model.carry.tensions._replace(is_idle=is_idle | (tensions == 0))
        model = model._replace(carry=model.carry._replace(tensions=marked))
        return (
            trial,
            search._replace(best=u, model=model, predicted_fall=fall, done=done),
            evaluated,
        )


class _WorkingSet(NamedTuple):
    d: Channels
    side: Float[Array, " rows"]  # −1 for a row that is held at its lower limit, 1 at its upper
    has_changed: Bool[Array, ""]
    rounds: Array | int


def _least_in_polytope(
    H: Array, g: Channels, C: Float[Array, "rows channels"], lower: Array, upper: Array
) -> tuple[Channels, Bool[Array, " rows"]]:
    """The minimum of gᵀd + ½ dᵀH d with lower ≤ C d ≤ upper, and which rows hold it back.

    It is the primal active-set method from d = 0 (Nocedal and Wright, section 16.5).
    """
    has_effect = diagonal(H) > 0
    scale = jnp.where(has_effect, jax.lax.rsqrt(jnp.where(has_effect, diagonal(H), 1.0)), 0.0)
    H = scale[:, None] * H * scale + jnp.diag(jnp.where(has_effect, precision(1), 1.0))
    g, C = scale * g, C * scale
    norms = jnp.linalg.norm(C, axis=1)
    norms = jnp.where(norms > 0, norms, 1.0)
    C, lower, upper, index = C / norms[:, None], lower / norms, upper / norms, np.arange(len(C))

    def improve(state: _WorkingSet) -> _WorkingSet:
        # Move toward the minimum along the rows that are held, as far as the first other limit.
        is_held = state.side != 0
        held = jnp.where(is_held[:, None], C, 0.0)
        system = jnp.block([[H, held.T], [held, jnp.diag(jnp.where(is_held, 0.0, 1.0))]])
        solution = solve(system, jnp.concatenate([-g - H @ state.d, jnp.zeros(len(C))]))
        move, multipliers = jnp.split(solution, [len(g)])
        rate = C @ move
        # A row that depends on those that are held changes only by rounding.
        can_block = ~is_held & (jnp.abs(rate) > precision(3 / 4) * jnp.abs(move).max())
        room = jnp.maximum((jnp.where(rate > 0, upper, lower) - C @ state.d) / rate, 0.0)
        room = jnp.where(can_block & (is_held.sum() < has_effect.sum()), room, np.inf)
        blocked = (index == jnp.argmin(room)) & (room < 1)
        # If no limit was met, release the row that is pulled hardest away from its own.
        pull = jnp.where(blocked.any() | (lower == upper), 0.0, -state.side * multipliers)
        released = (index == jnp.argmax(pull)) & (pull > 0)
        side = jnp.where(blocked, jnp.sign(rate), jnp.where(released, 0.0, state.side))
        d = state.d + jnp.minimum(room.min(), 1.0) * move
        return _WorkingSet(d, side, (blocked | released).any(), state.rounds + 1)

    goes_on = lambda state: state.has_changed & (state.rounds < 4 * len(C) + 4)
    start = _WorkingSet(jnp.zeros_like(g), jnp.zeros_like(lower), jnp.array(True), 0)
    found = jax.lax.while_loop(goes_on, improve, start)
    return scale * found.d, found.side != 0
