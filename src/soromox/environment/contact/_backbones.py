"""A cell of a backbone as a target.

The cell *owns* the space between the two planes that cross the backbone at its ends. So a point
meets each stretch of a backbone just once, at its nearest place, though it may meet several
stretches. Where the surface does not go on smoothly, the cell has a round end and no plane.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from soromox.environment.contact._cells import Cell, next_crossing, parabola
from soromox.environment.contact._discs import nearest_disc
from soromox.mechanics.interface import Scalar, Vector, norm
from soromox.native.interface import map_over

__all__ = ["Proximity", "Seams", "Stretch"]

_OVERREACH = 0.5  # of a cell, by which its parabola goes on past a smooth seam
_FADE = 0.25  # of a cell, to either side of a smooth seam. It must be less than the overreach.


class Proximity(NamedTuple):
    """How a point lies to a target."""

    distance: Scalar  # negative inside it
    gradient: Vector  # of the distance, by the point
    u: Scalar  # on a backbone, the nearest place
    # How sharply the distance rises to either side of that place. It is 1 on a straight rod, and 0
    # at the centre of a bend.
    convexity: Scalar


class Seams(NamedTuple):
    """How a cell joins its neighbours, at its start and at its end.

    Neighbouring parabolas meet at a slight angle. Inside a bend, the nearest point would jump
    there, and a derivative would miss the jump in the force. So both take the mean direction.
    """

    is_smooth: Bool[Array, "*cell 2"]  # whether the surface goes on without a step
    tangent_correction: Float[Array, "*cell 2 3"]  # added to the parabola's tangent

    @staticmethod
    def of(cells: Cell) -> "Seams":
        def between(pair: tuple[Cell, Cell]) -> tuple[Array, Array, Array]:
            a, b = pair
            leaving, entering = parabola(a.position, 1.0)[1], parabola(b.position, 0.0)[1]
            step = jnp.abs(a.radius[2] - b.radius[0]) + norm(a.position[2] - b.position[0])
            is_smooth = (step < 1e-3 * a.radius[2]) & (leaving @ entering > 0)
            length = lambda tangent: jnp.where(is_smooth, norm(tangent), 1.0)
            ratio = length(leaving) / length(entering)
            half = jnp.where(is_smooth, (ratio * entering - leaving) / 2, 0.0)
            return is_smooth, half, -half / ratio

        following = jax.tree.map(lambda x: jnp.roll(x, -1, axis=0), cells)
        is_smooth, at_end, at_start = map_over(between, (cells, following))
        both = lambda start, end: jnp.stack([jnp.roll(start, 1, axis=0), end], axis=1)
        return Seams(both(is_smooth, is_smooth), both(at_start, at_end))


class Stretch(NamedTuple):
    """One cell with its seams. If it `is_tube`, it has its bore, and flat ends."""

    cell: Cell
    seams: Seams
    is_tube: Bool[Array, ""]

    def proximity(self, x: Vector) -> Proximity:
        cell = self.cell
        u, convexity = self._nearest_place(x)
        center, radius = parabola(cell.position, u)[0], parabola(cell.radius, u)[0]
        if cell.section is not None:
            center, radius = nearest_disc(cell.section, u, center, x)
        direction, length = _direction_and_length(x - center)
        distance = length - radius
        if cell.bore is not None:
            of_tube = self._to_wall(x - center, u, radius)
            distance, direction = jax.tree.map(
                lambda a, b: jnp.where(self.is_tube, a, b), of_tube, (distance, direction)
            )
        return Proximity(distance, direction, u, convexity)

    def owned_part(self, probe: Cell, start: Scalar) -> tuple[Scalar, Bool[Array, ""]]:
        """Where a probe next crosses a plane, and whether the cell owns it up to there.

        The end of a tube has a plane too, which parts its bore from its rim.
        """
        ends = jnp.array([0.0, 1.0], start.dtype)
        corners, tangents, _ = jax.vmap(parabola, (None, 0), (0, 0, None))(self.cell.position, ends)
        inward = (tangents + self.seams.tangent_correction) * np.array([[1], [-1]], start.dtype)
        has_plane = self.seams.is_smooth | self.is_tube
        end, heights = next_crossing(probe, corners, inward * has_plane[:, None], start)
        at_start, at_end = jnp.where(self.seams.is_smooth, heights, 1.0)
        return end, (at_start >= 0) & (at_end > 0)

    def weight(self, u: Scalar) -> Scalar:
        """The cell's part in a touch at u, which fades into its neighbour's across a seam.

        It takes the place of ownership for a strand that roams, and so follows no parabola.
        """
        inside = jnp.clip(0.5 + jnp.stack([u, 1 - u]) / (2 * _FADE), 0, 1)
        at_start, at_end = jnp.where(self.seams.is_smooth, inside**2 * (3 - 2 * inside), 1.0)
        return at_start * at_end

    def bend_toward(self, near: Proximity, rate: Vector) -> Scalar:
        """How far the cell curves out of its tangent plane, toward a point that moves by `rate`."""
        _, tangent, bend = parabola(self.cell.position, near.u)
        along = rate @ tangent / jnp.where(tangent @ tangent > 0, tangent @ tangent, 1.0)
        return jnp.maximum(near.gradient @ bend, 0.0) * along**2

    def _nearest_place(self, x: Vector) -> tuple[Scalar, Scalar]:
        """Its u and convexity, by two Newton steps from the nearest point of the chord."""
        position, radius, turn = self.cell.position, self.cell.radius, self.seams.tangent_correction
        before, after = _OVERREACH * self.seams.is_smooth

        def newton(u: Scalar, _: None) -> tuple[Scalar, Scalar]:
            center, tangent, bend = parabola(position, u)
            tangent += turn[0] + u * (turn[1] - turn[0])
            bend += (turn[1] - turn[0]) / 2
            offset, square = x - center, tangent @ tangent
            square = jnp.where(square > 0, square, 1.0)
            slope = offset @ tangent + parabola(radius, u)[1] * norm(offset)
            convexity = 1 - 2 * offset @ bend / square
            step = slope / (square * jnp.maximum(convexity, 0.01))
            return jnp.clip(u + step, -before, 1 + after), convexity

        chord = position[2] - position[0]
        along = (x - position[0]) @ chord / jnp.where(chord @ chord > 0, chord @ chord, 1.0)
        u, convexities = jax.lax.scan(newton, jnp.clip(along, -before, 1 + after), None, 2)
        return u, convexities[-1]

    def _to_wall(self, offset: Vector, u: Scalar, radius: Scalar) -> tuple[Scalar, Vector]:
        """The distance from a tube's wall, and its gradient. `offset` is from the axis at u."""
        assert self.cell.bore is not None
        bore = parabola(self.cell.bore, u)[0]
        axis, _ = _direction_and_length(parabola(self.cell.position, u)[1])
        is_past_an_end = jnp.any(~self.seams.is_smooth & jnp.stack([u <= 0, u >= 1]))
        axial = jnp.where(is_past_an_end, offset @ axis, 0.0) * axis
        outward, from_axis = _direction_and_length(offset - axial)
        # The nearer face of the wall is the outer one (1) or the inner one (−1).
        side = jnp.where(2 * from_axis > bore + radius, 1.0, -1.0)
        across = side * (from_axis - (bore + radius) / 2) - (radius - bore) / 2
        from_rim, to_rim = _direction_and_length(jnp.maximum(across, 0.0) * side * outward + axial)
        distance = jnp.where(is_past_an_end, to_rim, across)
        return distance, jnp.where(is_past_an_end, from_rim, side * outward)


def _direction_and_length(x: Vector) -> tuple[Vector, Scalar]:
    length = norm(x)
    return x * (1 / jnp.where(length > 0, length, 1.0)), length
