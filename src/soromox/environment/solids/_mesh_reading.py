"""From a file or two arrays to triangles that face one way and have no small holes."""

import os
from pathlib import Path
from typing import Any

import igl
import numpy as np
from jaxtyping import Bool, Int
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from soromox._base import checks
from soromox.environment.solids._mesh_files import load_mesh
from soromox.environment.solids._triangles import Triangles, sum_rows

__all__ = ["SIDE_STEP", "clustered", "mended", "outward", "pieces", "read"]

_MAX_FACES = 5_000_000
_SUFFIXES = (".stl", ".obj", ".ply", ".glb")
# The largest hole that is closed, over the area of the mesh: in a solid, and in a vessel's wall.
_LARGEST_HOLE = {False: 0.3, True: 0.02}
_SIDE_SAMPLES = 2000  # the faces at which the side of the solid is tested
SIDE_STEP = 2e-6  # how far from them, over the mesh's size; a thinner wall counts as two sheets


def read(source: Any) -> Triangles:
    """The checked triangles of a file or of two arrays. Vertices that coincide become one."""
    if isinstance(source, str | os.PathLike):
        name, (vertices, faces) = f"'{source}'", _read_file(Path(source).expanduser())
    elif isinstance(source, tuple | list) and len(source) == 2:
        name, (vertices, faces) = "`source`", _read_arrays(*source)
    else:
        raise TypeError(
            f"`source` must be a path or `(vertices, faces)`; got {type(source).__name__}."
        )
    _check_count(name, len(faces))
    if not np.isfinite(vertices[faces]).all():
        raise ValueError(f"{name} has vertices that are not finite.")
    size = np.ptp(vertices[faces], axis=(0, 1)).max() if len(faces) else 0.0
    triangles = clustered(Triangles(vertices, faces), 1e-6 * size) if size > 0 else None
    if triangles is None or not triangles.areas().any():
        raise ValueError(
            f"{name} holds no triangle with an area. It may be damaged, or only points."
        )
    return triangles


def clustered(triangles: Triangles, spacing: float) -> Triangles:
    """A coarser mesh: the vertices within each cell of a grid become the first of them."""
    used = np.unique(triangles.faces)
    cells = np.round((triangles.vertices[used] - triangles.vertices[used].min(axis=0)) / spacing)
    keys = np.ravel_multi_index(tuple(cells.astype(int).T), cells.max(axis=0).astype(int) + 1)
    _, first, merged = np.unique(keys, return_index=True, return_inverse=True)
    faces = merged[np.searchsorted(used, triangles.faces)]
    is_whole = (faces != np.roll(faces, 1, axis=1)).all(axis=1)
    return Triangles(triangles.vertices[used[first]], faces[is_whole])


def mended(triangles: Triangles, inside: bool) -> tuple[Triangles, Triangles]:
    """The surface with its holes closed, and the lids of the openings that stay.

    An edge that belongs to just one face lies on the rim of an opening. Each rim gets a lid, which
    is a fan of triangles round its centre.
    """
    vertices, faces = triangles = _oriented(triangles)
    edges, owners = faces[:, [[0, 1], [1, 2], [2, 0]]].reshape(-1, 2), np.arange(faces.size) // 3
    keys = edges.min(axis=1) * len(vertices) + edges.max(axis=1)
    _, which, counts = np.unique(keys, return_inverse=True, return_counts=True)
    edges, owners = edges[counts[which] == 1], owners[counts[which] == 1]
    graph = coo_array((np.ones(len(edges)), tuple(edges.T)), (len(vertices),) * 2)
    hole = np.unique(connected_components(graph)[1][edges[:, 0]], return_inverse=True)[1]
    centers = sum_rows(hole, vertices[edges[:, 0]]) / np.bincount(hole)[:, None]
    fans = np.column_stack([edges[:, ::-1], len(vertices) + hole])
    vertices, areas = np.vstack([vertices, centers]), triangles.areas()
    lids, lengths = Triangles(vertices, fans).areas(), lambda x: np.linalg.norm(x, axis=1)
    lid_areas = np.bincount(hole, lengths(lids))
    is_hole = lid_areas < _LARGEST_HOLE[inside] * lengths(areas).sum()
    if inside:  # The lid of a hole continues the wall, while that of an open end lies across it.
        normals = areas[owners] / np.maximum(lengths(areas[owners]), 1e-300)[:, None]
        is_hole &= np.bincount(hole, np.sum(lids * normals, axis=1)) > 0.5 * lid_areas
    else:  # The rim of a wall that is joined to other faces is no loop, and surrounds no hole.
        is_loose_end = np.bincount(edges.ravel())[edges] % 2 == 1
        is_hole &= np.bincount(hole, is_loose_end.any(axis=1)) == 0
    closed = np.vstack([faces, fans[is_hole[hole]]])
    return Triangles(vertices, closed), Triangles(vertices, fans[~is_hole[hole]])


def pieces(triangles: Triangles) -> Int[np.ndarray, " face"]:
    """For each face, the number of the connected piece to which it belongs."""
    return igl.facet_components(triangles.faces)[1].ravel()


def outward(
    surface: Triangles, lids: Triangles, inside: bool
) -> tuple[Triangles, Bool[np.ndarray, " face"]]:
    """The surface with each piece facing away from the solid, and which faces are of sheets.

    A sheet is a piece that has no solid on either side. The winding number, just in front of some
    faces and just behind them, tells where the solid is.
    """
    piece, areas = pieces(surface), np.linalg.norm(surface.areas(), axis=1)
    is_open = np.isin(piece, piece[np.isin(surface.faces, lids.faces).any(axis=1)])
    closed = np.vstack([surface.faces, lids.faces]) if inside else surface.faces[~is_open]
    if not len(closed):
        return surface, is_open
    # The samples are the largest face of each piece, and others spread over the whole surface.
    by_area = np.argsort(-areas)
    largest = by_area[np.unique(piece[by_area], return_index=True)[1]]
    samples = np.union1d(largest, np.arange(0, len(piece), 1 + len(piece) // _SIDE_SAMPLES))
    # The winding number is computed in single precision, and so best within the unit cube.
    vertices = (surface.vertices - surface.vertices.mean(axis=0)) / surface.size()
    centers, step = vertices[surface.faces[samples]].mean(axis=1), surface.normals()[samples]
    points = np.vstack([centers - SIDE_STEP * step, centers + SIDE_STEP * step])
    behind, ahead = np.abs(igl.fast_winding_number(vertices, closed, points)).reshape(2, -1)
    votes = areas[samples] * np.round(behind - ahead) * (-1 if inside else 1)
    side = np.bincount(piece[samples], votes)[piece]
    faces = np.where(side[:, None] < 0, surface.faces[:, ::-1], surface.faces)
    return surface._replace(faces=faces), (side == 0) | (is_open & (not inside))


def _oriented(triangles: Triangles) -> Triangles:
    """Each connected piece faces the way that most of its triangles did."""
    faces, piece = igl.bfs_orient(triangles.faces)
    piece, before = piece.ravel(), triangles.areas()
    agrees = np.sum(Triangles(triangles.vertices, faces).areas() * before, axis=1) >= 0
    is_reversed = np.bincount(piece, np.where(agrees, 1, -1))[piece] < 0
    return triangles._replace(faces=np.where(is_reversed[:, None], faces[:, ::-1], faces))


def _read_file(path: Path) -> tuple[np.ndarray, np.ndarray]:
    if path.suffix.lower() not in _SUFFIXES:
        raise ValueError(f"'{path}' must be a mesh file that ends in {', '.join(_SUFFIXES)}.")
    with path.open("rb") as file:
        # A binary STL file states its size, so one that is too large need not be read.
        stated = int.from_bytes(file.read(84)[80:], "little")
    if path.stat().st_size == 84 + 50 * stated:
        _check_count(f"'{path}'", stated)
    mesh, _ = load_mesh(path, process=False)
    return np.asarray(mesh.vertices, float), np.asarray(mesh.faces, int).reshape(-1, 3)


def _read_arrays(vertices: Any, faces: Any) -> tuple[np.ndarray, np.ndarray]:
    if checks.is_traced((vertices, faces)):
        raise TypeError("`source` is traced. Build the Mesh outside `jit`, `vmap` and `grad`.")
    vertices, faces = np.asarray(vertices, float), np.asarray(faces)
    _check_count("`source`", len(faces))
    if vertices.shape[1:] != (3,) or faces.shape[1:] not in ((3,), (4,)):
        raise ValueError(
            "`source` must hold vertices of shape (n, 3), and faces of shape (m, 3) or (m, 4); "
            f"got {vertices.shape} and {faces.shape}."
        )
    if faces.dtype.kind not in "iu" or ((faces < 0) | (faces >= len(vertices))).any():
        raise ValueError(
            f"The faces of `source` must be integers from 0 to {len(vertices) - 1}, which index "
            "its vertices."
        )
    if faces.shape[1] == 4:
        faces = np.vstack([faces[:, :3], faces[:, [0, 2, 3]]])
    return vertices, faces.astype(int)


def _check_count(name: str, count: int) -> None:
    if count > _MAX_FACES:
        raise ValueError(
            f"{name} has {count:,} faces, and a Mesh may have {_MAX_FACES:,}. Simplify it first."
        )
