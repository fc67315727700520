"""The geometry of a URDF file's links: the shapes that touch, and the triangles that are drawn."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import trimesh

from soromox.environment import Box, Capsule, Cylinder, Mesh, Sphere
from soromox.environment.solids.interface import Field, Look, Shape, build_field, load_mesh
from soromox.systems.assembly._urdf_elements import Element, number, origin_pose, vector

__all__ = ["MeshReader", "collision_shape", "look_of"]

_CELLS = 24  # along a link's longest side; the vertices of a drawn mesh are merged cell by cell
_ALONG_Z = ("cylinder", "capsule")  # Each has a radius, and an axis with a length.


class MeshReader:
    """Reads the shapes of one file, and remembers the meshes that it could not use as they are."""

    def __init__(self, path: Path, package_dirs: Sequence) -> None:
        self.folders = [*map(Path, package_dirs), *path.resolve().parents]
        self.missing: list[str] = []
        self.cannot_touch: dict[str, str] = {}  # why a collision mesh is left out, by its name
        self.hulls: list[str] = []  # those that enclose no volume, and so became their convex hulls
        self._read: dict[str, Any] = {}
        self._solids: dict[tuple, Field | None] = {}

    def triangles(self, geometry: Element) -> trimesh.Trimesh | None:
        if geometry.tag == "box":
            return trimesh.creation.box(vector(geometry, "size", 3))
        if geometry.tag == "sphere":
            return trimesh.creation.icosphere(2, number(geometry, "radius"))
        if geometry.tag in _ALONG_Z:
            create = getattr(trimesh.creation, geometry.tag)
            return create(radius=number(geometry, "radius"), height=number(geometry, "length"))
        if (name := geometry.get("filename", "")) not in self._read:
            self._read[name] = self._load(name)
        mesh, is_uniform = (
            self._read[name],
            len(geometry.get("scale", "").replace(",", " ").split()) == 1,
        )
        scale = vector(geometry, "scale", 1 if is_uniform else 3, [1, 1, 1])
        return None if mesh is None else mesh.copy().apply_scale(scale * np.ones(3))

    def solid(self, geometry: Element) -> Field | None:
        """The field of a collision mesh. Links that name the same one share it."""
        key = geometry.get("filename"), geometry.get("scale")
        if key not in self._solids:
            self._solids[key] = self._built(geometry)
        return self._solids[key]

    def _built(self, geometry: Element) -> Field | None:
        name, triangles = geometry.get("filename", ""), self.triangles(geometry)
        if triangles is None:
            self.cannot_touch[name] = f"{name!r}, whose triangles could not be read"
            return None
        # A spline would take seconds to build for each link.
        as_field = lambda x: build_field((x.vertices, x.faces), inside=False, resolution=0)
        try:
            solid = as_field(triangles)
        except (ImportError, ValueError) as error:
            self.cannot_touch[name] = f"{name!r}: {str(error).rstrip('.')}"
            return None
        if solid.is_solid:
            return solid
        if np.linalg.matrix_rank(triangles.vertices - triangles.vertices[0], rtol=1e-6) < 3:
            self.cannot_touch[name] = f"{name!r}, which is flat"
            return None
        self.hulls.append(repr(name))
        return as_field(triangles.convex_hull)

    def _load(self, name: str) -> Any:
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
            mesh, stated_unit = load_mesh(file)
        except ValueError as error:
            self.missing.append(f"{name!r}: {error}")
            return None
        if not len(mesh.faces):
            self.missing.append(f"'{file}', which holds no triangles")
            return None
        # RViz reads the unit that a COLLADA file states, and takes every other mesh in metres.
        unit = stated_unit if file.suffix.lower() == ".dae" else None
        metres = trimesh.units.unit_conversion(unit, "meters") if unit else 1.0
        return trimesh.Trimesh(mesh.vertices * metres, mesh.faces, process=False)


def _geometry(element: Element) -> Element:
    """The shape in a `<visual>` or a `<collision>`."""
    geometry = element.find("geometry/*")
    if geometry is None or geometry.tag not in ("box", "sphere", "mesh", *_ALONG_Z):
        raise ValueError(
            f"the <{element.tag}> in line {element.sourceline} needs a <geometry> with a box, a "
            "sphere, a cylinder, a capsule or a mesh."
        )
    return geometry


def collision_shape(collision: Element, meshes: MeshReader) -> Shape | None:
    """The solid of a `<collision>`. There is none if its size is zero."""
    geometry, g = _geometry(collision), origin_pose(collision)
    R, center = g[:3, :3], g[:3, 3]
    if geometry.tag == "mesh":
        solid = meshes.solid(geometry)
        return None if solid is None else Mesh(solid, position=center, rotation=R)
    if geometry.tag == "box":
        size = vector(geometry, "size", 3)
        return Box(center, size / 2, R) if np.all(size > 0) else None
    radius = number(geometry, "radius")
    length = number(geometry, "length") if geometry.tag in _ALONG_Z else 0.0
    if radius <= 0 or (length <= 0 and geometry.tag == "cylinder"):
        return None
    if length <= 0:
        return Sphere(center, radius)
    half = R[:, 2] * length / 2
    ends = center - half, center + half
    return Capsule(*ends, radius) if geometry.tag == "capsule" else Cylinder(*ends, radius)


def look_of(elements: Sequence[Element], meshes: MeshReader) -> Look | None:
    """The triangles of these `<visual>` or `<collision>` elements, coarsened for drawing."""
    found = [(meshes.triangles(_geometry(x)), origin_pose(x)) for x in elements]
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
