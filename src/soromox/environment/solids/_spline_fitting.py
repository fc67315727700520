"""The `Spline` of a fine mesh, and the places where it strays from the triangles."""

from collections.abc import Callable

import igl
import numpy as np
from jaxtyping import Bool, Float
from scipy import ndimage
from tqdm import tqdm

from soromox.environment.solids._mesh_reading import clustered
from soromox.environment.solids._spline import OUTER_NODES, Spline, node_positions
from soromox.environment.solids._triangles import Triangles

__all__ = ["WALL_CELLS", "spline_of"]

WALL_CELLS = 3  # the thickness of the solid behind a vessel's surface
_CELLS = 400_000  # in the box round the mesh, by default
_MOST_CELLS = 30_000_000
_MARGIN = WALL_CELLS + 1  # cells between the mesh and that box
_CHUNK = 100_000  # nodes
# A mesh is fine if this fraction of its area lies in triangles no longer than so many cells.
_FINE_AREA, _FINE_CELLS = 0.9, 2
# The spline strays where it misses the surface by this many cells, or its slope misses 1 by this.
_MOST_MISS, _MOST_SLOPE_ERROR = 0.05, 0.25

Points = Float[np.ndarray, "point 3"]


def spline_of(
    surface: Triangles, lids: Triangles, inside: bool, resolution: int | None
) -> Spline | None:
    """Sample the signed distance on a grid, and fit a spline to that.

    There is none if the mesh is coarse, or if the spline strays on most of its surface.
    """
    low, high = surface.vertices.min(axis=0), surface.vertices.max(axis=0)
    center, (spacing, cells) = (low + high) / 2, _grid(high - low, resolution)
    corners, areas = surface.vertices[surface.faces], np.linalg.norm(surface.areas(), axis=1)
    longest = np.linalg.norm(corners - np.roll(corners, 1, axis=1), axis=2).max(axis=1)
    is_small = longest <= _FINE_CELLS * spacing
    if areas @ is_small < _FINE_AREA * areas.sum():
        return None
    axes = [middle + spacing * node_positions(n) for middle, n in zip(center, cells, strict=True)]
    nodes = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
    options = dict(desc="Building the mesh's field", unit=" nodes", delay=2, leave=False)
    with tqdm(total=nodes[..., 0].size, **options) as bar:
        distances = _distances(surface, lids, nodes, spacing, inside, bar)
    coefficients = ndimage.spline_filter(distances, 3, np.float64, "nearest").astype(np.float32)

    # From here on, points are counted in cells from the first node of the box.
    corners = (corners - center) / spacing + cells / 2
    on_small = np.vstack([corners[is_small].mean(axis=1), corners[is_small, 0]])
    missed = on_small[_strays_at(on_small, coefficients / spacing)]
    strays = _nodes_round(np.vstack([missed, *map(_points_over, corners[~is_small])]), cells)
    if areas @ strays[tuple(np.round(corners.mean(axis=1)).astype(int).T)] > areas.sum() / 2:
        return None
    return Spline(coefficients, center, spacing, strays if strays.any() else None)


def _strays_at(points: Points, coefficients: np.ndarray) -> Bool[np.ndarray, " point"]:
    """For points on the surface. Across a wall that it does not resolve, the slope is too low."""
    step = 0.05
    value, *beside = (
        ndimage.map_coordinates(coefficients, (points + OUTER_NODES + shift).T, prefilter=False)
        for shift in np.vstack([np.zeros(3), step * np.eye(3)])
    )
    slope = np.linalg.norm(np.array(beside) - value, axis=0) / step
    return (np.abs(value) > _MOST_MISS) | (np.abs(slope - 1) > _MOST_SLOPE_ERROR)


def _points_over(corners: Float[np.ndarray, "3 3"]) -> Points:
    """Points on a triangle, at most one cell apart."""
    a, b, c = corners
    count = lambda *sides: 2 + int(np.linalg.norm(sides, axis=1).max())
    rows = np.linspace(a, np.linspace(b, c, count(c - b)), count(b - a, c - a))
    return rows.reshape(-1, 3)


def _nodes_round(points: Points, cells: np.ndarray) -> Bool[np.ndarray, "i j k"]:
    """The corners of the cells that hold these points, and the neighbours of those corners."""
    is_marked = np.zeros(cells + 1, bool)
    for corner in np.ndindex(2, 2, 2):
        is_marked[tuple((points.astype(int) + corner).T)] = True
    return ndimage.binary_dilation(is_marked)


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
        is_solid = ~is_solid & (near < WALL_CELLS * spacing)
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
