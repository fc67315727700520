"""The input that holds places of the robot at their targets.

It minimises ‖miss‖² + ε‖effort‖² within the bounds, for an ε that falls in stages. The minima lead
to the nearest point and, where several inputs reach that, to the one of least effort.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import equinox.internal as eqxi
import jax
import jax.numpy as jnp
import numpy as np
import optimistix as optx
from jaxtyping import Array, ArrayLike, Bool

from soromox._checks import as_switch, is_traced
from soromox._params import copy_with
from soromox.actuation import Actuator, ThreadlikeActuator
from soromox.analysis._descent import BoundedDescent, Quadratic, solve_free
from soromox.analysis._feeding import fed_toward, with_scattered_servos, with_servo_efforts
from soromox.analysis._result_text import fields_text
from soromox.analysis._slack import (
    TautDescent,
    Tensions,
    effective_bounds,
    is_wound,
    taken_up,
    wound_tendons,
)
from soromox.analysis._statics import with_stability
from soromox.analysis._targets import Targets, as_targets
from soromox.mechanics._host import body_of
from soromox.mechanics._site import Site
from soromox.mechanics._spatial import Coordinates, Scalar
from soromox.native._fuse import filtered_jit
from soromox.native._trees import choose, frozen, joined, row, take
from soromox.systems import SoftRobot
from soromox.systems._models import actuation_of
from soromox.systems._statics._balance import (
    Balance,
    Channels,
    as_vector,
    imbalance,
    precision,
    scales,
)
from soromox.systems._statics._settling import settle

__all__ = ["Reach", "inverse_statics"]

_STEPS_PER_STAGE = 200
_STARTS = 16  # in one batch, if the search from rest has failed
# ε at the start of a search, in its own units. A large one draws the input back towards rest.
_FIRST_PENALTIES = dict(rest=9.0, guess=0.3, path=0.003)
_LET_OUT = 0.01  # of the robot's size; any length that makes an idle tendon slack would do


class Reach(eqx.Module):
    """An input, and where it holds the robot. Along a path, each field has a row for each target.

    Attributes:
        error: The greatest distance that is left to a target [m]; infinite if no equilibrium was
            found.
        reached: Whether all misses are within about a millionth of the robot's length or of a
            radian, in 64 bits.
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
            ends in an unstable shape, it is repeated from many bent shapes at once. A
            `Concentric` starts fed out toward the target. The effort of its servos is how far they
            move from the start.
    """
    balance, along_path = Balance.of(robot, None, loads), as_switch("along_path", along_path)
    if not robot.num_actuators:
        raise ValueError("`robot` must have an actuator to reach with; it has none.")
    places, targets = as_targets(robot, s, target, direction, orientation, along_path)
    goal = _Goal(balance, take(targets, 0) if along_path else targets, places)
    guess = None if u0 is None else as_vector(robot, "u0", u0, "u")
    if body_of(robot).has_sliding_rods:
        start = fed_toward(robot, goal.targets) if guess is None else frozen(guess)
        goal = goal._replace(servo_start=start)
    first = _first_search(frozen(goal), guess)
    return _along_path(goal, targets, first) if along_path else _reach(goal, first)


class _Goal(NamedTuple):
    balance: Balance
    targets: Targets
    places: Any
    servo_start: Channels | None = None  # the input at which the search starts, for sliding rods

    def outcome(self, u: Channels, q0: Coordinates, ramped: Any = False) -> tuple:
        """(The `Misses`, the efforts, q), and whether q was found."""
        q, found = settle(self.balance._replace(u=u), q0, ramped)
        return self._measured(u, q), found

    def outcome_in(self, u: Channels, q: Coordinates) -> tuple:
        """The same, where q is known to be an equilibrium. Only its derivatives are found.

        A new search could leave a tendon that is just taut on either side of its kink.
        """
        balance, units = self.balance._replace(u=u), scales(self.balance.robot)

        def respond(linearized: Callable, force: Coordinates) -> Coordinates:
            return units.solve(units.reduced(jax.jacfwd(linearized)(jnp.zeros_like(force))), force)

        q = jax.lax.custom_root(lambda q: imbalance(balance, units, q), q, lambda _, q: q, respond)
        return self._measured(u, q), jnp.array(True)

    def _measured(self, u: Channels, q: Coordinates) -> tuple:
        robot = self.balance.robot
        efforts = robot.actuator_efforts(q, u) if robot.actuator_input_metadata else u
        if self.servo_start is not None:
            efforts = with_servo_efforts(robot, efforts, u - self.servo_start)
        return self.targets.misses(robot, q, self.places), efforts, q

    def bounds(self) -> tuple[Channels, Channels]:
        return effective_bounds(self.balance.robot)


class _Evaluation(NamedTuple):
    """What an evaluation leaves for the next."""

    q: Coordinates
    ramped: Bool[Array, ""]
    distance: Scalar
    effort: Scalar  # its square
    unit: Scalar  # ε is `penalty` times this: the squared motion per squared effort, at the start
    # How far a unit of each input moves the body. It is zero until it is known.
    motion_per_input: Channels
    tensions: Tensions

    @staticmethod
    def at(q: Coordinates, ramped: Any, unit: Scalar, u: Channels) -> "_Evaluation":
        zero = jnp.zeros(())
        return _Evaluation(
            q=jnp.asarray(q),
            ramped=jnp.asarray(ramped),
            distance=zero + np.inf,
            effort=zero,
            unit=unit,
            motion_per_input=0 * u,
            tensions=Tensions.unknown(u),
        )


class _Found(NamedTuple):
    """The end of one search."""

    u: Channels
    point: _Evaluation
    penalty: Scalar
    stable: Bool[Array, ""]

    @property
    def is_good(self) -> Bool[Array, ""]:
        return self.stable & (self.point.distance <= _tolerance())


def _tolerance() -> float:
    return precision(3 / 8)


def _first_search(goal: _Goal, u0: Channels | None) -> _Found:
    robot = goal.balance.robot
    if u0 is None and wound_tendons(robot):
        u0 = _taut_start(goal)
    start = goal.servo_start if u0 is None else frozen(u0)
    penalty: Any = np.array(_FIRST_PENALTIES["rest" if start is None else "guess"])
    start = robot.rest_input() if start is None else start
    found = _from_unloaded(goal, start, penalty)
    # Outside a traced function, a search that has succeeded need not compile the batch.
    if u0 is not None or (not is_traced(found) and found.is_good):
        return found
    return _from_many_starts(goal, start, found)


@filtered_jit
def _from_unloaded(goal: _Goal, u: Channels, penalty: Scalar) -> _Found:
    return _search(
        goal,
        u,
        _Evaluation.at(body_of(goal.balance.robot).initial_guess(), True, jnp.zeros(()), u),
        penalty,
    )


@filtered_jit
def _from_many_starts(goal: _Goal, rest: Channels, first: _Found) -> _Found:
    """The best of all: a stable shape before an unstable one, then the nearer, then the gentler."""

    robot = goal.balance.robot

    def search(u: Channels) -> _Found:
        point = _Evaluation.at(body_of(robot).initial_guess(), True, first.point.unit, u)
        return _search(goal, u, point, jnp.array(_FIRST_PENALTIES["guess"]))

    def best_of_batch() -> _Found:
        drawn = np.random.default_rng(0).uniform(-1, 1, (_STARTS // 2, len(rest)))
        drawn *= np.resize([1, 1, 2, 3], len(drawn))[:, None]  # [rad], about
        motion = first.point.motion_per_input
        has_effect = motion > _tolerance() * motion.max()
        starts = rest + jnp.where(has_effect, jnp.vstack([drawn, -drawn]) / motion, 0)
        if goal.servo_start is not None:
            starts = with_scattered_servos(robot, starts, rest)
        batch = jax.vmap(search)(starts)
        every = joined([jax.tree.map(lambda x: x[None], first), batch])
        distance = jnp.maximum(jnp.nan_to_num(every.point.distance, nan=np.inf), _tolerance())
        distance = jnp.where(every.stable | ~every.stable.any(), distance, np.inf)
        is_nearest = distance <= distance.min() * (1 + 1e-3)
        return row(every, jnp.argmin(jnp.where(is_nearest, every.point.effort, np.inf)))

    # A batch of targets skips this too, unless one of its members needs it.
    better = jax.lax.cond(eqxi.unvmap_all(first.is_good), lambda: first, best_of_batch)
    return choose(first.is_good, first, better)


@filtered_jit
def _along_path(goal: _Goal, path: Targets, first: _Found) -> Reach:
    def to_row(before: _Found, targets: Targets) -> tuple[_Found, Reach]:
        own = goal._replace(targets=targets)
        point = _Evaluation.at(before.point.q, False, before.point.unit, before.u)
        found = _search(frozen(own), before.u, point, jnp.array(_FIRST_PENALTIES["path"]))
        return found, _reach(own, found)

    return jax.lax.scan(to_row, first, path)[1]


@filtered_jit
def _reach(goal: _Goal, found: _Found) -> Reach:
    """With the derivatives of the input that was found."""
    u, point, penalty, stable = found
    robot, is_idle = goal.balance.robot, point.tensions.is_idle
    free = jnp.all(jnp.stack(frozen(goal).bounds()) != u, axis=0) & ~is_idle
    loose = u - _LET_OUT * frozen(body_of(robot).size)

    def outcome(v: Channels) -> tuple:
        if not wound_tendons(robot):
            return goal.outcome(v, point.q)
        # A tendon that would have to push stays without tension under any small change.
        return goal.outcome_in(jnp.where(is_idle, loose, v), point.q)

    def stationary(v: Channels) -> Channels:
        def cost(v: Channels) -> Scalar:
            (misses, effort, _), _ = outcome(v)
            return (jnp.sum(misses.flat() ** 2) + penalty * point.unit * effort @ effort) / 2

        return jax.jacfwd(cost)(v)

    lower, upper = goal.bounds()
    held = jnp.where(u == lower, lower, jnp.where(u == upper, upper, u))
    answer = _implicitly(lambda v: stationary(jnp.where(free, v, held)), u, free)
    answer = jnp.where(free, answer, held)
    (misses, _, q), exists = outcome(answer)
    if wound_tendons(robot):
        taut = taken_up(robot, jnp.where(is_idle, loose, u), q)
        answer += jnp.where(is_idle, taut - frozen(taut), 0.0)
    exists &= jnp.isfinite(misses.flat().sum() + point.distance)
    distance, angle = (jnp.where(exists, x, np.inf) for x in misses.worst())
    reached = jnp.maximum(distance, angle) <= _tolerance()
    return Reach(answer, q, distance * body_of(robot).size, reached, angle, stable)


def _implicitly(residual: Any, root: Channels, free: Bool[Array, " channels"]) -> Channels:
    """`root`, with the derivatives that keep the `free` entries of `residual` at zero."""
    respond = lambda linear, b: solve_free(jax.jacfwd(linear)(jnp.zeros_like(b)), b, free)
    return jax.lax.custom_root(residual, root, lambda _, root: root, respond)


def _search(goal: _Goal, u: Channels, start: _Evaluation, penalty: Scalar) -> _Found:
    robot, (lower, upper) = goal.balance.robot, goal.bounds()
    units = scales(robot)
    to_x = jnp.linalg.inv(units.basis)
    motion = to_x.T @ units.motion @ to_x
    winds = bool(wound_tendons(robot))
    solver = (TautDescent if winds else BoundedDescent)(precision(3 / 4), precision(7 / 4))

    def evaluate(u: Channels, last: _Evaluation, penalty: Scalar) -> tuple[Scalar, Quadratic]:
        outcome: Callable = lambda u: goal.outcome(u, last.q, last.ramped)
        if winds:
            (_, _, settled), exists = outcome(u)
            u = taken_up(robot, u, settled)
            outcome = lambda u: (goal.outcome_in(u, settled)[0], exists)

        def flat_outcome(u: Channels) -> tuple:
            (misses, *others), found = outcome(u)
            values = misses.flat(), *others
            return values, (values, found)

        (J, E, Q), ((miss, effort, q), found) = jax.jacfwd(flat_outcome, has_aux=True)(u)
        weights = jnp.sum(Q * (motion @ Q), axis=0)
        unit = jnp.nan_to_num((jnp.sum(J**2) + _tolerance() * weights.sum()) / jnp.sum(E**2))
        point = _Evaluation(
            q=q,
            ramped=jnp.array(False),
            distance=jnp.linalg.norm(miss),
            effort=effort @ effort,
            unit=jnp.where(last.unit > 0, last.unit, unit),
            motion_per_input=jnp.sqrt(weights),
            tensions=Tensions.of(robot, u, effort, E) if winds else last.tensions,
        )
        root = jnp.sqrt(penalty * point.unit)
        r, J = jnp.concatenate([miss, root * effort]), jnp.vstack([J, root * E])
        cost, model = Quadratic.of(r, J, weights, point)
        return jnp.where(found, cost, np.inf), model

    def descend(state: tuple) -> tuple:
        u, point, penalty = state
        # The first stage only measures each input's effect. No later step turns by over a radian.
        max_step = jnp.where(point.motion_per_input.any(), 1 / point.motion_per_input, 0.0)
        options = dict(lower=lower, upper=upper, max_step=max_step)
        fn = lambda u, last: evaluate(u, last, penalty / 30)
        # The `jit` round this function would keep every trace alive, long after ours is freed.
        found = inspect.unwrap(optx.minimise)(
            fn, solver, u, point, options, has_aux=True, max_steps=_STEPS_PER_STAGE, throw=False
        )
        return found.value, found.aux.carry, penalty / 30

    def unfinished(state: tuple) -> Array:
        _, point, penalty = state
        weighted_effort = penalty * jnp.clip(point.unit * point.effort, 1.0, 1 / precision(1))
        return (point.distance > precision(9 / 16)) & (weighted_effort > precision(7 / 8))

    u, point, penalty = jax.lax.while_loop(
        unfinished, descend, (jnp.clip(u, lower, upper), start, penalty)
    )
    exists = jnp.isfinite(point.distance)
    return _Found(
        u, point, penalty, with_stability(goal.balance._replace(u=u), point.q, exists).stable
    )


def _taut_start(goal: _Goal) -> Channels:
    """Seek the tensions, and wind in to match. Lengths drawn at random would crush the robot."""

    def pulled(actuator: Any) -> Any:
        if not is_wound(actuator):
            return actuator
        params = copy_with(actuator.params, stiffness=None)
        if isinstance(actuator, ThreadlikeActuator):
            zero = jnp.zeros(actuator.num_channels)
            params = copy_with(
                params, lower_bounds=zero, upper_bounds=zero + np.inf, pretension=None
            )
        return copy_with(actuator, params=params, _law=None)

    robot = goal.balance.robot
    twin = jax.tree.map(pulled, robot, is_leaf=lambda node: isinstance(node, Actuator))
    twin_goal = goal._replace(balance=goal.balance._replace(robot=twin))
    return _wound_in(robot, _first_search(twin_goal, None))


@filtered_jit
def _wound_in(robot: SoftRobot, pulled: _Found) -> Channels:
    """The input under which the wound tendons have the tensions that were found."""
    u, q = pulled.u, pulled.point.q
    shortening = actuation_of(robot).shortenings(q)
    for actuator, own in wound_tendons(robot):
        pretension = getattr(actuator.params, "pretension", None)
        tension = u[own] if pretension is None else u[own] - pretension
        u = u.at[own].set(shortening[own] + tension / actuator.params.stiffness)
    return u
