"""Stress relaxation, as a force.

A term of a Prony series, with the strength g and the time τ, adds g h to the elastic force f(q),
where ḣ = ḟ − h/τ. Its state is z = h / d, where d is the diagonal of the linear stiffness, so that
z has the size of a coordinate. With the tangent stiffness K = ∂f/∂q, that is

    force = −d Σ g z,    ż = K q̇ / d − z / τ.

z is zero in a rod that has been at rest for long.
"""

from typing import final

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from soromox.mechanics.chain._spatial import Scalar
from soromox.mechanics.chain._sweep import Sweep
from soromox.mechanics.dynamics._articulated import Block
from soromox.mechanics.forces._continuum import Continuum, RodElement, scattered
from soromox.mechanics.forces._forces import (
    Blocks,
    Force,
    Instant,
    Linearized,
    Loading,
    LocalStates,
)
from soromox.native.interface import take

__all__ = ["Relaxation"]


@final
class Relaxation(Force):
    continuum: Continuum

    def apply(self, sweep: Sweep, now: Instant) -> Loading:
        def of_element(
            element: RodElement, q: Array, qd: Array, z: Float[Array, "k term"]
        ) -> tuple:
            assert element.relaxation is not None
            (strengths, times), d = element.relaxation, _diagonal(element)
            force = -d * (z @ strengths)
            loading_rate = element.tangent_stiffness(q) @ qd / d
            return force, loading_rate[:, None] - z / times

        (q, qd, _), continuum = sweep.state, self.continuum
        force, rate = continuum.each(
            of_element, *take((q, qd), continuum.slots), take(now.z, continuum.state_slots)
        )
        rate = scattered(rate, continuum.state_slots, len(now.z))
        return Loading(scattered(force, continuum.slots, len(q)), rate=rate)

    def linearize(self, sweep: Sweep, now: Instant, gamma_h: Scalar) -> Linearized:
        def of_element(element: RodElement, q: Array) -> tuple[Array, ...]:
            assert element.relaxation is not None
            (strengths, times), d = element.relaxation, _diagonal(element)
            retention, K = 1 / (1 + gamma_h / times), element.tangent_stiffness(q)
            block = gamma_h**2 * (strengths @ retention) * K
            return block, retention, gamma_h * jnp.outer(d, strengths), gamma_h * K / d[:, None]

        continuum = self.continuum
        blocks, *parts = continuum.each(of_element, take(sweep.state.q, continuum.slots))
        by_run = continuum.by_run(blocks, [run.coordinates for run in sweep.chain.runs])
        local_states = LocalStates(*parts, continuum.coordinates, continuum.states)  # type: ignore[call-arg,arg-type]
        return Linearized(self.apply(sweep, now), (Blocks(list(map(Block, by_run))), local_states))


def _diagonal(element: RodElement) -> Float[Array, " k"]:
    """d, with 1 where the stiffness is zero, so that one may divide by it."""
    d = element.stiffness[np.diag_indices(len(element.stiffness))]
    return jnp.where(d > 0, d, 1.0)
