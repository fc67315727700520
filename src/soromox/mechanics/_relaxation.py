"""Stress relaxation, as a force.

Each term of a Prony series adds the force g h to the elastic force f(q), where ḣ = ḟ − h/τ. The
state is z = h / d, with the diagonal d of the stiffness, so it has the size of a coordinate. It is
zero in a rod that has been at rest for long.
"""

from typing import final

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from soromox.mechanics._articulated import Block
from soromox.mechanics._continuum import Continuum, Piece, scattered
from soromox.mechanics._forces import Blocks, Followers, Force, Instant, Linearized, Loading
from soromox.mechanics._spatial import Scalar
from soromox.mechanics._sweep import Sweep
from soromox.native._trees import take

__all__ = ["Relaxation"]


@final
class Relaxation(Force):
    continuum: Continuum

    def apply(self, sweep: Sweep, now: Instant) -> Loading:
        def of_piece(piece: Piece, q: Array, qd: Array, z: Float[Array, "k term"]) -> tuple:
            assert piece.relaxation is not None
            (strengths, times), d = piece.relaxation, _diagonal(piece)
            return -d * (z @ strengths), (piece.tangent_stiffness(q) @ qd / d)[:, None] - z / times

        (q, qd, _), own = sweep.state, self.continuum
        force, rate = own.each(of_piece, *take((q, qd), own.slots), take(now.z, own.state_slots))
        rate = scattered(rate, own.state_slots, len(now.z))
        return Loading(scattered(force, own.slots, len(q)), rate=rate)

    def linearize(self, sweep: Sweep, now: Instant, lead: Scalar) -> Linearized:
        def of_piece(piece: Piece, q: Array) -> tuple[Array, ...]:
            assert piece.relaxation is not None
            (strengths, times), d = piece.relaxation, _diagonal(piece)
            kept, K = 1 / (1 + lead / times), piece.tangent_stiffness(q)
            block = lead**2 * (strengths @ kept) * K
            return block, kept, lead * jnp.outer(d, strengths), lead * K / d[:, None]

        own = self.continuum
        blocks, *parts = own.each(of_piece, take(sweep.state.q, own.slots))
        by_run = own.by_run(blocks, [run.coordinates for run in sweep.chain.runs])
        followers = Followers(*parts, own.coordinates, own.states)  # type: ignore[call-arg,arg-type]
        return Linearized(self.apply(sweep, now), (Blocks(list(map(Block, by_run))), followers))


def _diagonal(piece: Piece) -> Float[Array, " k"]:
    d = piece.stiffness[np.diag_indices(len(piece.stiffness))]
    return jnp.where(d > 0, d, 1.0)
