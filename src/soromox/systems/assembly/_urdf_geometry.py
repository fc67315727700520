"""The geometry of a URDF file's links: the shapes that touch, and the triangles that are drawn.

The elements that these functions take are those of the `yourdfpy` package.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from soromox.environment.solids._mesh_field import Look
from soromox.environment.solids._obstacles import Box, Capsule, Sphere

__all__ = ["MeshReader", "collision_shape", "look_of", "origin_pose"]

_CELLS = 24  # along a link's longest side; the vertices of a drawn mesh are merged cell by cell


class MeshReader:
    """Reads the shapes of one file, and remembers the meshes that it could not read."""

    def __init__(self, path: Path, package_dirs: Sequence) -> None:
        self.folders = [*map(Path, package_dirs), *path.resolve().parents]
        self.missing: list[str] = []
        self._read: dict[str, Any] = {}

    def triangles(self, geometry: Any) -> Any:
        import trimesh

        if geometry.box is not None:
            return trimesh.creation.box(geometry.box.size)
        if geometry.sphere is not None:
            return trimesh.creation.icosphere(2, geometry.sphere.radius)
        if geometry.cylinder is not None:
            return trimesh.creation.cylinder(geometry.cylinder.radius, geometry.cylinder.length)
        if geometry.mesh is None:
            return None
        if (name := geometry.mesh.filename) not in self._read:
            self._read[name] = self._load(name)
        mesh, scale = self._read[name], geometry.mesh.scale
        return mesh if mesh is None or scale is None else mesh.copy().apply_scale(scale)

    def _load(self, name: str) -> Any:
        import trimesh

        relative = name.removeprefix("package://").removeprefix("file://")
        # A folder may hold the package, or be it.
        tails = (
            [relative, relative.partition("/")[2]] if name.startswith("package:") else [relative]
        )
        candidates = (folder / tail for tail in tails for folder in self.folders)
        if (file := next((x for x in candidates if x.is_file()), None)) is None:
            self.missing.append(f"{name!r}, which was not found. Pass `package_dirs`")
            return None
        try:
            mesh = trimesh.load_mesh(file, skip_materials=True)
        except Exception as error:  # Each format's reader has errors of its own.
            self.missing.append(f"'{file}', which cannot be read: {error}")
            return None
        return (
            trimesh.Trimesh(mesh.vertices, mesh.faces, process=False) if len(mesh.faces) else None
        )


def origin_pose(origin: np.ndarray | None) -> np.ndarray:
    """The homogeneous matrix of an `<origin>`, which is the identity if it is missing."""
    return np.eye(4) if origin is None else origin


def collision_shape(
    geometry: Any, g: np.ndarray, meshes: MeshReader
) -> Sphere | Capsule | Box | None:
    """A long cylinder counts as a capsule, and any other cylinder or mesh as the box round it."""
    R, center = g[:3, :3], g[:3, 3]
    if geometry.sphere is not None:
        return Sphere(center, geometry.sphere.radius) if geometry.sphere.radius > 0 else None
    if (cylinder := geometry.cylinder) is not None and cylinder.length > 2 * cylinder.radius > 0:
        half = R[:, 2] * (cylinder.length / 2 - cylinder.radius)
        return Capsule(center - half, center + half, cylinder.radius)
    if (mesh := meshes.triangles(geometry)) is None or not (mesh.extents > 0).all():
        return None
    return Box(center + R @ mesh.bounds.mean(axis=0), mesh.extents / 2, R)


def look_of(elements: Sequence, meshes: MeshReader) -> Look | None:
    """The triangles of these `<visual>` or `<collision>` elements, coarsened for drawing."""
    import trimesh

    found = [(meshes.triangles(x.geometry), origin_pose(x.origin)) for x in elements]
    placed = [mesh.copy().apply_transform(g) for mesh, g in found if mesh is not None]
    whole: Any = trimesh.util.concatenate(placed) if placed else None
    if whole is None or not whole.extents.any():
        return None
    cells = np.round(whole.vertices * _CELLS / whole.extents.max())
    _, cell, counts = np.unique(cells, axis=0, return_inverse=True, return_counts=True)
    sums = np.column_stack([np.bincount(cell, coordinate) for coordinate in whole.vertices.T])
    faces = cell[whole.faces]
    faces = faces[(faces != np.roll(faces, 1, axis=1)).all(axis=1)]
    faces = faces[np.unique(np.sort(faces), axis=0, return_index=True)[1]]
    return Look(sums / counts[:, None], faces) if len(faces) else None
