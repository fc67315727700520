"""How far a small change of the coordinates, or of their rates, moves the body.

The distances are root mean squares over the mass m. A change Δq moves the body by √(Δqᵀ M Δq / m).
A change Δv gives it the momentum p = M Δv, which carries it within the time T as far as

    T √(pᵀ (M + T D + T² K)⁻¹ p / m).

For one mode of vibration with the frequency ω, that is at most Δv / √(1/T² + ω²). This is the
distance Δv T of a free body, or the amplitude Δv / ω, whichever is shorter.

Obstacles that hold the body stop a part of Δv much sooner. If they act as dampers C for the time τ,
a step of Euler's backward method leaves (M + τ C)⁻¹ M Δv, and only that goes on.

In an assembly, m is the mass of a coordinate's own part and of what that carries.
"""

from typing import NamedTuple

import jax.numpy as jnp

from soromox.mechanics.chain._chain import Chain
from soromox.mechanics.chain._element_motions import ElementMatrices, as_blocks
from soromox.mechanics.chain._shapes import State
from soromox.mechanics.chain._spatial import Coordinates, Scalar
from soromox.mechanics.chain._sweep import Sweep, sweep
from soromox.mechanics.dynamics._dynamics import generalized_momentum
from soromox.mechanics.dynamics._matrix import Matrix
from soromox.mechanics.forces._forces import Instant
from soromox.mechanics.forces._springs import Springs

__all__ = ["Excursion", "displacement", "excursion"]


class Excursion(NamedTuple):
    """The distances [m] that one vector gives."""

    of_coordinates: Scalar  # if it is a change of q
    of_rates: Scalar  # if it is a change of q̇


def displacement(swept: Sweep, change: Coordinates) -> Scalar:
    """How far a small change of q moves the body [m]."""
    weighted = _per_root_mass(swept.chain) * change
    return jnp.sqrt(jnp.abs(weighted @ generalized_momentum(swept, weighted)))


def excursion(
    chain: Chain, q: Coordinates, change: Coordinates, duration: Scalar, braking: ElementMatrices
) -> Excursion:
    """`duration` is T, and `braking` is τ C. Where a matrix is singular, `of_rates` is NaN."""
    swept = sweep(chain, State.at_rest(q))
    with_obstacles = Matrix.of(swept, [as_blocks(chain, braking)])
    left = with_obstacles.solve(chain, generalized_momentum(swept, change))
    momentum = generalized_momentum(swept, _per_root_mass(chain) * left)
    springs = Springs().linearize(swept, Instant(duration, q[:0], q[:0]), duration).slopes
    square = momentum @ Matrix.of(swept, springs).solve(chain, momentum)
    return Excursion(displacement(swept, change), duration * jnp.sqrt(jnp.abs(square)))


def _per_root_mass(chain: Chain) -> Coordinates | Scalar:
    mass = chain.total_mass() if chain.carried_mass is None else chain.carried_mass
    return 1 / jnp.sqrt(jnp.where(mass > 0, mass, 1.0))
