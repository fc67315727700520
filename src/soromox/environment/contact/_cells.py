"""The cell, of which every surface that probes for contact is made.

A cell is a ball swept along a parabola through three samples. Its parameter u runs from 0 at the
first sample to 1 at the last. Positions and velocities are interpolated from the samples, and
forces return to the samples by the same weights. So they do exactly the work of the motion that
contact sees.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from soromox.mechanics.interface import Scalar, Vector, norm

__all__ = ["Cell", "FlatSection", "fits_in", "next_crossing", "parabola", "sample_weights"]

_SAME_PLACE = 1e-9  # in u


class FlatSection(NamedTuple):
    """A rectangle or an ellipse, at each sample of a cell. A circle is an ellipse here."""

    axes: Float[Array, "3 2 3"]  # in the world: along its width, and along its thickness
    half_sizes: Float[Array, "3 2"]  # along those
    is_rectangle: Bool[Array, ""]
    # If ends are flat: for a cap, the unit vector towards the end's face; zero for other cells.
    outward: Vector | None = None


class Cell(NamedTuple):
    """One cell. The arrays have a row for each of its samples, at u = 0, ½ and 1."""

    position: Float[Array, "3 3"]
    velocity: Float[Array, "3 3"]
    radius: Float[Array, "3"]  # of a circle round the section
    arc: Float[Array, "3"]  # the arc length from the base of its backbone
    length: Scalar  # over which its pressure acts
    exposed_from: Scalar  # the u before which nothing touches it; at 1, it is hidden altogether
    thickness: Scalar  # half that of the backbone or the solid to which it belongs
    section: FlatSection | None = None  # None if all the robot's sections are circles
    bore: Float[Array, "3"] | None = None  # its radius; None if no backbone is a tube

    def widest(self) -> Scalar:
        """How far it reaches from its parabola."""
        if self.section is None or self.section.outward is None:
            return self.radius.max()
        # The rim of a flat end lies √2 radii from the centre of its cap.
        return self.radius.max() * jnp.sqrt(1 + self.section.outward @ self.section.outward)

    def ball(self) -> tuple[Vector, Scalar]:
        """The centre and the radius of a ball that holds it."""
        start, middle, end = self.position
        return middle, jnp.maximum(norm(start - middle), norm(end - middle)) + self.widest()


def sample_weights(u: Scalar) -> Float[Array, "3"]:
    """The weight of each of a cell's samples at u."""
    return jnp.stack([(1 - u) * (1 - 2 * u), 4 * u * (1 - u), u * (2 * u - 1)])


def parabola(values: Float[Array, "3 ..."], u: Scalar | float) -> tuple[Array, Array, Array]:
    """The parabola through three samples: its value at u, its slope, and half its curvature."""
    near, far = values[1] - values[0], values[2] - values[0]
    a, b, c = values[0], 4 * near - far, 2 * far - 4 * near
    return a + u * (b + u * c), b + 2 * u * c, c


def fits_in(girth: Scalar, tube: Cell) -> Bool[Array, ""]:
    """Whether a thing of that radius meets the cell as a tube, and not as a solid rod."""
    if tube.bore is None:
        return jnp.array(False)
    return (tube.bore[1] > 0) & (2 * girth < tube.bore[1] + tube.radius[1])


def next_crossing(
    cell: Cell, points: Float[Array, "plane 3"], normals: Float[Array, "plane 3"], start: Scalar
) -> tuple[Scalar, Float[Array, " plane"]]:
    """The first u after `start` at which the cell crosses one of these planes, or else 1.

    It also gives the cell's heights over the planes halfway there. A normal may be zero.
    """
    heights = jnp.sum((cell.position[:, None] - points) * normals, axis=2)
    a, b, c = parabola(heights, 0.0)
    discriminant = b**2 - 4 * a * c
    q = -(b + jnp.where(b < 0, -1, 1) * jnp.sqrt(jnp.maximum(discriminant, 0.0))) / 2
    roots = jnp.stack([q / c, a / q])
    is_ahead = (discriminant > 0) & (roots > start + _SAME_PLACE) & (roots < 1)
    end = jnp.where(is_ahead, roots, 1.0).min()
    return end, parabola(heights, (start + end) / 2)[0]
