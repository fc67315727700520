"""Slow sequences of inputs, in which friction remembers."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from soromox._checks import as_finite, as_switch
from soromox.analysis._statics import Equilibrium, required, with_stability
from soromox.mechanics._host import body_of
from soromox.native._fuse import filtered_jit
from soromox.systems import SoftRobot
from soromox.systems._statics._balance import Balance, Memory
from soromox.systems._statics._settling import settle

__all__ = ["follow", "quasi_static"]

Inputs = Float[Array, "row channels"]

_FAILURE = (
    "No equilibrium was found for a row of `us`. Check that the forces are finite, or put more "
    "rows in between. With `throw=False`, `quasi_static` clears `.converged` instead of raising."
)


def quasi_static(
    robot: SoftRobot, us: ArrayLike, *, loads: Any = (), throw: bool = True
) -> Equilibrium:
    """The equilibria through which the robot passes, as its input moves slowly from row to row.

    Each field of the result has a leading axis over the rows of `us`. The robot starts unloaded,
    and stays on one branch of equilibria until that ends. Tendons with a `hysteresis_length`
    remember how they have slid, and none of them may turn round between two rows. Other tendons
    with friction are taken to be pulled in.
    """
    balance, throw = Balance.of(robot, None, loads), as_switch("throw", throw)
    us = as_finite("us", us, ("rows", robot.num_actuators), "rows by actuator channels")
    result = _with_stability(balance, us)
    return required(balance, result, _FAILURE) if throw else result


def follow(
    balance: Balance, us: Inputs
) -> tuple[Float[Array, "row dof"], Bool[Array, " row"], Memory]:
    """The equilibria, whether each was found, and the memory from which each was sought."""

    def to_row(memory: Memory, row: tuple) -> tuple[Memory, tuple]:
        now = balance._replace(u=row[0], memory=memory)
        q, found = settle(now, memory.q, row[1])
        return Memory(q, now.steady(q)), (q, found, memory)

    unloaded = Memory(
        jnp.asarray(body_of(balance.robot).initial_guess()), jnp.zeros(balance.num_states)
    )
    return jax.lax.scan(to_row, unloaded, (us, np.arange(len(us)) == 0))[1]


@filtered_jit
def _with_stability(balance: Balance, us: Inputs) -> Equilibrium:
    def of_row(row: tuple) -> Equilibrium:
        u, q, found, memory = row
        return with_stability(balance._replace(u=u, memory=memory), q, found)

    return jax.lax.map(of_row, (us, *follow(balance, us)))
