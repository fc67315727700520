"""Triangles that share their vertices, with their edges and their normals."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

__all__ = ["Edges", "Triangles", "sum_rows", "unit"]


class Triangles(NamedTuple):
    vertices: Float[np.ndarray, "vertex 3"]
    faces: Int[np.ndarray, "face 3"]

    def size(self) -> float:
        """The longest side of the box round them."""
        return float(np.ptp(self.vertices, axis=0).max())

    def areas(self) -> Float[np.ndarray, "face 3"]:
        """The area of each face, as a vector along its normal."""
        a, b, c = (self.vertices[corners] for corners in self.faces.T)
        return np.cross(b - a, c - a) / 2

    def normals(self) -> Float[np.ndarray, "face 3"]:
        """Of the faces. One whose area is only a rounding error has a normal of zero."""
        areas = self.areas()
        return unit(areas) * (np.linalg.norm(areas, axis=1) > 1e-15 * self.size() ** 2)[:, None]

    def angles(self) -> Float[np.ndarray, "face 3"]:
        """At the corners of each face [rad]."""
        corners = self.vertices[self.faces]
        ahead, behind = (unit(np.roll(corners, shift, axis=1) - corners) for shift in (-1, 1))
        return np.arccos(np.clip(np.sum(ahead * behind, axis=2), -1, 1))

    def vertex_normals(self) -> Float[np.ndarray, "vertex 3"]:
        """The mean normal of the faces round each vertex, weighted by their angles there."""
        weighted = self.angles()[..., None] * self.normals()[:, None]
        return unit(sum_rows(self.faces.ravel(), weighted.reshape(-1, 3), len(self.vertices)))


class Edges(NamedTuple):
    """The edges of some triangles, each once."""

    ends: Int[np.ndarray, "edge 2"]
    num_faces: Int[np.ndarray, " edge"]
    of_faces: Int[np.ndarray, "face 3"]  # Edge k of a face runs from its corner k to the next.
    normals: Float[np.ndarray, "edge 3"]  # the mean of its faces' normals
    # The angle by which the surface bends away from the normal there [rad]. It is negative in a
    # concave crease, and π on a rim.
    bends: Float[np.ndarray, " edge"]

    @staticmethod
    def of(triangles: Triangles) -> "Edges":
        ends = np.sort(triangles.faces[:, [[0, 1], [1, 2], [2, 0]]].reshape(-1, 2)).astype(np.int64)
        keys = ends[:, 0] * len(triangles.vertices) + ends[:, 1]
        _, first, edge, counts = np.unique(keys, True, True, True)
        # The faces of a convex edge lead away from it to behind its normal.
        corners, of_face = triangles.vertices[triangles.faces], triangles.normals()[:, None]
        into_face = np.cross(of_face, unit(np.roll(corners, -1, axis=1) - corners))
        normals = sum_rows(edge, np.repeat(of_face[:, 0], 3, axis=0), len(first))
        inward = sum_rows(edge, into_face.reshape(-1, 3), len(first))
        bends = 2 * np.arctan2(np.linalg.norm(inward, axis=1), np.linalg.norm(normals, axis=1))
        bends *= np.where(np.sum(inward * normals, axis=1) > 0, -1, 1)
        # Beside a face without an area, there is no angle to measure.
        bends *= np.bincount(edge, np.repeat(of_face.any(axis=(1, 2)), 3)) == counts
        bends[counts == 1] = np.pi
        return Edges(ends[first], counts, edge.reshape(-1, 3), unit(normals), bends)

    def imbalance(self, triangles: Triangles) -> Float[np.ndarray, " edge"]:
        """How many more of the faces run along each edge than against it."""
        directions = np.sign(np.roll(triangles.faces, -1, axis=1) - triangles.faces)
        return np.bincount(self.of_faces.ravel(), directions.ravel())


def unit(vectors: Float[np.ndarray, "*stack 3"]) -> Float[np.ndarray, "*stack 3"]:
    """The vectors at length 1. Zero stays zero."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-300)


def sum_rows(
    owners: Int[np.ndarray, " row"], rows: Float[np.ndarray, "row column"], count: int = 0
) -> Float[np.ndarray, "owner column"]:
    """For each owner, the sum of its rows. There are at least `count` owners."""
    return np.column_stack([np.bincount(owners, column, count) for column in rows.T])
