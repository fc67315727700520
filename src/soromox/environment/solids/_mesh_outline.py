"""The cells with which a mesh probes other solids.

Thin cells follow its sharp edges, and its long ones. Balls inside the solid then reach the convex
vertices that are left. Flat faces and hollows need no cells: what touches them first is a corner,
an edge or a bulge of the other solid, whose own cells find that.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

import igl
import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.spatial import KDTree

from soromox.environment.solids._outline import BALL_PROFILE, EDGE_RADIUS, Outline
from soromox.environment.solids._triangles import Edges, Triangles, sum_rows, unit

__all__ = ["outline_of"]

_TOLERANCE = 1e-3  # by which the cells may miss the surface, over the mesh's size
_MOST_EDGE_CELLS = 160
_MOST_BALLS = 160
_MOST_SAMPLES = 5000  # of the vertices that the balls are to reach
_SHARP = np.radians(25)  # An edge that bends by more is sharp. A line that turns by more ends.
_BENT = np.radians(0.5)  # An edge that bends by less is flat.
_LONG = 0.15  # An edge that is longer, over the mesh's size, gets a cell even if it is blunt.
_LEAST_THICKNESS = 0.02  # of a shell, over its size; it sets how deep the shell sinks into a floor

Points = Float[np.ndarray, "point 3"]
Arc = Float[np.ndarray, "3 3"]  # three samples of a parabola


class _Ball(NamedTuple):
    center: Float[np.ndarray, "3"]
    radius: float


def outline_of(
    surface: Triangles, edges: Edges, is_sheet: Bool[np.ndarray, " face"], is_vessel: bool
) -> tuple[Outline, float]:
    """The cells, in NumPy's arrays, and the thickness of the solid. A vessel has no cells."""
    size, normals = surface.size(), surface.vertex_normals()
    if is_vessel:
        return _as_outline([], 0.0, [], 0.0), _LEAST_THICKNESS * size
    tolerance, depth = _TOLERANCE * size, _depth_in(surface)

    solid = surface._replace(faces=surface.faces[~is_sheet])
    places = _points_on(solid, 16) if len(solid.faces) else []
    inner = [_largest_ball(*place, depth, size, tolerance).radius for place in places]
    thickness = max([_LEAST_THICKNESS * size, *inner])
    radius = EDGE_RADIUS * thickness

    # A sheet is convex from one side or the other.
    of_sheets = np.isin(np.arange(len(edges.ends)), edges.of_faces[is_sheet])
    bends = np.where(of_sheets, np.abs(edges.bends), edges.bends)
    normals[surface.faces[is_sheet]] = 0
    inset = surface.vertices + radius * _inward(surface, is_sheet)
    arcs = _arcs(inset, edges.ends, bends, size)

    convex = np.unique(edges.ends[bends > 0])
    convex = convex[np.linspace(0, len(convex) - 1, min(len(convex), _MOST_SAMPLES)).astype(int)]
    gaps = np.full(len(convex), np.inf)
    if arcs:
        gaps = KDTree(np.vstack([_along(arc, tolerance / 2) for arc in arcs])).query(inset[convex])[
            0
        ]
    points, normals = surface.vertices[convex], normals[convex]
    # If the balls run out, a wider tolerance lets them be larger, so that each reaches more.
    trials = []
    for wider in tolerance * 2.0 ** np.arange(4):
        ball_at = functools.partial(_largest_ball, depth=depth, size=size, tolerance=wider)
        trials.append(_balls(points, normals, gaps, ball_at, wider, radius))
        if trials[-1][1] <= 2 * wider:
            break
    balls, _ = min(trials, key=lambda trial: trial[1])
    return _as_outline(arcs, radius, balls, thickness), thickness


def _depth_in(surface: Triangles) -> Callable[[np.ndarray], float]:
    """A function that tells how deep a point is behind the nearest face."""
    tree, normals = igl.AABB(), surface.normals()
    tree.init(*surface)

    def depth(point: np.ndarray) -> float:
        (square,), (face,), (nearest,) = tree.squared_distance(*surface, point[None])
        return float(np.copysign(np.sqrt(square), normals[face] @ (nearest - point)))

    return depth


def _as_outline(arcs: list[Arc], radius: float, balls: list[_Ball], thickness: float) -> Outline:
    """A small ball presses over the solid's `thickness`, or a shell would be soft."""
    position = np.reshape([*arcs, *([ball.center] * 3 for ball in balls)], (-1, 3, 3))
    radii = np.array([ball.radius for ball in balls])
    profiles = np.vstack([np.full((len(arcs), 3), radius), np.outer(radii, BALL_PROFILE)])
    lengths = np.linalg.norm(np.diff(position[: len(arcs)], axis=1), axis=2).sum(axis=1)
    return Outline(position, profiles, np.append(lengths, np.maximum(2 * radii, thickness)))  # type: ignore[arg-type]


def _points_on(surface: Triangles, count: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The centres and the normals of faces that are spread evenly over the area."""
    areas = np.cumsum(np.linalg.norm(surface.areas(), axis=1))
    faces = np.unique(np.searchsorted(areas, (np.arange(count) + 0.5) / count * areas[-1]))
    centers = surface.vertices[surface.faces[faces]].mean(axis=1)
    return zip(centers, surface.normals()[faces], strict=True)


def _largest_ball(
    point: np.ndarray, normal: np.ndarray, depth: Callable, size: float, tolerance: float
) -> _Ball:
    """The largest in the solid that comes within half the tolerance of a point of its surface."""
    low, high = 0.0, size / 2 * normal.any()
    while high - low > tolerance / 20:
        middle = (low + high) / 2
        fits = depth(point - middle * normal) > middle - tolerance / 2
        low, high = (middle, high) if fits else (low, middle)
    # The last of the way leads past the middle of the solid.
    center = point - max(low - tolerance / 4, 0) * normal
    return _Ball(center, depth(center))


def _inward(surface: Triangles, is_sheet: Bool[np.ndarray, " face"]) -> Points:
    """From each vertex to the centre of a ball of radius 1 that touches the faces round it.

    It is a fit by least squares, which is damped so as to stay short at a needle's point.
    """
    normals, count = surface.normals() * ~is_sheet[:, None], len(surface.vertices)
    weighted = (surface.angles()[..., None] * normals[:, None]).reshape(-1, 3)
    outer = weighted[:, :, None] * np.repeat(normals, 3, axis=0)[:, None]
    matrices = sum_rows(surface.faces.ravel(), outer.reshape(-1, 9), count).reshape(-1, 3, 3)
    sums = sum_rows(surface.faces.ravel(), weighted, count)
    return -np.linalg.solve(matrices + 0.02 * np.eye(3), sums[..., None])[..., 0]


def _arcs(
    vertices: Points, ends: Int[np.ndarray, "edge 2"], bends: np.ndarray, size: float
) -> list[Arc]:
    """Parabolas along the convex edges that stand out most, by their lengths and their bends."""
    lengths = np.linalg.norm(vertices[ends[:, 1]] - vertices[ends[:, 0]], axis=1)
    is_sharp = bends > _SHARP
    is_long = ~is_sharp & (bends > _BENT) & (lengths > _LONG * size)
    lines = [vertices[line] for line in _lines(vertices, ends[is_sharp])]
    sharp = [arc for line in lines for arc in _fitted(line, _TOLERANCE * size / 4)]
    blunt = [np.linspace(start, end, 3) for start, end in vertices[ends[is_long]]]
    weights = [np.linalg.norm(arc[2] - arc[0]) for arc in sharp] + list((lengths * bends)[is_long])
    arcs = sharp + blunt
    return [arcs[index] for index in np.argsort(weights)[::-1][:_MOST_EDGE_CELLS]]


def _lines(vertices: Points, ends: Int[np.ndarray, "edge 2"]) -> Iterator[list[int]]:
    """These edges, joined into lines of vertices that neither branch nor turn sharply."""
    neighbours = defaultdict(list)
    for a, b in ends.tolist():
        neighbours[a].append(b)
        neighbours[b].append(a)

    def leads_on(vertex: int) -> bool:
        directions = unit(vertices[neighbours[vertex]] - vertices[vertex])
        return len(directions) == 2 and directions[0] @ directions[1] < -np.cos(_SHARP)

    passable = set(filter(leads_on, neighbours))
    for start in sorted(neighbours, key=passable.__contains__):  # Closed loops come last.
        while neighbours[start]:
            line = [start]
            while len(line) == 1 or (line[-1] in passable and neighbours[line[-1]]):
                line.append(neighbours[line[-1]].pop())
                neighbours[line[-1]].remove(line[-2])
            yield line


def _fitted(line: Points, tolerance: float) -> list[Arc]:
    """Parabolas that follow a line, which is halved until they do.

    Each passes through three of its vertices. Between the vertices it may bulge by up to four
    tolerances, so that a polygon of many sides becomes the circle that it stands for.
    """
    if len(line) == 2:
        return [np.linspace(line[0], line[1], 3)]
    u = np.append(0, np.cumsum(np.linalg.norm(np.diff(line, axis=0), axis=1)))
    u /= u[-1]
    middle = 1 + np.abs(u[1:-1] - 0.5).argmin()
    through = [0, middle, -1]
    coefficients = np.linalg.solve(np.vander(u[through], 3), line[through])
    at = lambda u: np.vander(u, 3) @ coefficients
    miss = np.linalg.norm(at(u) - line, axis=1).max()
    bulge = np.linalg.norm(at((u[1:] + u[:-1]) / 2) - (line[1:] + line[:-1]) / 2, axis=1).max()
    if miss < tolerance and bulge < 4 * tolerance:
        return [at(np.array([0, 0.5, 1]))]
    return _fitted(line[: middle + 1], tolerance) + _fitted(line[middle:], tolerance)


def _along(arc: Arc, spacing: float) -> Points:
    """Points on an arc, about so far apart."""
    u = np.linspace(0, 1, 2 + int(np.linalg.norm(np.diff(arc, axis=0), axis=1).sum() / spacing))
    return np.vander(u, 3) @ np.linalg.solve(np.vander([0, 0.5, 1]), arc)


def _balls(
    points: Points,
    normals: Points,
    gaps: np.ndarray,
    ball_at: Callable,
    tolerance: float,
    least: float,
) -> tuple[list[_Ball], float]:
    """The balls, and the widest gap that is left between them and a point.

    Each round adds the ball at the point that the cells so far miss most. None is smaller than
    `least`.
    """
    balls: list[_Ball] = []
    while len(balls) < _MOST_BALLS and gaps.max(initial=0) > tolerance:
        worst = gaps.argmax()
        ball = ball_at(points[worst], normals[worst])
        if ball.radius < least:
            ball = _Ball(points[worst] - least * normals[worst], least)
        gaps = np.minimum(gaps, np.linalg.norm(points - ball.center, axis=1) - ball.radius)
        gaps[worst] = 0
        balls.append(ball)
    return balls, gaps.max(initial=0)
