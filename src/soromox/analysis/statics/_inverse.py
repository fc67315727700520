"""The input that holds places of the robot at their targets."""

from collections.abc import Sequence
from typing import Any

import equinox as eqx
import equinox.internal as eqxi
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool

from soromox._base.checks import as_switch
from soromox._base.printing import fields_text
from soromox.analysis.statics._feeding import fed_toward, with_scattered_servos
from soromox.analysis.statics._goal import Goal, tolerance
from soromox.analysis.statics._input_derivatives import with_derivatives
from soromox.analysis.statics._input_descent import Start
from soromox.analysis.statics._input_search import Found, search
from soromox.analysis.statics._targets import Targets
from soromox.analysis.statics._winding import wound_for_shapes
from soromox.mechanics.interface import Coordinates, Scalar, Site, body_of
from soromox.native.interface import choose, filtered_jit, frozen, joined, row, take
from soromox.systems import SoftRobot
from soromox.systems.statics.interface import Channels, as_vector

__all__ = ["Reach", "inverse_statics"]

_STARTS = 16  # further ones, if the search from rest has failed


class Reach(eqx.Module):
    """An input, and where it holds the robot. Along a path, each field has a row for each target.

    Attributes:
        error: The greatest distance that is left to a target [m]; infinite if no equilibrium was
            found.
        reached: Whether all misses are within about a millionth of the robot's length or of a
            radian, with `min_effort` and the `clearance` kept.
        angle: The greatest angle that is left to a direction or an orientation [rad].
        stable: Whether the robot stays in that shape.
    """

    u: Channels
    q: Coordinates
    error: Scalar
    reached: Bool[Array, ""]
    angle: Scalar | None = None
    stable: Bool[Array, ""] | None = None

    def __repr__(self) -> str:
        return fields_text(self, u="", q="", error="m", angle="rad", reached="", stable="")


def inverse_statics(
    robot: SoftRobot,
    target: ArrayLike | None = None,
    *,
    s: ArrayLike | Site | Sequence[ArrayLike | Site] | None = None,
    direction: ArrayLike | None = None,
    orientation: ArrayLike | None = None,
    along_path: bool = False,
    loads: Any = (),
    u0: ArrayLike | None = None,
    min_effort: ArrayLike | None = None,
    avoid: Any = (),
    clearance: ArrayLike = 0.0,
) -> Reach:
    """The input within the actuators' bounds that brings the place `s` nearest to its targets.

    Of several such inputs it gives that with the least sum of squared efforts. A miss by a radian
    counts as much as one by the robot's length. Derivatives are those of an implicit function.

    Args:
        target: A position in the world.
        s: The place, by default the tip. With several, each target has a row for each.
        direction: Of the backbone's axis there, in the world.
        orientation: Of the frame there, as a rotation matrix.
        along_path: Whether the targets have a leading axis over a path. Each row then starts from
            the answer to the one before, and so stays on one branch of equilibria.
        u0: Where a local search starts. Without it, the search starts from rest. If that misses or
            ends in an unstable shape, it is repeated from many bent shapes. A
            `Concentric` starts fed out toward the target. The effort of its servos is how far they
            move from the start.
        min_effort: The least tension of all tendons [N], or the least effort of each channel.
        avoid: One or a sequence of obstacles, as for `Contact`, that the whole body keeps clear of.
            That and `min_effort` go before the target.
        clearance: The least distance [m] from the body's surface to those obstacles.
    """
    along_path = as_switch("along_path", along_path)
    aims = dict(s=s, target=target, direction=direction, orientation=orientation)
    limits = dict(min_effort=min_effort, avoid=avoid, clearance=clearance)
    goal, path = Goal.of(robot, loads, along_path=along_path, **aims, **limits), None
    if along_path:
        goal, path = goal._replace(targets=take(goal.targets, 0)), goal.targets
    guess = None if u0 is None else as_vector(robot, "u0", u0, "u")
    if body_of(robot).has_sliding_rods:
        start = fed_toward(robot, goal.targets) if guess is None else guess
        goal = goal._replace(servo_start=frozen(start))
    return _solve(goal, guess, path)


@filtered_jit
def _solve(goal: Goal, guess: Channels | None, path: Targets | None) -> Reach:
    first = search(goal, _first_start(goal, guess))
    if guess is None:
        first = _from_many_starts(frozen(goal), first)
    if path is None:
        return _reach(goal, first)

    def to_row(before: Found, targets: Targets) -> tuple[Found, Reach]:
        own = goal._replace(targets=targets)
        found = search(own, Start.after(before.u, before.q, before.unit))
        return found, _reach(own, found)

    return jax.lax.scan(to_row, first, path)[1]


def _first_start(goal: Goal, guess: Channels | None) -> Start:
    robot = goal.balance.robot
    guess, q = goal.servo_start if guess is None else guess, body_of(robot).initial_guess()
    return Start.at_rest(robot.rest_input(), q) if guess is None else Start.at_guess(guess, q)


def _from_many_starts(goal: Goal, first: Found) -> Found:
    """The best of all: an allowed shape first, then a stable one, the nearer, and the gentler."""

    def best_of_all() -> Found:
        others = jax.lax.map(lambda start: search(goal, start), _scattered_starts(goal, first))
        every = joined([jax.tree.map(lambda x: x[None], first), others])
        rank = jnp.where(jnp.isfinite(every.distance), 1 + 2 * every.is_allowed + every.stable, 0)
        distance = jnp.where(rank == rank.max(), jnp.maximum(every.distance, tolerance()), np.inf)
        is_nearest = distance <= distance.min() * (1 + 1e-3)
        return row(every, jnp.argmin(jnp.where(is_nearest, every.effort, np.inf)))

    # A batch of targets skips this too, unless one of its members needs it.
    better = jax.lax.cond(eqxi.unvmap_all(first.is_good), lambda: first, best_of_all)
    return choose(first.is_good, first, better)


def _scattered_starts(goal: Goal, first: Found) -> Start:
    """Inputs that bend the robot every way, stacked."""
    robot, rest, motion = goal.balance.robot, _first_start(goal, None), first.motion_per_input
    drawn = np.random.default_rng(0).uniform(-1, 1, (_STARTS // 2, len(rest.u)))
    drawn *= np.resize([1, 1, 2, 3], len(drawn))[:, None]  # [rad], about
    changes = jnp.where(motion > tolerance() * motion.max(), np.vstack([drawn, -drawn]) / motion, 0)
    us = rest.u + changes
    if goal.servo_start is not None:
        us = with_scattered_servos(robot, us, rest.u)
    us = wound_for_shapes(robot, us, rest.q + changes @ first.by_input)
    if goal.clearance is not None:  # An obstacle may have barred only the way to the answer.
        us = jnp.vstack([us, search(goal.ignoring_obstacles(), rest).u])
    start_at = lambda u: Start.at_guess(u, rest.q)._replace(
        is_direct=jnp.array(False), unit=first.unit
    )
    return jax.vmap(start_at)(us)


def _reach(goal: Goal, found: Found) -> Reach:
    robot, (u, q) = goal.balance.robot, with_derivatives(goal, found)
    misses = goal.targets.misses(robot, q, goal.places)
    exists = jnp.isfinite(misses.flat().sum() + found.distance)
    distance, angle = (jnp.where(exists, x, np.inf) for x in misses.worst())
    reached = found.is_allowed & (jnp.maximum(distance, angle) <= tolerance())
    return Reach(u, q, distance * body_of(robot).size, reached, angle, found.stable)
