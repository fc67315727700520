"""Slow sequences of inputs, in which friction remembers."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from soromox._base.checks import as_finite, as_switch, check_entries, is_traced
from soromox.analysis.statics._statics import Equilibrium, required, with_stability
from soromox.analysis.statics.friction._rows import follow_with_friction
from soromox.environment import Contact
from soromox.mechanics.interface import Coordinates, body_of
from soromox.native.interface import choose, filtered_jit, frozen
from soromox.systems import SoftRobot
from soromox.systems.interface import check_input
from soromox.systems.statics.interface import Balance, Memory, as_equilibrium, nudged, settle

__all__ = ["follow", "quasi_static"]

Inputs = Float[Array, "row channels"]
Times = Float[Array, " row"]

_FAILURE = (
    "No equilibrium was found for a row of `us`. Check that springs, contact or friction hold "
    "every joint against the loads, that every loop can be closed and that the forces are finite. "
    "With `throw=False`, `quasi_static` clears `.converged` instead of raising."
)


def quasi_static(
    robot: SoftRobot,
    us: ArrayLike,
    *,
    ts: ArrayLike | None = None,
    loads: Any = (),
    throw: bool = True,
) -> Equilibrium:
    """The equilibria through which the robot passes, as its input moves slowly from row to row.

    Each field of the result has a leading axis over the rows of `us`. The robot starts unloaded,
    and stays on one branch of equilibria. Where that ends or turns unstable, it jumps to the next.

    A `Contact` with friction sticks and slides by Coulomb's law. The input then moves in a straight
    line between two rows, however far apart they are. Tendons with a `hysteresis_length` remember
    how they have slid too. Without such a contact, none of them may turn round between two rows.
    Other tendons with friction are taken to be pulled in.

    Args:
        ts: The time [s] of each row, for obstacles, loads and drives that are functions of time.
            It only says where those are, and no speed has an effect. By default it stays zero.
    """
    balance, throw = Balance.of(robot, None, loads), as_switch("throw", throw)
    us = as_finite("us", us, ("rows", robot.num_actuators), "rows by actuator channels")
    check_input(robot, "us", us)
    if ts is not None:
        ts = as_finite("ts", ts, (len(us),), "one time for each row of `us`")
        if not is_traced(ts):
            check_entries("ts", ts, np.diff(ts, prepend=-np.inf) >= 0, "in rising order")
    result = follow(balance, us, ts)
    return required(balance, result, _FAILURE) if throw else result


def follow(balance: Balance, us: Inputs, ts: Times | None = None) -> Equilibrium:
    """`quasi_static`, for arguments that have been checked."""
    frictions = [load.friction for load in balance.loads if isinstance(load, Contact)]
    may_rub = any(is_traced(friction) or np.asarray(friction) > 0 for friction in frictions)
    # Obstacles that move need increments too, or they could pass through the robot.
    return _follow(balance, us, ts, bool(may_rub or (frictions and ts is not None)))


@filtered_jit
def _follow(balance: Balance, us: Inputs, ts: Times | None, in_increments: bool) -> Equilibrium:
    guess = jnp.asarray(body_of(balance.robot).initial_guess())
    unloaded = Memory(guess, jnp.zeros(balance.num_states))
    if in_increments and balance.model.can_touch():
        return follow_with_friction(balance, unloaded, us, jnp.zeros(len(us)) if ts is None else ts)

    def to_row(memory: Memory, row: tuple) -> tuple[Memory, Equilibrium]:
        u, t, is_first = row
        now = balance._replace(u=u, t=t, memory=memory)
        rest = _stable_rest(*frozen((now, memory.q)), is_first)
        q = as_equilibrium(now, rest.q)
        return Memory(q, now.steady(q)), Equilibrium(q, rest.converged, rest.residual, rest.stable)

    return jax.lax.scan(to_row, unloaded, (us, ts, np.arange(len(us)) == 0))[1]


def _stable_rest(balance: Balance, q0: Coordinates, ramped: Bool[Array, ""]) -> Equilibrium:
    """The search keeps any symmetry. So it starts once more beside an unstable equilibrium."""

    def search(carry: tuple[Equilibrium, Array]) -> tuple[Equilibrium, Array]:
        old, count = carry
        is_first = count == 0
        start = jax.lax.cond(is_first, lambda: q0, lambda: nudged(balance.robot, old.q))
        new = with_stability(balance, *settle(balance, start, ramped & is_first, True))
        return choose(is_first | new.stable, new, old), count + 1

    def goes_on(carry: tuple[Equilibrium, Array]) -> Bool[Array, ""]:
        rest, count = carry
        return rest.converged & ~rest.stable & (count < 2)

    unknown = Equilibrium(q0, jnp.array(True), jnp.zeros(()), jnp.array(False))
    return jax.lax.while_loop(goes_on, search, (unknown, jnp.zeros((), np.int32)))[0]
