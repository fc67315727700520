"""Rods in one another, and the coordinates that describe them.

q starts with two servo coordinates for each rod: the angle α of its gripped end, and its exposed
length. All others are angles [rad] that say how the rods are deformed:

- For each rod, its twist behind the port, and then the modes of its torque beyond the port.
- The modes of the bending moment that the rods carry together, each about y and about z.

The modes are Legendre polynomials over all that is exposed. Moments and torques stay smooth where a
tube ends or a material changes, though the strains jump there. So the same few modes serve wherever
those places slide. Only a tendon makes the moment jump, at its ends. Each of those has a *step
mode*, which is a moment that is constant up to there.
"""

from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from soromox.mechanics.chain._spatial import Coordinates, Scalar
from soromox.mechanics.sliding._tube import Tube

__all__ = ["Bundle", "ByRod", "Modes", "Parts"]

ByRod = Float[Array, " rod"]


class Parts(NamedTuple):
    """The coordinates by their kind. For the rows of a Jacobian, all have a leading axis."""

    turns: ByRod
    exposed: ByRod
    twists: Float[Array, "rod 1+torques"]
    bends: Float[Array, "moments+steps 2"]

    def joined(self) -> Coordinates:
        servos = jnp.stack([self.turns, self.exposed], axis=-1)
        tables = servos, self.twists, self.bends
        return jnp.concatenate([x.reshape(*x.shape[:-2], -1) for x in tables], axis=-1)


class Modes(NamedTuple):
    """How many coordinates there are of each kind."""

    rods: int
    torques: int  # for each rod
    moments: int
    steps: tuple[tuple[int, int], ...]  # the rod and the segment at whose far end each one lies

    @property
    def servo_slots(self) -> slice:
        return slice(0, 2 * self.rods)

    @property
    def twist_slots(self) -> slice:
        return slice(2 * self.rods, self.rods * (3 + self.torques))

    @property
    def num_dofs(self) -> int:
        return self.twist_slots.stop + 2 * (self.moments + len(self.steps))

    def is_feed(self) -> Bool[np.ndarray, " dof"]:
        return np.isin(np.arange(self.num_dofs), np.arange(1, 2 * self.rods, 2))

    def split(self, q: Coordinates) -> Parts:
        servos, rows = q[..., self.servo_slots], q.shape[:-1]
        twists = q[..., self.twist_slots].reshape(*rows, self.rods, -1)
        bends = q[..., self.twist_slots.stop :].reshape(*rows, -1, 2)
        return Parts(servos[..., ::2], servos[..., 1::2], twists, bends)


class Bundle(eqx.Module):
    """The rods, innermost first."""

    tubes: tuple[Tube, ...]
    modes: Modes = eqx.field(static=True)

    @property
    def lengths(self) -> ByRod:
        return jnp.stack([tube.length for tube in self.tubes])

    @property
    def length(self) -> Scalar:
        """That of the longest rod."""
        return self.lengths.max()

    def half_exposed(self) -> Coordinates:
        """The configuration in which the solvers take their scales."""
        parts = self.modes.split(jnp.zeros(self.modes.num_dofs))
        return parts._replace(exposed=self.lengths / 2).joined()

    def angle_per_unit(self) -> Coordinates:
        """About the angle by which a unit of each coordinate turns the sections, on average.

        For a feed, it is the distance moved in lengths of the longest rod.
        """
        modes = self.modes
        of_order = lambda count: (2 * np.arange(count) + 1.0) ** -1.5
        twists = np.tile(np.append(1.0, of_order(modes.torques)), (modes.rods, 1))
        bends = np.append(of_order(modes.moments), np.ones(len(modes.steps)))
        feeds = jnp.ones(modes.rods) / self.length
        return Parts(jnp.ones(modes.rods), feeds, twists, np.tile(bends[:, None], 2)).joined()  # type: ignore[arg-type]
