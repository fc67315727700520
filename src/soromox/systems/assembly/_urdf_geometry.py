"""The geometry of a URDF file's links: the shapes that touch, and the triangles that are drawn.

The elements that these functions take are those of the `yourdfpy` package.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from soromox.environment.solids._mesh import Mesh, build_field
from soromox.environment.solids._mesh_field import Field, Look
from soromox.environment.solids._obstacles import Box, Cylinder, Sphere
from soromox.environment.solids._shapes import Shape

__all__ = ["MeshReader", "collision_shape", "look_of", "origin_pose"]

_CELLS = 24  # along a link's longest side; the vertices of a drawn mesh are merged cell by cell


class MeshReader:
    """Reads the shapes of one file, and remembers the meshes that it could not use as they are."""

    def __init__(self, path: Path, package_dirs: Sequence) -> None:
        self.folders = [*map(Path, package_dirs), *path.resolve().parents]
        self.missing: list[str] = []
        self.cannot_touch: list[str] = []  # the collision meshes that are left out, and why
        self.hulls: list[str] = []  # those that enclose no volume, and so became their convex hulls
        self._read: dict[str, Any] = {}
        self._solids: dict[tuple, Field | None] = {}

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

    def solid(self, geometry: Any) -> Field | None:
        """The field of a collision mesh. Links that name the same one share it."""
        key = geometry.mesh.filename, str(geometry.mesh.scale)
        if key not in self._solids:
            self._solids[key] = self._built(geometry)
        return self._solids[key]

    def _built(self, geometry: Any) -> Field | None:
        name, triangles = geometry.mesh.filename, self.triangles(geometry)
        if triangles is None:
            self.cannot_touch.append(f"{name!r}, whose triangles could not be read")
            return None
        # A spline would take seconds to build for each link.
        as_field = lambda x: build_field((x.vertices, x.faces), inside=False, resolution=0)
        try:
            solid = as_field(triangles)
        except (ImportError, ValueError) as error:
            self.cannot_touch.append(f"{name!r}: {str(error).rstrip('.')}")
            return None
        if solid.is_solid:
            return solid
        if np.linalg.matrix_rank(triangles.vertices - triangles.vertices[0], rtol=1e-6) < 3:
            self.cannot_touch.append(f"{name!r}, which is flat")
            return None
        self.hulls.append(repr(name))
        return as_field(triangles.convex_hull)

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
        if not len(mesh.faces):
            self.missing.append(f"'{file}', which holds no triangles")
            return None
        return trimesh.Trimesh(mesh.vertices, mesh.faces, process=False)


def origin_pose(origin: np.ndarray | None) -> np.ndarray:
    """The homogeneous matrix of an `<origin>`, which is the identity if it is missing."""
    return np.eye(4) if origin is None else origin


def collision_shape(geometry: Any, g: np.ndarray, meshes: MeshReader) -> Shape | None:
    """The solid of a `<collision>` at the pose g. There is none if its size is zero."""
    R, center = g[:3, :3], g[:3, 3]
    if (sphere := geometry.sphere) is not None:
        return Sphere(center, sphere.radius) if sphere.radius > 0 else None
    if (box := geometry.box) is not None:
        return Box(center, box.size / 2, R) if np.all(box.size > 0) else None
    if (cylinder := geometry.cylinder) is not None:
        half, has_size = R[:, 2] * cylinder.length / 2, min(cylinder.length, cylinder.radius) > 0
        return Cylinder(center - half, center + half, cylinder.radius) if has_size else None
    if geometry.mesh is None or (solid := meshes.solid(geometry)) is None:
        return None
    return Mesh(solid, position=center, rotation=R)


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
