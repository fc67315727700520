"""Walls that meet a closed surface along its edges are parted from it.

Where three faces share an edge, the surface has no consistent side, so neither a normal nor a ray
tells the inside. But the faces still divide space into chambers. Round an edge, each face and the
next look into the same chamber, and joining those sides gives the whole boundary of each chamber.
"""

import numpy as np
from jaxtyping import Bool, Int
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from soromox.environment.solids._mesh_reading import pieces
from soromox.environment.solids._triangles import Edges, Triangles, unit

__all__ = ["without_inner_walls"]


def without_inner_walls(surface: Triangles) -> Triangles | None:
    """The surface without the walls that have solid on both sides, or None if no wall meets it.

    A fin, which has empty space on both sides, stays as a piece of its own.
    """
    edges, piece = Edges.of(surface), pieces(surface)
    is_junction = (edges.num_faces > 2) & (edges.imbalance(surface) != 0)
    has_walls = np.isin(piece, piece[is_junction[edges.of_faces].any(axis=1)])
    if not has_walls.any():
        return None
    # Two copies of a face would have no order round their edges.
    distinct = np.unique(np.sort(surface.faces[has_walls]), axis=0, return_index=True)[1]
    walled = surface._replace(faces=surface.faces[has_walls][distinct])
    in_front, behind = _is_empty(walled, _chambers(walled)).T
    skin = np.where(behind[:, None], walled.faces[:, ::-1], walled.faces)[in_front != behind]
    fins = len(surface.vertices) + walled.faces[in_front & behind]
    faces = np.vstack([surface.faces[~has_walls], skin, fins])
    used, numbers = np.unique(faces, return_inverse=True)
    return Triangles(surface.vertices[used % len(surface.vertices)], numbers.reshape(-1, 3))


def _chambers(surface: Triangles) -> Int[np.ndarray, "face 2"]:
    """The numbers of the chambers in front of each face and behind it."""
    edges, faces = Edges.of(surface), surface.faces
    edge = edges.of_faces.ravel()
    start, end = surface.vertices[edges.ends[edge].T]
    axis = unit(end - start)
    # Each face's angle round the edge is counted from a direction that only the edge determines.
    x = np.cross(axis, np.eye(3)[np.abs(axis).argmin(axis=1)])
    spoke = surface.vertices[np.roll(faces, -2, axis=1).ravel()] - start
    angle = np.arctan2(np.sum(spoke * np.cross(axis, x), axis=1), np.sum(spoke * x, axis=1))
    order = np.lexsort((angle, edge))
    following, last = np.roll(order, -1), np.cumsum(edges.num_faces) - 1
    following[last] = order[last - edges.num_faces + 1]
    # Side 2f is the front of face f. It looks toward larger angles if f runs along the axis.
    forward = 2 * (np.arange(faces.size) // 3) + (faces.ravel() != edges.ends[edge, 0])
    links = forward[order], forward[following] ^ 1
    graph = coo_array((np.ones(faces.size), links), (2 * len(faces),) * 2)
    return connected_components(graph, directed=False)[1].reshape(-1, 2)


def _is_empty(
    surface: Triangles, chambers: Int[np.ndarray, "face 2"]
) -> Bool[np.ndarray, "face 2"]:
    """Whether each side of each face looks into the space round its piece, or into a cavity.

    A cavity is a chamber away from the outer faces, whose faces all look into it if the outer ones
    look outward.
    """
    piece, count = pieces(surface), chambers.max() + 1
    cones = np.linalg.det((surface.vertices - surface.vertices.mean(axis=0))[surface.faces])
    volumes = np.bincount(chambers.ravel(), np.outer(cones, [-1, 1]).ravel())
    # The space round a piece has the negative of the volume of all its other chambers.
    least = np.full(piece.max() + 1, np.inf)
    np.minimum.at(least, piece, volumes[chambers].min(axis=1))
    is_outside = volumes[chambers] == least[piece, None]
    faces_inward = np.bincount(piece, is_outside @ np.array([1, -1]))[piece] < 0
    is_back = (np.arange(2) != faces_inward[:, None]) & (chambers != chambers[:, ::-1])
    is_solid = np.bincount(chambers.ravel(), (is_back | is_outside[:, ::-1]).ravel(), count) > 0
    return is_outside | ~is_solid[chambers]
