"""From triangles to their `Field`."""

from typing import Any

import numpy as np
import trimesh
from jaxtyping import Bool

from soromox._base import checks
from soromox.environment.solids._facets import Facets
from soromox.environment.solids._mesh_field import Field, Look
from soromox.environment.solids._mesh_outline import outline_of
from soromox.environment.solids._mesh_reading import clustered, mended, outward, pieces, read
from soromox.environment.solids._mesh_union import has_buried_faces, has_inside, united
from soromox.environment.solids._mesh_walls import without_inner_walls
from soromox.environment.solids._spline_fitting import WALL_CELLS, spline_of
from soromox.environment.solids._triangles import Edges, Triangles

__all__ = ["field_of"]

_DRAWN_FACES = 12_000
_WALL = 0.05  # the thickness of the solid behind a vessel without a spline, over its size
_FLAT = 1e-5  # [rad]. The rounding of a file's coordinates bends a flat face by less.


def field_of(source: Any, inside: bool, resolution: int | None) -> Field:
    """Read and mend a mesh, and derive all that is needed of it."""
    if resolution is not None and not (type(resolution) is int and resolution == 0):
        resolution = checks.as_count("resolution", resolution)
        checks.check_entries("resolution", resolution, resolution >= 4, "0, or at least 4")
    triangles = read(source)
    surface, lids = mended(triangles, inside)
    if not inside and (parted := without_inner_walls(surface)) is not None:
        surface, lids = mended(parted, inside)
    (surface, is_sheet), size = outward(united(surface), lids, inside), triangles.size()
    if not inside:
        _check_inside(surface, is_sheet, source)
    spline = None if resolution == 0 else spline_of(surface, lids, inside, resolution)
    wall = _WALL * size if spline is None else WALL_CELLS * spline.spacing
    has_facets = spline is None or spline.strays is not None
    edges, is_one_piece = Edges.of(surface), not pieces(surface).any()
    is_convex = is_one_piece and not (inside or is_sheet.any() or (edges.bends < -_FLAT).any())
    cells, thickness = outline_of(surface, edges, is_sheet, inside)
    volume, centroid, inertia = _mass(surface, is_sheet | inside)
    # A spline's shortest wave is two cells long. A quarter of a wave has one bump at most.
    waves = [] if spline is None else [2 * spline.spacing]
    facets = None
    if has_facets:
        waves.append(_detail(surface, edges, is_one_piece))
        needs_rays = not inside and has_buried_faces(surface, is_sheet)
        facets = Facets(*surface, is_sheet, wall if inside else None, needs_rays)
    return Field(
        facets=facets,
        spline=spline,
        size=size,
        inside=inside,
        is_convex=is_convex and spline is None,
        detail=min(waves) / 4,
        thickness=thickness,
        look=Look(*_simplified(triangles if inside else surface, size)),
        cells=cells,
        volume=volume,
        centroid=centroid,
        inertia=inertia,
    )


def _check_inside(surface: Triangles, is_sheet: Bool[np.ndarray, " face"], source: Any) -> None:
    if has_inside(surface, is_sheet):
        return
    name = f"of {len(source[1]):,} faces" if isinstance(source, tuple | list) else f"'{source}'"
    raise ValueError(
        f"The mesh {name} passes through itself and has no consistent outer side, so its inside "
        "is not defined. Repair it in a mesh editor, or use its convex hull."
    )


def _detail(surface: Triangles, edges: Edges, is_one_piece: bool) -> float:
    """About the width of the narrowest valleys, each of which parts two bumps.

    A valley is at least as wide as the two faces at a concave edge. Between separate pieces there
    is no such edge, so there all edges count. The narrowest tenth are taken for slivers.
    """
    is_valley = edges.bends < -_FLAT
    counts = is_valley if is_one_piece and is_valley.any() else np.abs(edges.bends) > _FLAT
    lengths = np.linalg.norm(np.diff(surface.vertices[edges.ends], axis=1)[:, 0], axis=1)
    counts &= lengths > 0
    areas = np.repeat(np.linalg.norm(surface.areas(), axis=1), 3)
    widths = 2 * np.bincount(edges.of_faces.ravel(), areas)[counts] / lengths[counts]
    return float(np.quantile(widths, 0.1)) if len(widths) else 0.0


def _simplified(triangles: Triangles, size: float) -> Triangles:
    """Triangles to draw: neither too many, nor so large that they are hard to sort by depth."""
    if len(triangles.faces) < _DRAWN_FACES / 10:
        area = np.linalg.norm(triangles.areas(), axis=1).sum()
        longest = max(size / 60, np.sqrt(20 * area / _DRAWN_FACES))
        triangles = Triangles(*trimesh.remesh.subdivide_to_size(*triangles, longest))
    simpler, spacing = triangles, size / 300
    while len(simpler.faces) > _DRAWN_FACES:
        simpler, spacing = clustered(triangles, spacing), 1.4 * spacing
    return simpler


def _mass(
    surface: Triangles, is_hollow: Bool[np.ndarray, " face"]
) -> tuple[float, np.ndarray, np.ndarray]:
    """The volume, the centroid, and the inertia about that. Some faces enclose no solid."""
    if is_hollow.all():
        return 0.0, np.zeros(3), np.zeros((3, 3))
    middle = surface.vertices.mean(axis=0)
    corners = (surface.vertices[surface.faces[~is_hollow]] - middle) / (size := surface.size())
    found: Any = trimesh.triangles.mass_properties(corners)
    return float(found.volume) * size**3, middle + size * found.center_mass, size**5 * found.inertia
