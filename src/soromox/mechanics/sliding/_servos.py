"""The drives that turn and feed each rod."""

from typing import ClassVar, final

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from soromox.mechanics.chain._sweep import Sweep
from soromox.mechanics.dynamics._constraints import SERVO_FREQUENCY, Constraint, Gaps
from soromox.mechanics.forces._forces import Instant, placed
from soromox.mechanics.sliding._bundle import ByRod
from soromox.native.interface import take

__all__ = ["Drives"]


@final
class Drives(Constraint):
    """Servos, which no load deflects. They hold the first coordinates: a turn and a feed a rod."""

    lengths: ByRod
    inputs: tuple[int, ...] = eqx.field(static=True)  # the entry of u for each of those coordinates

    frequency: ClassVar[float] = SERVO_FREQUENCY

    @property
    def num_rows(self) -> int:
        return len(self.inputs)

    @property
    def coupled_coordinates(self) -> list[int]:
        return list(range(len(self.inputs)))

    def targets(self, u: Float[Array, " channels"]) -> Float[Array, " 2*rod"]:
        """A feed stays between zero and the rod's length, and has its full slope at both."""
        turns, feeds = take(u, self.inputs).reshape(-1, 2).T
        feeds = jnp.where(feeds < 0, 0.0, jnp.where(feeds > self.lengths, self.lengths, feeds))
        return jnp.stack([turns, feeds], axis=1).ravel()

    def gaps(self, sweep: Sweep, now: Instant) -> Gaps:
        q, qd, qdd = take(sweep.state, self.coupled_coordinates)
        force = lambda multipliers: placed(multipliers, 0, len(sweep.state.q))
        return Gaps(q - self.targets(now.u), qd, qdd, force)
