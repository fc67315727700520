"""The signed distance to triangles, with a gradient that is continuous across concave creases.

The exact distance is smooth round a convex edge, but has a kink where two faces are equally near.
So the squared distances s to all faces, edges and vertices are blended into the S for which

    φ(S) = Σ w φ(s),    φ(s) = (s exp(s / s₀))⁻ᵖ.

The weights w are those of inclusion and exclusion. A face counts 1. An edge or a vertex counts so
that each point of the surface counts once in all: on a closed surface, −1 and 1. Wherever the
surface near a point is flat or convex, all terms but the nearest cancel, so S is exact however the
surface is cut into triangles. Each s has a continuous gradient, and so S has one.

φ falls at the relative rate p q, with q = 1/s + 1/s₀. Near the surface, the blend therefore narrows
with the distance, and the surface itself keeps its creases. Beyond s₀ it widens no further, and so
never spans more than a few triangles.

The sign comes from the angle-weighted normal of the nearest face, edge or vertex. That fails beside
a face that is buried in the solid, so a mesh with such faces counts the crossings of a ray instead.
"""

import dataclasses
import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from soromox.environment.solids._triangle_tree import FARTHEST, Leaf, TriangleTree, row_of
from soromox.environment.solids._triangles import Edges, Triangles
from soromox.mechanics.interface import Scalar, Vector, norm
from soromox.native import fuse
from soromox.native.interface import Table, call_when, frozen

__all__ = ["Facets", "Triangle"]

# The p above. In a sharp crease the distance is short by ln 2 / 2p, which is 0.3 %.
_POWER = 128
# Terms under this fraction of the largest are dropped. They all are where the excess of s over the
# least one is above `_REACH` / q.
_CUTOFF, _REACH = math.exp(-9.5), 10 / _POWER
_RAY = 1.0, math.sqrt(2), math.pi  # a direction that is unlikely to meet an edge exactly
_NEAR = 6  # √s₀, in sides of a typical triangle


class Triangle(NamedTuple):
    corners: Float[Array, "3 3"]
    tangents: Float[Array, "3 3"]  # of the edges, at length 1. Edge k runs from corner k onward.
    lengths: Float[Array, "3"]
    normal: Vector


class _Offsets(NamedTuple):
    """From the nearest points of a triangle's parts to some point."""

    of_corners: Float[Array, "3 3"]
    of_edges: Float[Array, "3 3"]  # Edge k runs from corner k to the next.
    height: Scalar  # over its plane
    is_over_face: Bool[Array, ""]
    fractions: Float[Array, "3"]  # for each edge: 0 at its start, 1 at its end, and ½ between
    tangents: Float[Array, "3 3"]  # of the edges, at length 1
    normal: Vector

    def edge_squares(self) -> Float[Array, "3"]:
        return jnp.sum(self.of_edges**2, axis=1)

    def square(self) -> Scalar:
        """The squared distance to the triangle."""
        to_edges = functools.reduce(_least, self.edge_squares())
        return jnp.where(self.is_over_face, self.height**2, to_edges)


class _Nearest(NamedTuple):
    square: Scalar
    leaf: Leaf
    reach: Scalar  # the greatest squared distance that takes part in the blend
    # The bits in which the leaves within reach differ from the one where the search began.
    spread: Int[Array, ""]


class _Sums(NamedTuple):
    """Σ w φ(s) over the φ of the least s, and the sums that give its derivatives by the point."""

    value: Scalar
    first: Vector  # the gradient, over −2p
    second: Float[Array, "3 3"]  # the Hessian, over −2p
    side: Scalar  # negative behind the nearest triangle
    normal: Vector  # the angle-weighted one there


@dataclasses.dataclass(frozen=True)
class _Searchable:
    """Triangles in a tree."""

    tree: TriangleTree
    rows: Table  # for each leaf: the corners, the edges' tangents, their lengths, and the normal
    near: float  # s₀

    @staticmethod
    def of(triangles: Triangles) -> "_Searchable":
        tree = TriangleTree.of(triangles.vertices[triangles.faces])
        leaves = triangles._replace(faces=triangles.faces[tree.triangles])
        corners = leaves.vertices[leaves.faces]
        edges = np.roll(corners, -1, axis=1) - corners
        lengths = np.linalg.norm(edges, axis=2)
        tangents = edges / np.where(lengths > 0, lengths, 1.0)[..., None]
        rows = np.hstack([corners, tangents, lengths[:, None], leaves.normals()[:, None]])
        side = np.median(np.sqrt(2 * np.linalg.norm(leaves.areas(), axis=1))) or lengths.mean()
        return _Searchable(tree, Table(rows.ravel()), float(_NEAR * side) ** 2)

    def triangle(self, leaf: Leaf, dtype: np.dtype) -> Triangle:
        row = row_of(self.rows, leaf, 8, 3).astype(dtype)
        return Triangle(corners=row[:3], tangents=row[3:6], lengths=row[6], normal=row[7])

    def offsets(self, x: Vector, leaf: Leaf) -> _Offsets:
        corners, tangents, lengths, normal = self.triangle(leaf, x.dtype)
        of_corners = x - corners
        along = jnp.sum(of_corners * tangents, axis=1)
        fractions = jnp.where(along <= 0, 0.0, jnp.where(along >= lengths, 1.0, 0.5))
        of_edges = of_corners - _least(jnp.where(along > 0, along, 0), lengths)[:, None] * tangents
        return _Offsets(
            of_corners=of_corners,
            of_edges=of_edges,
            height=normal @ of_corners[0],
            is_over_face=jnp.all(jnp.cross(tangents, of_corners) @ normal > 0),
            fractions=fractions,
            tangents=tangents,
            normal=normal,
        )

    def nearest(self, x: Vector, start: Leaf) -> _Nearest:
        def visit(best: _Nearest, leaf: Leaf) -> _Nearest:
            square = self.offsets(x, leaf).square()
            least = _least(square, best.square)
            reach = least + _REACH * self.near * least / (least + self.near)
            return _Nearest(
                square=least,
                leaf=jnp.where(square < best.square, leaf, best.leaf),
                reach=reach,
                spread=best.spread | jnp.where(square <= reach, leaf ^ start, 0),
            )

        far = jnp.full((), FARTHEST, x.dtype)
        first = _Nearest(square=far, leaf=start, reach=far, spread=jnp.int32(0))
        return self.tree.search(x, start, visit, lambda best: best.reach, first)


@dataclasses.dataclass(frozen=True)
class Facets:
    """The triangles of a mesh, in its own frame and units. They face away from the solid."""

    vertices: Float[np.ndarray, "vertex 3"] = dataclasses.field(compare=False, repr=False)
    faces: Int[np.ndarray, "face 3"] = dataclasses.field(compare=False, repr=False)
    # Whether a face is part of a sheet, which has no solid on either side.
    is_sheet: Bool[np.ndarray, " face"] = dataclasses.field(compare=False, repr=False)
    wall: float | None  # In a vessel, the solid behind the faces is only this thick.
    has_buried_faces: bool = False

    # The tables hold the triangles within the unit cube, which this centre and size lead to.
    center: tuple[float, ...] = dataclasses.field(init=False)
    size: float = dataclasses.field(init=False)
    surface: _Searchable = dataclasses.field(init=False, repr=False)
    rims: _Searchable | None = dataclasses.field(init=False, repr=False)  # of a vessel's open ends
    weights: Table = dataclasses.field(init=False, repr=False)  # of each leaf's edges and corners
    normals: Table = dataclasses.field(init=False, repr=False)  # of those, and of its face

    def __post_init__(self) -> None:
        low, high = self.vertices.min(axis=0), self.vertices.max(axis=0)
        center, size = (low + high) / 2, float(np.max(high - low))
        triangles = Triangles((self.vertices - center) / size, self.faces)
        edges, surface = Edges.of(triangles), _Searchable.of(triangles)
        rims = edges.ends[edges.num_faces == 1][:, [0, 1, 1]]
        has_rims, leaves = self.wall is not None and len(rims), surface.tree.triangles
        normals = _normals(triangles, edges) * ~self.is_sheet[:, None, None]
        derived = dict(
            center=tuple(center.tolist()),
            size=size,
            surface=surface,
            rims=_Searchable.of(triangles._replace(faces=rims)) if has_rims else None,
            weights=Table(_weights(triangles, edges)[leaves].astype(np.float32).ravel()),
            normals=Table(normals[leaves].astype(np.float32).ravel()),
        )
        for name, value in derived.items():
            object.__setattr__(self, name, value)

    def distance(self, x: Vector, is_needed: Bool[Array, ""] | None = None) -> Scalar:
        """The signed distance of x. It has first and second derivatives, but no higher ones.

        The search is not differentiated. It gives a Taylor polynomial about x, which is. Unless
        the result `is_needed`, there is no search, and it is zero.
        """
        x = (x - np.array(self.center, x.dtype)) / self.size
        search = functools.partial(_taylor_terms, self)
        if is_needed is not None:
            search = functools.partial(call_when, is_needed, search)
        value, gradient, hessian = search(frozen(x))
        step = x - frozen(x)
        distance = value + step @ (gradient + hessian @ step / 2)
        if self.wall is not None:
            distance = self._within_wall(x, distance, self.wall / self.size)
        return self.size * distance

    def _within_wall(self, x: Vector, distance: Scalar, wall: float) -> Scalar:
        """The distance if the solid is only so thick, and tapers to nothing at open ends.

        Beyond an open end, the rim is nearest, and the distance is positive on either side. The
        taper joins that to the negative distance behind the wall without a jump.
        """
        depth = -distance
        behind = jnp.maximum(distance, depth - wall)
        if (rims := self.rims) is not None:
            leaf = call_when(depth > 0, functools.partial(_nearest_leaf, rims), frozen(x))
            to_rim = norm(rims.offsets(x, leaf).of_edges[0])
            behind = jnp.maximum(behind, 3 * depth - 2 * to_rim)
        return jnp.where(depth > 0, behind, distance)


# The searches are fused, so that each point of a batch takes only its own branches.
@fuse
def _nearest_leaf(triangles: _Searchable, x: Vector) -> Leaf:
    return triangles.nearest(x, triangles.tree.leaf_near(x)).leaf


@fuse
def _taylor_terms(facets: Facets, x: Vector) -> tuple[Scalar, Vector, Float[Array, "3 3"]]:
    """The signed distance, its gradient and its Hessian, within the unit cube."""
    surface = facets.surface
    start = surface.tree.leaf_near(x)
    nearest = surface.nearest(x, start)
    # On the surface itself, rounding decides the offsets' directions, and the normal serves.
    tiny = float(np.finfo(x.dtype).eps) ** 1.25
    is_on_surface, least = nearest.square < tiny, jnp.maximum(nearest.square, tiny)

    def visit(sums: _Sums, leaf: Leaf) -> _Sums:
        return jax.tree.map(jnp.add, sums, _terms(facets, x, leaf, least, leaf == nearest.leaf))

    zero, zeros = jnp.zeros_like(least), jnp.zeros_like(x)
    sums = _Sums(zero + _CUTOFF, zeros, jnp.outer(zeros, zeros), zero, zeros)
    sums = surface.tree.search(x, start, visit, lambda _: nearest.reach, sums, nearest.spread + 1)

    # With S = s exp(y) for the least s, y + k (exp(y) − 1) = −ln(total) / p. As y is under about
    # 0.01, two terms of its series are enough.
    total = jnp.maximum(sums.value, 0.5)  # Amid many holes, the sum could fall to zero.
    k = least / surface.near
    y = -jnp.log(total) / (_POWER * (1 + k))
    S = least * jnp.exp(y - k / (1 + k) * y**2 / 2)
    is_inside = _winding_number(facets, x) != 0 if facets.has_buried_faces else sums.side < 0
    distance, q = jnp.where(is_inside, -1.0, 1.0) * jnp.sqrt(S), 1 / S + 1 / surface.near
    # These are the derivatives of S / 2.
    first = sums.first / (q * total)
    second = sums.second / (q * total) + 2 * (_POWER * q + 1 / (q * S**2)) * jnp.outer(first, first)
    gradient = first / distance
    return (
        jnp.where(is_on_surface, sums.side, distance),
        jnp.where(is_on_surface, sums.normal, gradient),
        jnp.where(is_on_surface, 0.0, (second - jnp.outer(gradient, gradient)) / distance),
    )


def _winding_number(facets: Facets, x: Vector) -> Scalar:
    """How often a ray from x leaves the solid through a face, less how often it enters."""
    direction = np.array(_RAY, x.dtype)

    def visit(count: Scalar, leaf: Leaf) -> Scalar:
        at = facets.surface.offsets(x, leaf)
        leaving = jnp.sign(row_of(facets.normals, 7 * leaf + 6, 3).astype(x.dtype) @ direction)
        is_through = jnp.all(leaving * (jnp.cross(at.tangents, at.of_corners) @ direction) > 0)
        return count + jnp.where(is_through & (leaving * at.height < 0), leaving, 0.0)

    return facets.surface.tree.along_ray(x, direction, visit, jnp.zeros((), x.dtype))


def _terms(
    facets: Facets, x: Vector, leaf: Leaf, least: Scalar, is_nearest: Bool[Array, ""]
) -> _Sums:
    """What one triangle adds to the sums."""
    at, near = facets.surface.offsets(x, leaf), facets.surface.near
    weights = row_of(facets.weights, leaf, 2, 3).astype(x.dtype)
    # A face that x is not over is as near as its nearest edge, and adds its weight to that.
    a, b, c = at.edge_squares()
    is_first, is_second = (a <= b) & (a <= c), (b < a) & (b <= c)
    stands_in = jnp.stack([is_first, is_second, ~is_first & ~is_second]) & ~at.is_over_face
    w = jnp.concatenate([weights[0] + stands_in, weights[1], at.is_over_face[None]])
    offsets = jnp.vstack([at.of_edges, at.of_corners, at.height * at.normal])

    excess = jnp.abs(jnp.sum(offsets**2, axis=1) - least)
    inverse = 1 / (least + excess)
    phi, q = (least * inverse * jnp.exp(excess * (-1 / near))) ** _POWER, inverse + 1 / near
    w = jnp.where(phi > _CUTOFF, w, 0.0)
    pull = w * phi * q
    # The Hessian of s/2 is I at a corner, I − t tᵀ beside an edge, and n nᵀ over a face.
    along_edges = jnp.where(at.fractions == 0.5, pull[:3], 0.0)
    second = (
        pull[:6].sum() * np.eye(3, dtype=x.dtype)
        - (at.tangents.T * along_edges) @ at.tangents
        + pull[6] * jnp.outer(at.normal, at.normal)
        - (offsets.T * (2 * w * phi * (_POWER * q**2 + inverse**2))) @ offsets
    )

    k = np.arange(3, dtype=np.int32)
    parts = jnp.where(at.fractions == 0, k + 3, jnp.where(at.fractions == 1, (k + 1) % 3 + 3, k))
    part = jnp.where(at.is_over_face, 6, jnp.sum(parts * stands_in, dtype=np.int32))
    normal = is_nearest * row_of(facets.normals, 7 * leaf + part, 3).astype(x.dtype)
    offset = jnp.where(at.is_over_face, offsets[6], stands_in @ at.of_edges)
    return _Sums(w @ (phi - _CUTOFF), pull @ offsets, second, normal @ offset, normal)


def _least(a: Array, b: Array | float) -> Array:
    """The minimum. A kernel takes longer over `jnp.minimum`, which must pass NaN on."""
    return jnp.where(a < b, a, b)


def _weights(triangles: Triangles, edges: Edges) -> Float[np.ndarray, "face 2 3"]:
    """Of the edges and the corners of each face. The first face to hold one has its weight."""
    count, of_edges = len(triangles.vertices), 1 - edges.num_faces
    of_vertices = 1 - np.bincount(triangles.faces.ravel(), minlength=count)
    of_vertices = of_vertices - np.bincount(edges.ends.ravel(), np.repeat(of_edges, 2), count)

    def given_to_first(weights: np.ndarray, parts: Int[np.ndarray, "face 3"]) -> np.ndarray:
        distinct, first = np.unique(parts, return_index=True)
        return np.bincount(first, weights[distinct], parts.size).reshape(parts.shape)

    both = given_to_first(of_edges, edges.of_faces), given_to_first(of_vertices, triangles.faces)
    return np.stack(both, axis=1)


def _normals(triangles: Triangles, edges: Edges) -> Float[np.ndarray, "face 7 3"]:
    """Of the edges of each face, of its corners, and of itself."""
    of_corners = triangles.vertex_normals()[triangles.faces]
    return np.hstack([edges.normals[edges.of_faces], of_corners, triangles.normals()[:, None]])
