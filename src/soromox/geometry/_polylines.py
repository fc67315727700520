"""The smooth curve through a row of points: its lengths, its points and its untwisted frames."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from soromox.geometry._screw import Vector
from soromox.geometry.rotations import quaternion_to_matrix

__all__ = ["arc_lengths", "interpolate", "transported_frames"]

Points = Float[Array, "point 3"]
Knots = Float[Array, " point"]  # the curve's parameter at each point, rising
Rotation = Float[Array, "3 3"]


def _slopes(knots: Knots, points: Points) -> Points:
    """The derivative at each point, of the parabola through it and the two nearest in the row."""
    widths = jnp.diff(knots)[:, None]
    secants = jnp.diff(points, axis=0) / widths
    if len(secants) == 1:
        return jnp.tile(secants, (2, 1))
    inner = (widths[1:] * secants[:-1] + widths[:-1] * secants[1:]) / (widths[1:] + widths[:-1])
    return jnp.vstack([2 * secants[0] - inner[0], inner, 2 * secants[-1] - inner[-1]])


def _chords_and_tangents(points: Points) -> tuple[Float[Array, " point-1"], Points]:
    chords = jnp.linalg.norm(jnp.diff(points, axis=0), axis=1)
    slopes = _slopes(jnp.cumsum(jnp.append(0.0, chords)), points)
    return chords, slopes / jnp.linalg.norm(slopes, axis=1, keepdims=True)


def arc_lengths(points: Points) -> Knots:
    """From the first point to each. An arc that turns by θ is 1 + θ²/24 times its chord."""
    chords, tangents = _chords_and_tangents(points)
    squared_turns = jnp.sum(jnp.diff(tangents, axis=0) ** 2, axis=1)
    return jnp.cumsum(jnp.append(0.0, chords * (1 + squared_turns / 24)))


def interpolate(knots: Knots, points: Points, at: Float[Array, " at"]) -> Float[Array, "at 3"]:
    """The cubic Hermite spline through the points, at these values of its parameter."""
    slopes = _slopes(knots, points)
    i = jnp.sum(at[:, None] > knots[1:-1], axis=1)
    width = (knots[i + 1] - knots[i])[:, None]
    x, chord = (at - knots[i])[:, None] / width, points[i + 1] - points[i]
    bulge = (1 - x) * (width * slopes[i] - chord) - x * (width * slopes[i + 1] - chord)
    return points[i] + x * chord + x * (1 - x) * bulge


def transported_frames(points: Points, first: Rotation) -> Float[Array, "point 3 3"]:
    """Bishop's frames, whose x axes are the tangents, and which never turn about those.

    Each follows from the one before by the least rotation, and so does the first from `first`.
    """

    def toward(frame: Rotation, tangent: Vector) -> tuple[Rotation, Rotation]:
        x, y, z = frame.T @ tangent
        is_reversed = 1 + x < 1e-12  # Any half turn would do. One about z keeps a plane.
        quaternion = jnp.where(is_reversed, np.eye(4)[3], jnp.stack([1 + x, 0 * x, -z, y]))
        return (frame @ quaternion_to_matrix(quaternion),) * 2

    return jax.lax.scan(toward, first, _chords_and_tangents(points)[1])[1]
