"""The elasticity and damping of a chain's own body."""

from typing import final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from soromox.mechanics.chain._chain import Chain, Run
from soromox.mechanics.chain._spatial import Coordinates, Scalar
from soromox.mechanics.chain._sweep import Sweep
from soromox.mechanics.dynamics._articulated import Block
from soromox.mechanics.forces._continuum import Continuum, RodElement, scattered
from soromox.mechanics.forces._forces import (
    Blocks,
    Dense,
    Force,
    Instant,
    Linearized,
    Loading,
    Slope,
)
from soromox.mechanics.sliding import _elasticity
from soromox.native.interface import add, frozen, take

__all__ = [
    "Springs",
    "damping_matrix",
    "diagonals",
    "elastic_energy",
    "elastic_force",
    "springs_of",
    "stiffness_matrix",
]


@final
class Springs(Force):
    """The force −τ_el − D q̇. Only what couples different elements has a dense slope."""

    @property
    def is_conservative(self) -> bool:
        return True

    def apply(self, sweep: Sweep, now: Instant) -> Loading:
        chain, (q, qd, _) = sweep.chain, sweep.state
        return Loading(-_plus_material_excess(chain, q, _linear_force(chain, q, qd)))

    def linearize(self, sweep: Sweep, now: Instant, gamma_h: Scalar) -> Linearized:
        chain = sweep.chain
        blocks = [gamma_h * run.damping + gamma_h**2 * run.stiffness for run in chain.runs]
        if (coupled := _coupled_slope(chain, gamma_h)) is not None:
            blocks = add(blocks, chain.diagonal_blocks(coupled))
        for continuum in _nonlinear(chain):
            excess = lambda element, q: gamma_h**2 * element.excess_stiffness(q)
            rows = frozen(continuum).each(excess, take(frozen(sweep.state.q), continuum.slots))
            by_run = continuum.by_run(rows, [run.coordinates for run in chain.runs])
            blocks = [a if b is None else a + b for a, b in zip(blocks, by_run, strict=True)]
        return Linearized(self.apply(sweep, now), (Blocks([Block(own) for own in blocks]),))

    def costly_slopes(self, sweep: Sweep, now: Instant, gamma_h: Scalar) -> tuple[Slope, ...]:
        element = sweep.chain.element_of_coordinate()
        if (coupled := _coupled_slope(sweep.chain, gamma_h)) is None or (
            element == element[:1]
        ).all():
            return ()
        between = jnp.where(element[:, None] == element, 0.0, coupled)
        return (Dense(jnp.pad(between.T, (0, len(now.z))), jnp.any(between != 0)),)


def springs_of(chain: Chain) -> Force:
    return Springs() if chain.sliding is None else _elasticity.SlidingSprings(chain.sliding.bundle)


def _coupled_slope(chain: Chain, gamma_h: Scalar) -> Float[Array, "dof dof"] | None:
    """γh D + (γh)² K, for the parts of D and K that the chain holds as whole matrices."""
    K, D = chain.coupled_stiffness, chain.coupled_damping
    if K is None:
        return None if D is None else gamma_h * D
    return gamma_h**2 * K + (0.0 if D is None else gamma_h * D)


def stiffness_matrix(chain: Chain) -> Float[Array, "dof dof"]:
    """K of the linear springs. A nonlinear material does not change it."""
    K = chain.block_diagonal([run.stiffness for run in chain.runs])
    return K if chain.coupled_stiffness is None else K + chain.coupled_stiffness


def damping_matrix(chain: Chain, q: Coordinates) -> Float[Array, "dof dof"]:
    if chain.sliding is not None:
        return _elasticity.damping_matrix(chain.sliding.bundle, q)
    D = chain.block_diagonal([run.damping for run in chain.runs])
    return D if chain.coupled_damping is None else D + chain.coupled_damping


def diagonals(chain: Chain, q: Coordinates | None = None) -> tuple[Coordinates, Coordinates]:
    """The diagonals of K and of D, without forming either. Those of sliding rods depend on q."""
    if (shape := chain.sliding) is not None and q is not None:
        K = _elasticity.stiffness_matrix(shape.bundle, q, as_if_straight=True)
        return jnp.diagonal(K), jnp.diagonal(_elasticity.damping_matrix(shape.bundle, q))

    def of(blocks: list[Array], coupled: Array | None) -> Coordinates:
        own = chain.join([jnp.diagonal(block, axis1=1, axis2=2) for block in blocks])
        return own if coupled is None else own + coupled[np.diag_indices(len(own))]

    stiffness = of([run.stiffness for run in chain.runs], chain.coupled_stiffness)
    return stiffness, of([run.damping for run in chain.runs], chain.coupled_damping)


def _linear_force(chain: Chain, q: Coordinates, qd: Coordinates) -> Coordinates:
    """τ_el + D q̇, if all materials were linear."""
    e = _deflection(chain, q)

    def of_element(_: None, element: Run, e: Array, qd: Array) -> tuple[None, Array]:
        return None, element.stiffness @ e + element.damping @ qd

    force = chain.join(chain.walk(of_element, None, chain.split(e), chain.split(qd))[1])
    if chain.coupled_stiffness is not None:
        force += chain.coupled_stiffness @ e
    if chain.coupled_damping is not None:
        force += chain.coupled_damping @ qd
    return force if chain.preload is None else force + chain.preload


def _plus_material_excess(chain: Chain, q: Coordinates, force: Coordinates) -> Coordinates:
    for continuum in _nonlinear(chain):
        excess = continuum.each(RodElement.excess_force, take(q, continuum.slots))
        force += scattered(excess, continuum.slots, len(q))
    return force


def _nonlinear(chain: Chain) -> list[Continuum]:
    return [continuum for continuum in chain.continua if continuum.is_nonlinear]


def elastic_force(chain: Chain, q: Coordinates) -> Coordinates:
    """τ_el, the gradient of `elastic_energy`."""
    if chain.sliding is not None:
        return jax.grad(lambda q: elastic_energy(chain, q))(q)
    return _plus_material_excess(chain, q, _linear_force(chain, q, jnp.zeros_like(q)))


def elastic_energy(chain: Chain, q: Coordinates) -> Scalar:
    """½ eᵀ K e + preloadᵀ e + rest_energy with e = q − rest, plus the materials' excess."""
    if chain.sliding is not None:
        return _elasticity.elastic_energy(chain.sliding.bundle, q)
    force = _linear_force(chain, q, jnp.zeros_like(q))
    energy = _deflection(chain, q) @ (force + (0.0 if chain.preload is None else chain.preload)) / 2
    for continuum in _nonlinear(chain):
        energy += continuum.each(RodElement.excess_energy, take(q, continuum.slots)).sum()
    return energy if chain.rest_energy is None else energy + chain.rest_energy


def _deflection(chain: Chain, q: Coordinates) -> Coordinates:
    return q if chain.rest is None else q - chain.rest
