"""Closed shells that overlap become one surface, so that no face lies within the solid.

A mesh's distance is that to its nearest face, and a buried face would make it too short.
"""

from typing import NamedTuple

import igl
import numpy as np
import trimesh
from jaxtyping import Bool, Float
from manifold3d import Manifold, ManifoldError, Mesh64, OpType

from soromox.environment.solids._mesh_reading import SIDE_STEP, pieces
from soromox.environment.solids._triangles import Edges, Triangles

__all__ = ["has_buried_faces", "has_inside", "united"]

_ROUNDING = 1e-9  # of an area or a volume
_SAMPLES = 10_000  # of the surface, at which it is tested for being buried
_MOST_FRACTION = 0.4  # by which a winding number may miss a whole one. At ½ it tells nothing.


class _Shell(NamedTuple):
    """A connected closed surface."""

    solid: Manifold  # what it encloses
    volume: float  # negative if it faces inward
    bounds: Float[np.ndarray, "2 3"]
    piece: int

    def holds(self, other: "_Shell") -> bool:
        (low, high), (other_low, other_high) = self.bounds, other.bounds
        if (other_low < low).any() or (other_high > high).any():
            return False
        return (other.solid - self.solid).volume() < _ROUNDING * abs(other.volume)


def united(surface: Triangles) -> Triangles:
    """The surface with its closed shells replaced by their union. If none overlap, it stays as is.

    A shell that lies within another and faces the opposite way is a cavity of that one.
    """
    piece = pieces(surface)
    if not piece.any():
        return surface
    by_piece = np.split(surface.faces[np.argsort(piece)], np.cumsum(np.bincount(piece))[:-1])
    found = (_shell(surface.vertices, faces, k) for k, faces in enumerate(by_piece))
    shells = sorted(filter(None, found), key=lambda shell: -abs(shell.volume))
    outers: list[_Shell] = []
    bodies: dict[int, Manifold] = {}
    for shell in shells:
        owners = (x for x in reversed(outers) if x.volume * shell.volume < 0 and x.holds(shell))
        if (owner := next(owners, None)) is None:
            outers.append(shell)
            bodies[shell.piece] = shell.solid
        else:
            bodies[owner.piece] -= shell.solid
    union = Manifold.batch_boolean(list(bodies.values()), OpType.Add)
    if union.surface_area() >= (1 - _ROUNDING) * sum(x.solid.surface_area() for x in shells):
        return surface
    mesh = union.to_mesh64()
    others = surface.faces[~np.isin(piece, [shell.piece for shell in shells])]
    # The old vertices keep their numbers, since the lids of openings refer to them.
    faces = np.vstack([others, len(surface.vertices) + mesh.tri_verts.astype(int)])
    return Triangles(np.vstack([surface.vertices, mesh.vert_properties]), faces)


def _shell(vertices: np.ndarray, faces: np.ndarray, piece: int) -> _Shell | None:
    """None unless the faces enclose a volume, with exactly two of them at each edge."""
    used, numbers = np.unique(faces, return_inverse=True)
    vertices, faces = vertices[used], numbers.reshape(-1, 3).astype(np.uint64)
    volume = float(np.linalg.det((vertices - vertices[0])[faces]).sum() / 6)
    if not volume or (Edges.of(Triangles(vertices, numbers.reshape(-1, 3))).num_faces != 2).any():
        return None
    try:
        solid = Manifold(Mesh64(vertices, faces if volume > 0 else faces[:, ::-1].copy()))
    except ManifoldError:  # Its faces cannot all be turned the same way.
        return None
    return _Shell(solid, volume, np.array([vertices.min(axis=0), vertices.max(axis=0)]), piece)


def has_inside(surface: Triangles, is_sheet: Bool[np.ndarray, " face"]) -> bool:
    """Whether the faces that are not of sheets part an inside from an outside.

    They do if as many of them run along each edge as against it. Otherwise, rays from one point
    disagree, and only normals can tell. Then no face may be buried, and no winding number in doubt.
    """
    solid = surface._replace(faces=surface.faces[~is_sheet])
    if is_sheet.all() or not Edges.of(solid).imbalance(solid).any():
        return True
    turns = _winding_numbers(solid, solid.faces)
    is_whole = np.abs(turns - np.round(turns)).max() < _MOST_FRACTION
    return bool(is_whole and turns.min(axis=0).max() < 0.5)


def has_buried_faces(surface: Triangles, is_sheet: Bool[np.ndarray, " face"]) -> bool:
    """Whether some face has solid on both sides, as where a shell passes through itself."""
    if is_sheet.all():
        return False
    return bool(_winding_numbers(surface, surface.faces[~is_sheet]).min(axis=0).max() > 0.5)


def _winding_numbers(surface: Triangles, faces: np.ndarray) -> Float[np.ndarray, "2 sample"]:
    """How often those faces wind round points just behind the surface and just in front of it."""
    vertices = (surface.vertices - surface.vertices.mean(axis=0)) / surface.size()
    mesh = trimesh.Trimesh(vertices, surface.faces, process=False)
    points, sampled = trimesh.sample.sample_surface(mesh, _SAMPLES, seed=0)[:2]
    step = SIDE_STEP * surface.normals()[sampled]
    turns = igl.fast_winding_number(vertices, faces, np.vstack([points - step, points + step]))
    return np.abs(turns).reshape(2, -1)
