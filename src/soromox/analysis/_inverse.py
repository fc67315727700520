"""The input that holds a point of the robot at a target.

It minimises ‖miss‖² + ε‖effort‖² within the bounds, for an ε that falls in stages. The minima lead
to the nearest point and, where several inputs reach that, to the one of least effort.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optimistix as optx
from jaxtyping import Array, ArrayLike, Bool, Float

from soromox._checks import as_shaped, check_finite
from soromox._params import copy_with
from soromox.actuation import Actuator, Cable, ThreadlikeActuator
from soromox.analysis._descent import BoundedDescent, Quadratic, solve_free
from soromox.analysis._result_text import fields_text
from soromox.analysis._statics import place_on
from soromox.mechanics._site import Site
from soromox.mechanics._spatial import Coordinates, Scalar
from soromox.native._fuse import filtered_jit
from soromox.native._trees import frozen
from soromox.systems import PlanarHSA, SoftRobot
from soromox.systems._statics._balance import Balance, Channels, as_vector, precision, scales
from soromox.systems._statics._settling import settle

__all__ = ["Reach", "inverse_statics"]

_STEPS_PER_STAGE = 200
_RESTARTS = 4


class Reach(eqx.Module):
    """An input, and where it holds the robot.

    Attributes:
        error: The distance that is left to the target [m]; infinite if no equilibrium was found.
        reached: Whether that is within about a millionth of the robot's length, in 64 bits.
    """

    u: Channels
    q: Coordinates
    error: Scalar
    reached: Bool[Array, ""]

    def __repr__(self) -> str:
        return fields_text(self, u="", q="", error="m", reached="")


def inverse_statics(
    robot: SoftRobot,
    target: ArrayLike,
    *,
    s: ArrayLike | Site | None = None,
    loads: Any = (),
    u0: ArrayLike | None = None,
) -> Reach:
    """The input within the actuators' bounds that brings the point `s` nearest to `target`.

    `s` is the tip by default. Of several such inputs it gives that with the least sum of squared
    efforts. The search is local: it starts from `u0`, or from rest and, while the target is
    missed, from a few bent shapes. Derivatives come from the implicit function theorem.
    """
    balance = Balance.of(robot, None, loads)
    if not robot.num_actuators:
        raise ValueError("`robot` must have an actuator to reach with; it has none.")
    target = as_shaped("target", target, (2 if robot.is_planar else 3,), "a position in the world")
    check_finite("target", target)
    goal = _Goal(balance, target, place_on(robot, robot.length if s is None else s))
    if u0 is None and any(_is_wound(actuator) for _, actuator, _ in robot._every_actuator()):
        u0 = _taut_start(frozen(goal))
    start = _rest(robot) if u0 is None else as_vector(robot, "u0", u0, "u")
    return _reach(goal, start, np.bool_(u0 is not None))


def _rest(robot: SoftRobot) -> Channels:
    """No input; but half the range for an HSA, whose rods may have no stiffness until twisted."""
    if isinstance(robot, PlanarHSA) and robot.structure.consider_underactuation:
        return (robot.params.rod_height * robot.params.phi_max).ravel() / 2
    return as_vector(robot, "u", None)


class _Goal(NamedTuple):
    balance: Balance
    target: Float[Array, " world"]
    s: Scalar | Site

    def outcome(self, u: Channels, q0: Coordinates, ramped: Any = False) -> tuple:
        """(The miss in lengths of the robot, the efforts, q), and whether q was found."""
        robot = self.balance.robot
        q, found = settle(self.balance._replace(u=u), q0, ramped)
        pose = robot.forward_kinematics(q, self.s)
        miss = ((pose[1:] if robot.is_planar else pose[:3, 3]) - self.target) / robot._size
        return (
            miss,
            robot.actuator_efforts(q, u) if robot.actuator_input_metadata else u,
            q,
        ), found

    def bounds(self) -> tuple[Channels, Channels]:
        robot = self.balance.robot
        if isinstance(robot, PlanarHSA):
            limited = robot.structure.consider_underactuation
            limit = robot.params.phi_max.ravel() if limited else jnp.full(robot.num_dofs, np.inf)
            return -limit, limit
        metadata = robot.actuator_input_metadata
        lower, upper = zip(*((m.lower_bounds, m.upper_bounds) for m in metadata), strict=True)
        return jnp.concatenate(lower), jnp.concatenate(upper)


class _Point(NamedTuple):
    """What an evaluation leaves for the next."""

    q: Coordinates
    ramped: Bool[Array, ""]
    distance: Scalar
    effort: Scalar  # its square
    unit: Scalar  # ε over the stage's number: the square of the point's motion per effort, at first
    sway: Channels  # how far a unit of each input moves the body


def _tolerance() -> float:
    return precision(3 / 8)


@filtered_jit
def _reach(goal: _Goal, u0: Channels, given: Any) -> Reach:
    u, point, stage = _search(frozen(goal), frozen(u0), given)
    free = jnp.all(jnp.stack(frozen(goal).bounds()) != u, axis=0)

    def stationary(v: Channels) -> Channels:
        def cost(v: Channels) -> Scalar:
            (miss, effort, _), _ = goal.outcome(v, point.q)
            return (miss @ miss + stage * point.unit * effort @ effort) / 2

        return jax.jacfwd(cost)(v)

    lower, upper = goal.bounds()
    held = jnp.where(free, u, jnp.where(u == lower, lower, upper))
    u = _implicitly(lambda v: stationary(jnp.where(free, v, held)), u, free)
    u = jnp.where(free, u, held)
    (miss, _, q), found = goal.outcome(u, point.q)
    square = miss @ miss
    distance = jnp.where(square > 0, jnp.sqrt(jnp.where(square > 0, square, 1.0)), 0.0)
    distance = jnp.where(found & jnp.isfinite(square + point.distance), distance, np.inf)
    return Reach(u, q, distance * goal.balance.robot._size, distance <= _tolerance())


def _implicitly(residual: Any, root: Channels, free: Bool[Array, " channels"]) -> Channels:
    """`root`, with the derivatives that keep the `free` entries of `residual` at zero."""
    respond = lambda linear, b: solve_free(jax.jacfwd(linear)(jnp.zeros_like(b)), b, free)
    return jax.lax.custom_root(residual, root, lambda _, root: root, respond)


def _search(goal: _Goal, u0: Channels, given: Array) -> tuple[Channels, _Point, Scalar]:
    """The best input of all starts, and the last stage's number."""
    robot, (lower, upper) = goal.balance.robot, goal.bounds()
    units, zero = scales(robot), jnp.zeros(())
    to_x = jnp.linalg.inv(units.basis)
    motion = to_x.T @ units.motion @ to_x
    solver = BoundedDescent(precision(3 / 4), precision(7 / 4))

    def evaluate(u: Channels, last: _Point, stage: Scalar) -> tuple[Scalar, Quadratic]:
        def outcome(u: Channels) -> tuple:
            values, found = goal.outcome(u, last.q, last.ramped)
            return values, (values, found)

        (J, E, Q), ((miss, effort, q), found) = jax.jacfwd(outcome, has_aux=True)(u)
        weights = jnp.sum(Q * (motion @ Q), axis=0)
        unit = jnp.nan_to_num((jnp.sum(J**2) + _tolerance() * weights.sum()) / jnp.sum(E**2))
        unit, distance = jnp.where(last.unit > 0, last.unit, unit), jnp.linalg.norm(miss)
        point = _Point(q, jnp.array(False), distance, effort @ effort, unit, jnp.sqrt(weights))
        root = jnp.sqrt(stage * unit)
        r, J = jnp.concatenate([miss, root * effort]), jnp.vstack([J, root * E])
        cost, model = Quadratic.of(r, J, weights, point)
        return jnp.where(found, cost, np.inf), model

    def descend(state: tuple) -> tuple:
        u, point, stage = state
        # The first stage learns the sway, and holds u still. No later step turns by over a radian.
        reach = jnp.where(point.ramped, 0.0, 1 / point.sway)
        options = dict(lower=lower, upper=upper, reach=reach)
        fn = lambda u, last: evaluate(u, last, stage / 30)
        found = optx.minimise(
            fn, solver, u, point, options, has_aux=True, max_steps=_STEPS_PER_STAGE, throw=False
        )
        return found.value, found.aux.carry, stage / 30

    def unfinished(state: tuple) -> Array:
        _, point, stage = state
        penalty = stage * jnp.clip(point.unit * point.effort, 1.0, 1 / precision(1))
        return (point.distance > precision(9 / 16)) & (penalty > precision(7 / 8))

    def attempt(state: tuple) -> tuple:
        count, best = state
        drawn = np.random.default_rng(0).uniform(-1, 1, (_RESTARTS // 2, len(u0)))
        turns = jnp.asarray(np.vstack([0 * drawn[0], drawn, -drawn]))[count]
        sway = best[1].sway
        u = jnp.clip(
            u0 + jnp.where(sway > _tolerance() * sway.max(), turns / sway, 0), lower, upper
        )
        # A large ε would lead every start back to rest.
        stage = jnp.where(given | (count > 0), 0.3, 9.0) + zero
        new = jax.lax.while_loop(unfinished, descend, (u, rest._replace(unit=best[1].unit), stage))
        nearer = (count == 0) | (new[1].distance < best[1].distance * (1 - 1e-3))
        return count + 1, jax.tree.map(lambda a, b: jnp.where(nearer, a, b), new, best)

    def missed(state: tuple) -> Array:
        count, (_, point, _) = state
        return (count == 0) | (~given & (count <= _RESTARTS) & (point.distance > _tolerance()))

    rest = _Point(jnp.asarray(robot._start()), jnp.array(True), zero + np.inf, zero, zero, 0 * u0)
    return jax.lax.while_loop(missed, attempt, (0, (u0, rest, zero)))[1]


def _is_wound(actuator: Any) -> bool:
    return (
        isinstance(actuator, ThreadlikeActuator | Cable) and actuator.params.stiffness is not None
    )


@filtered_jit
def _taut_start(goal: _Goal) -> Channels:
    """A slack tendon shows no way to the target, so seek the tensions, and wind in to match."""

    def pulled(actuator: Any) -> Any:
        if not _is_wound(actuator):
            return actuator
        params = copy_with(actuator.params, stiffness=None)
        if isinstance(actuator, ThreadlikeActuator):
            zero = jnp.zeros(actuator.num_channels)
            params = copy_with(params, lower_bounds=zero, upper_bounds=zero + np.inf)
        return copy_with(actuator, params=params, _law=None)

    robot = goal.balance.robot
    twin = jax.tree.map(pulled, robot, is_leaf=lambda node: isinstance(node, Actuator))
    twin_goal = goal._replace(balance=goal.balance._replace(robot=twin))
    u, point, _ = _search(twin_goal, jnp.zeros(robot.num_actuators), jnp.array(False))
    shortening = robot.actuator_coordinates(point.q) - robot.actuator_coordinates(0 * point.q)
    for _, actuator, own in robot._every_actuator():
        if _is_wound(actuator):
            u = u.at[own].set(shortening[own] + u[own] / actuator.params.stiffness)
    return u
