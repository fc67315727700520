"""The place at which a bent rod reaches deepest over a corner, an edge or a face of a mesh.

The depth of a rod in a mesh is the greatest of its depths in the triangles. So each peak of that
depth along the rod is a peak for one corner, one edge or one face, and visiting those that are near
finds every bump, however narrow it is.

The offset of a point x from a corner c, or from the line or the plane through c, is o = P (x − c)
with a projector P. Along a path x(f) that carries the radius r(f), the depth r − |o| has its peak
where o · x′ = |o| r′. Newton's method solves that for the seven parts of a triangle at once.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from soromox.environment.solids._facets import Facets, Triangle
from soromox.environment.solids._triangle_tree import Leaf
from soromox.mechanics.interface import Scalar, norm
from soromox.native import fuse
from soromox.native.interface import choose

__all__ = ["BallPath", "deepest_bump"]

# The first is exact for a straight rod of even radius. The others make up for a bend and a taper.
_NEWTON_STEPS = 3
# Of the radius. In a crease, the blend of `Facets` touches although each triangle is so far away.
_BLEND = 0.01


class BallPath(NamedTuple):
    """A ball that moves along a parabola, by the coefficients of 1, f and f² for 0 ≤ f ≤ 1."""

    center: Float[Array, "3 3"]
    radius: Float[Array, "3"]
    known: Float[Array, "2"]  # the bumps between these two values of f are of no interest

    def scaled(self, factor: Scalar | float) -> "BallPath":
        return self._replace(center=factor * self.center, radius=factor * self.radius)

    def seen_from(self, origin: Array | np.ndarray, axes: Array | np.ndarray) -> "BallPath":
        return self._replace(center=jnp.vstack([self.center[0] - origin, self.center[1:]]) @ axes)


class _Bump(NamedTuple):
    fraction: Scalar
    depth: Scalar


def deepest_bump(facets: Facets, path: BallPath) -> Scalar:
    """The f of the deepest peak that may touch, or NaN. The path is in the mesh's own units."""
    dtype = path.center.dtype
    centered = path.seen_from(np.array(facets.center, dtype), np.eye(3, dtype=dtype))
    return _search(facets, centered.scaled(1 / facets.size))


@fuse
def _search(facets: Facets, path: BallPath) -> Scalar:
    """Within the unit cube."""
    surface, (start, slope, bend), radius = facets.surface, path.center, path.radius
    widest = radius[0] + jnp.maximum(radius[1] + radius[2], 0.0) + jnp.abs(radius[2]) / 4
    # The parabola keeps within bend / 8 of this chord.
    half_chord = (slope + bend) / 2
    middle, reach = start + half_chord - bend / 8, (1 + _BLEND) * widest + norm(bend) / 8

    def visit(best: _Bump, leaf: Leaf) -> _Bump:
        found = _of_triangle(surface.triangle(leaf, start.dtype), path)
        return choose(found.depth > best.depth, found, best)

    none = _Bump(jnp.full((), np.nan, start.dtype), -_BLEND * widest)
    first = surface.tree.leaf_near(middle)
    return surface.tree.search(
        middle, first, visit, lambda _: reach**2, none, half_chord=half_chord
    ).fraction


def _of_triangle(triangle: Triangle, path: BallPath) -> _Bump:
    """Its deepest peak. The depth is −∞ if it has none."""
    corners, tangents, lengths, normal = triangle
    # In this order: the corners, the edges, and the face. P is `keeps` I + `sign` axis axisᵀ.
    origins = jnp.vstack([corners, corners, corners[:1]])
    axes = jnp.vstack([tangents, tangents, normal])
    keeps = jnp.array([1] * 6 + [0], corners.dtype)
    signs = jnp.array([0] * 3 + [-1] * 3 + [1], corners.dtype)

    def peak(origin: Array, axis: Array, keep: Scalar, sign: Scalar) -> tuple:
        project = lambda x: keep * x + sign * (axis @ x) * axis
        a, b, c = project(path.center[0] - origin), *map(project, path.center[1:])
        f = jnp.full((), 0.5, a.dtype)
        for _ in range(_NEWTON_STEPS):
            offset, rate = a + f * (b + f * c), b + 2 * f * c
            taper, convexity = path.radius[1] + 2 * f * path.radius[2], rate @ rate + 2 * offset @ c
            f -= (offset @ rate - jnp.sqrt(offset @ offset) * taper) / convexity
        powers = jnp.stack([jnp.ones_like(f), f, f**2])
        offset = a + f * (b + f * c)
        depth = powers @ path.radius - jnp.sqrt(offset @ offset)
        return f, depth, powers @ path.center - origin

    f, depths, from_origins = jax.vmap(peak)(origins, axes, keeps, signs)
    along = jnp.sum(from_origins[3:6] * tangents, axis=1)
    from_corners = from_origins[6] + corners[0] - corners
    is_over_face = jnp.all(jnp.cross(tangents, from_corners) @ normal > 0)
    is_on_part = jnp.hstack([np.ones(3, bool), (along > 0) & (along < lengths), is_over_face])
    is_new = ((f > 0) & (f < path.known[0])) | ((f > path.known[1]) & (f < 1))
    depths = jnp.where(is_on_part & is_new, depths, -np.inf)
    return _Bump(jnp.where(depths == depths.max(), f, 0.0).max(), depths.max())
