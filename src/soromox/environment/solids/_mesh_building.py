"""From triangles to their `Field`."""

from collections.abc import Callable
from typing import Any

import igl
import numpy as np
import trimesh
from jaxtyping import Bool, Float
from scipy import ndimage
from tqdm import tqdm

from soromox import _checks
from soromox.environment.solids._mesh_field import OUTER_NODES, Field, Look, node_positions
from soromox.environment.solids._mesh_reading import Triangles, clustered, mended, read

__all__ = ["field_of"]

_CELLS = 400_000  # in the box round the mesh, by default
_MOST_CELLS = 30_000_000
_MARGIN = 4  # cells between the mesh and that box; also the thickness of a vessel's wall
_CHUNK = 100_000  # nodes
_DRAWN_FACES = 12_000
_MOST_BALLS = 64

Points = Float[np.ndarray, "point 3"]


def field_of(source: Any, inside: bool, resolution: int | None) -> Field:
    """Read and mend a mesh, sample its signed distance on a grid, and fit a spline to that."""
    if resolution is not None:
        resolution = _checks.as_count("resolution", resolution)
        _checks.check_entries("resolution", resolution, resolution >= 4, "at least 4")
    with tqdm(desc="Building the mesh's field", unit=" nodes", delay=2, leave=False) as bar:
        triangles = read(source)
        low, high = triangles.vertices.min(axis=0), triangles.vertices.max(axis=0)
        center, size = (low + high) / 2, float(np.max(high - low))
        spacing, cells = _grid(high - low, resolution)
        axes = [
            middle + spacing * node_positions(n) for middle, n in zip(center, cells, strict=True)
        ]
        nodes = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
        surface, lids = mended(triangles, inside)
        bar.total = nodes[..., 0].size
        distances = _distances(surface, lids, nodes, spacing, inside, bar)
        balls = np.zeros((0, 4)) if inside else _balls(nodes, distances, surface, spacing)
        coefficients = ndimage.spline_filter(distances, 3, np.float64, "nearest").astype(np.float32)
        drawn = _simplified(triangles if inside else surface, size)
        look = Look(drawn.vertices, drawn.faces)
        return Field(coefficients, center, spacing, size, inside, look, balls, *_mass(surface))


def _grid(sides: Float[np.ndarray, "3"], resolution: int | None) -> tuple[float, np.ndarray]:
    """The spacing, and the cells along each side. They are even, so a node lies at the centre."""
    cells = lambda count: 2 * np.ceil(count * sides / sides.max() / 2).astype(int) + 2 * _MARGIN
    if resolution is None:
        resolution = next(n for n in range(1000, 0, -2) if cells(n).prod() <= _CELLS)
    elif (total := cells(resolution).prod(dtype=float)) > _MOST_CELLS:
        raise ValueError(
            f"`resolution={resolution}` gives this mesh {total:,.0f} cells, and it may have "
            f"{_MOST_CELLS:,}."
        )
    return float(sides.max() / resolution), cells(resolution)


def _distances(
    surface: Triangles, lids: Triangles, nodes: np.ndarray, spacing: float, inside: bool, bar: tqdm
) -> Float[np.ndarray, "x y z"]:
    """The signed distance at each node. The winding number tells inside from outside.

    A vessel becomes a thin solid wall round its surface, which ends where the surface does.
    """
    distances, nearest = _nearest(surface, nodes.reshape(-1, 3), spacing, bar)
    distances, box = distances.reshape(nodes.shape[:3]), (slice(OUTER_NODES, -OUTER_NODES),) * 3
    near, points = distances[box], nodes[box].reshape(-1, 3)
    whole = np.vstack([surface.faces, lids.faces]) if inside else surface.faces
    turns = igl.fast_winding_number(surface.vertices, whole, points)
    is_solid: Bool[np.ndarray, "x y z"] = np.abs(turns).reshape(near.shape) > 0.5
    if inside:
        is_solid = ~is_solid & (near < (_MARGIN - 1) * spacing)
    if inside and len(lids.faces):
        feet = nearest.reshape(nodes.shape)[box][is_solid]
        from_lids = np.sqrt(igl.point_mesh_squared_distance(feet, *lids)[0])
        is_solid[is_solid] = from_lids > 1e-3 * spacing
    if is_solid.any():
        # Where the solid ends in the open, and not at a triangle, the grid tells the distance.
        to_other_side = ndimage.distance_transform_edt
        across = to_other_side(is_solid) + to_other_side(~is_solid)
        distances[box] = np.where(is_solid, -1, 1) * np.minimum(near, spacing * across)
    return distances


def _nearest(
    surface: Triangles, points: Points, spacing: float, bar: tqdm
) -> tuple[Float[np.ndarray, " point"], Points]:
    """The distance to the surface, and the nearest point on it.

    A search from afar must visit many small triangles. So a mesh that is finer than the grid is
    searched only from nearby, and a coarser one from elsewhere.
    """

    def searcher(triangles: Triangles) -> Callable:
        tree = igl.AABB()
        tree.init(*triangles)
        return lambda points: tree.squared_distance(*triangles, points)

    coarse = clustered(surface, spacing / 2)
    is_fine = len(surface.faces) > 2 * len(coarse.faces) > 0
    search = searcher(coarse if is_fine else surface)
    search_closely = searcher(surface) if is_fine else None
    squares, nearest = np.empty(len(points)), np.empty_like(points)
    for chunk in np.array_split(np.arange(len(points)), 1 + len(points) // _CHUNK):
        squares[chunk], _, nearest[chunk] = search(points[chunk])
        close = chunk[squares[chunk] < (2 * spacing) ** 2]
        if search_closely is not None and len(close):
            squares[close], _, nearest[close] = search_closely(points[close])
        bar.update(len(chunk))
    return np.sqrt(squares), nearest


def _balls(
    nodes: np.ndarray, distances: np.ndarray, surface: Triangles, spacing: float
) -> Float[np.ndarray, "ball 4"]:
    """The centres and radii of balls inside the solid that together reach most of its surface.

    They are chosen greedily. Each round takes the point of the surface that is farthest from the
    balls so far, and adds the largest of the balls that come nearest to it.
    """
    is_inner = distances < -spacing / 2
    centers, radii = nodes[is_inner], -distances[is_inner]
    if not len(radii):
        return np.zeros((0, 4))
    mesh = trimesh.Trimesh(*surface, process=False)
    samples = trimesh.sample.sample_surface(mesh, 4000, seed=0)[0]
    samples = np.vstack([samples, surface.vertices[:: 1 + len(surface.vertices) // 4000]])
    gaps_to = lambda points, center, radius: np.linalg.norm(points - center, axis=-1) - radius
    chosen: list = []
    best, gaps = radii.argmax(), np.full(len(samples), np.inf)
    while len(chosen) < _MOST_BALLS:
        if best not in chosen:
            chosen.append(best)
            gaps = np.minimum(gaps, gaps_to(samples, centers[best], radii[best]))
        worst = gaps.argmax()
        if gaps[worst] < spacing / 4:
            break
        misses = gaps_to(samples[worst], centers, radii)
        best = np.argmax(np.where(misses < misses.min() + spacing / 8, radii, 0))
        if misses[best] > gaps[worst] - spacing / 8:  # a sharp corner, which no ball reaches better
            gaps[np.linalg.norm(samples - samples[worst], axis=1) <= gaps[worst]] = 0
            best = chosen[0]
    return np.column_stack([centers[chosen], radii[chosen]])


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


def _mass(surface: Triangles) -> tuple[float, np.ndarray, np.ndarray]:
    """The volume, the centroid, and the inertia about that."""
    mesh = trimesh.Trimesh(*clustered(surface, 1e-3 * np.ptp(surface.vertices, axis=0).max()))
    with np.errstate(all="ignore"):  # An open sheet has no volume, and is never a body.
        side = np.sign(mesh.volume)
        return float(side * mesh.volume), mesh.center_mass, side * mesh.moment_inertia
