"""Forward dynamics of a chain without constraints, by the articulated-body algorithm."""

import dataclasses

import equinox as eqx
import jax.numpy as jnp

from soromox.mechanics.chain._chain import Chain
from soromox.mechanics.chain._shapes import State
from soromox.mechanics.chain._spatial import Coordinates
from soromox.mechanics.chain._sweep import sweep
from soromox.mechanics.dynamics._articulated import Factors, factorize, solve
from soromox.mechanics.dynamics._dynamics import inverse_dynamics

__all__ = ["acceleration"]


def _acceleration_and_factors(
    chain: Chain, q: Coordinates, qd: Coordinates, force: Coordinates
) -> tuple[Coordinates, Factors]:
    swept = sweep(chain, State(q, qd, jnp.zeros_like(q)))
    factors = factorize(swept)
    return solve(chain, factors, force - inverse_dynamics(swept)), factors


@eqx.filter_custom_jvp
def acceleration(chain: Chain, q: Coordinates, qd: Coordinates, force: Coordinates) -> Coordinates:
    """The q̈ of M q̈ + C q̇ + G = force."""
    return _acceleration_and_factors(dataclasses.replace(chain, unrolls=True), q, qd, force)[0]


@acceleration.def_jvp
def _acceleration_jvp(primals: tuple, tangents: tuple) -> tuple[Coordinates, Coordinates]:
    """δq̈ = −M⁻¹ δ(inverse dynamics − force): much cheaper than differentiating the solve."""
    qdd, factors = _acceleration_and_factors(*primals)

    def net_force(chain: Chain, q: Coordinates, qd: Coordinates, force: Coordinates) -> Coordinates:
        return force - inverse_dynamics(sweep(chain, State(q, qd, qdd)))

    return qdd, solve(primals[0], factors, eqx.filter_jvp(net_force, primals, tangents)[1])
