"""The elasticity and damping of a chain's own body."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from soromox.mechanics._chain import Chain, Run
from soromox.mechanics._spatial import Coordinates, Scalar

__all__ = [
    "damping_matrix",
    "elastic_energy",
    "elastic_force",
    "restoring_force",
    "stiffness_matrix",
]


def stiffness_matrix(chain: Chain) -> Float[Array, "dof dof"]:
    K = chain.block_diagonal([run.stiffness for run in chain.runs])
    return K if chain.coupled_stiffness is None else K + chain.coupled_stiffness


def damping_matrix(chain: Chain) -> Float[Array, "dof dof"]:
    D = chain.block_diagonal([run.damping for run in chain.runs])
    return D if chain.coupled_damping is None else D + chain.coupled_damping


def restoring_force(chain: Chain, q: Coordinates, qd: Coordinates) -> Coordinates:
    """τ_el + D q̇."""
    e = _deflection(chain, q)

    def of_element(_: None, element: Run, e: Array, qd: Array) -> tuple[None, Array]:
        return None, element.stiffness @ e + element.damping @ qd

    force = chain.join(chain.walk(of_element, None, chain.split(e), chain.split(qd))[1])
    if chain.coupled_stiffness is not None:
        force += chain.coupled_stiffness @ e
    if chain.coupled_damping is not None:
        force += chain.coupled_damping @ qd
    return force if chain.preload is None else force + chain.preload


def elastic_force(chain: Chain, q: Coordinates) -> Coordinates:
    return restoring_force(chain, q, jnp.zeros_like(q))


def elastic_energy(chain: Chain, q: Coordinates) -> Scalar:
    force = elastic_force(chain, q) + (0.0 if chain.preload is None else chain.preload)
    energy = _deflection(chain, q) @ force / 2
    return energy if chain.rest_energy is None else energy + chain.rest_energy


def _deflection(chain: Chain, q: Coordinates) -> Coordinates:
    return q if chain.rest is None else q - chain.rest
