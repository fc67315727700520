"""The cell, of which every surface that probes for contact is made.

It is a ball swept along a parabola through three samples. Forces return to the samples by the same
weights, so they do exactly the work of the motion that contact sees.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from soromox.mechanics._spatial import Scalar, Vector

__all__ = ["BALL", "Cell", "FlatSection", "Outline", "norm", "parabola", "shares"]

# A ball is a cell that stays in place while its radius falls as the ball's depth does. With the
# length of a radius it has the force of half a ball, and with twice that, of a whole one.
BALL = np.array([1, 7 / 8, 1 / 2])


def norm(x: Array) -> Scalar:
    """With a zero gradient at zero."""
    square = jnp.sum(x * x)
    return jnp.where(square > 0, jnp.sqrt(jnp.where(square > 0, square, 1.0)), 0.0)


class FlatSection(NamedTuple):
    """A rectangle or an ellipse, at each sample of a cell. A circle is an ellipse here."""

    axes: Float[Array, "3 2 3"]  # in the world: along its width, and along its thickness
    half_sizes: Float[Array, "3 2"]  # along those
    is_rectangle: Bool[Array, ""]
    # If ends are flat: for a cap, the unit vector towards the end's face; zero for other cells.
    outward: Vector | None = None


class Cell(NamedTuple):
    """At its start, its middle and its end, which are u = 0, ½ and 1."""

    position: Float[Array, "3 3"]
    twist: Float[Array, "3 6"]  # in world axes: the angular velocity, and that of the backbone
    radius: Float[Array, "3"]  # of a circle round the section
    arc: Float[Array, "3"]  # from the base of its backbone
    length: Scalar  # over which its pressure acts
    first: Scalar  # the u before which nothing touches it
    section: FlatSection | None = None  # None if all the robot's sections are circles
    offset: Float[Array, "3 3"] | None = None  # of `position` from the backbone, in a strand

    def ball(self) -> tuple[Vector, Scalar]:
        """The centre and the radius of a ball that holds it."""
        start, middle, end = self.position
        radius = self.radius.max()
        if self.section is not None and self.section.outward is not None:
            radius *= jnp.sqrt(1 + self.section.outward @ self.section.outward)  # to the rim
        return middle, jnp.maximum(norm(start - middle), norm(end - middle)) + radius


class Outline(NamedTuple):
    """The cells of a rigid shape, in the frame in which the shape is given."""

    position: Float[Array, "cell 3 3"]
    radius: Float[Array, "cell 3"]
    length: Float[Array, " cell"]

    @staticmethod
    def of_balls(centers: Float[Array, "ball 3"], radii: Float[Array, " ball"]) -> "Outline":
        return Outline(jnp.stack([centers] * 3, axis=1), radii[:, None] * BALL, 2 * radii)


def shares(u: Scalar) -> Float[Array, "3"]:
    """The weight of each of a cell's samples at u."""
    return jnp.stack([(1 - u) * (1 - 2 * u), 4 * u * (1 - u), u * (2 * u - 1)])


def parabola(values: Float[Array, "3 ..."], u: Scalar | float) -> tuple[Array, Array, Array]:
    """The value at u, its derivative, and half its second derivative."""
    near, far = values[1] - values[0], values[2] - values[0]
    a, b, c = values[0], 4 * near - far, 2 * far - 4 * near
    return a + u * (b + u * c), b + 2 * u * c, c
