"""The equilibrium that a robot settles into, with derivatives by the implicit function theorem."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Int

from soromox.mechanics.interface import Coordinates, breakdown_at
from soromox.native import fuse
from soromox.native.interface import filtered_jit, frozen
from soromox.systems.statics._balance import Balance, imbalance, scales
from soromox.systems.statics._search import search
from soromox.systems.statics._tubes import change_of_twists, untwist

__all__ = ["as_equilibrium", "breakdown_in", "settle"]


@filtered_jit
def settle(
    balance: Balance, q0: Coordinates, ramped: ArrayLike, will_be_judged: bool = False
) -> tuple[Coordinates, Bool[Array, ""]]:
    """The equilibrium, and whether it was found within the range of the model.

    If its stability `will_be_judged`, the search uses the kernel that can do that as well.
    """
    fixed, q0, ramped = *frozen((balance, q0)), jnp.asarray(ramped, bool)
    if balance.only_twists:
        q, converged, *_ = untwist(fixed, q0, ramped, jnp.array(False))
    else:
        q, converged, *_ = search(fixed, q0, ramped, jnp.array(False) if will_be_judged else None)
    return as_equilibrium(balance, q), converged


@eqx.filter_custom_jvp
def as_equilibrium(balance: Balance, q: Coordinates) -> Coordinates:
    """q, with the derivatives of the equilibrium that it is."""
    return q


@as_equilibrium.def_jvp
def _as_equilibrium_jvp(primals: tuple, tangents: tuple) -> tuple[Coordinates, Coordinates]:
    balance, q = primals[0], as_equilibrium(*primals)
    if balance.only_twists:
        return q, change_of_twists(balance, q, tangents[0])
    units = scales(balance.robot)
    _, force = eqx.filter_jvp(lambda x: imbalance(x, units, q), (balance,), tangents[:1])
    if force is None:
        return q, jnp.zeros_like(q)
    stiffness = units.reduced(jax.jacfwd(lambda q: imbalance(balance, units, q))(q))
    return q, -units.solve(stiffness, force)


@fuse
def breakdown_in(balance: Balance, q: Coordinates) -> Int[Array, ""]:
    return breakdown_at(balance.model.chain, q)
