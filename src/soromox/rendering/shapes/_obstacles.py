"""The shapes of obstacles: whole in space, and their slice by z = 0 beside a planar robot."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from soromox.environment import Box, Capsule, Cylinder, Mesh, Obstacle, Plane, Sphere, Tube
from soromox.environment.solids.interface import triangles_of
from soromox.native.interface import filtered_jit
from soromox.rendering.shapes import _shapes as shapes
from soromox.rendering.shapes._shapes import Points, Shape, Surface

__all__ = ["obstacle_shapes", "solid_shape"]

Region = Float[np.ndarray, "2 3"]  # two opposite corners

_SOLID = np.array([0.74, 0.73, 0.69, 1.0])
_CLEAR = np.array([0.62, 0.62, 0.6, 0.3])
_BORE = np.array([0.92, 0.92, 0.9, 1.0])
_EDGE = np.array([0.45, 0.45, 0.43, 1.0])
_SIDES = 48
_PLANAR_CELLS, _SPATIAL_CELLS = 120, 64  # along the longest side of the region of a level set


def obstacle_shapes(obstacle: Obstacle, t: float, region: Region, is_planar: bool) -> list[Shape]:
    """What has no bounds of its own is drawn as far as it meets the region."""
    now = obstacle.at(t)
    behind = -100 * np.ptp(region, axis=0).max()  # the lift of what belongs behind everything
    if isinstance(now, Plane):
        return _plane(np.asarray(now.point), np.asarray(now.normal), region, is_planar, behind)
    if isinstance(now, Mesh) and not is_planar:
        mesh = triangles_of(now)
        surface = shapes.triangles(mesh.vertices, mesh.faces, _CLEAR if mesh.is_vessel else _SOLID)
        return [surface] if mesh.is_solid else [surface, shapes.inside_out(surface)]
    if not isinstance(now, Sphere | Capsule | Cylinder | Box | Tube):
        return _level_set(obstacle, t, region, is_planar, behind)
    solid = solid_shape(jax.device_get(now), _SOLID)
    if is_planar:
        return _slice(solid, not isinstance(now, Tube), behind)
    if isinstance(now, Tube):
        rims = solid.vertices.reshape(-1, _SIDES, 3)[[0, -1]]
        return [solid, shapes.inside_out(solid), *map(_outline, rims)]
    return [solid]


def solid_shape(o: Mesh | Sphere | Capsule | Cylinder | Box | Tube, color: np.ndarray) -> Surface:
    """Of one that stands still. A tube ignores the colour, and is clear."""
    if isinstance(o, Mesh):
        mesh = triangles_of(o)
        return shapes.triangles(mesh.vertices, mesh.faces, color)
    if isinstance(o, Sphere):
        return shapes.ball(o.center, o.radius, color, _SIDES)
    if isinstance(o, Capsule):
        return shapes.capsule(o.start, o.end, o.radius, color, _SIDES)
    if isinstance(o, Cylinder):
        return shapes.cylinder(o.start, o.end, o.radius, color, _SIDES)
    if isinstance(o, Box):
        pose = np.eye(4)
        pose[:3, :3], pose[:3, 3] = o.rotation, o.center
        return shapes.box(pose, 2 * o.half_extents, color, cuts=20)
    profile = np.linspace([0, o.radius], [np.linalg.norm(o.end - o.start), o.radius], 24)
    return shapes.lathe(o.start, o.end - o.start, profile, _CLEAR, _SIDES)


def _plane(point: Any, normal: Any, region: Region, is_planar: bool, lift: float) -> list[Shape]:
    """The part of the plane onto which the region projects, unless that is far away.

    Only its front is drawn, so it hides nothing from behind. Beside a planar robot it is a strip.
    """
    extents, center = np.ptp(region, axis=0), region.mean(axis=0)
    size, height = extents.max(), (center - point) @ normal
    upward = normal * [1, 1, not is_planar]  # the part of the normal along which the robot can move
    if abs(height) > 1.5 * size * np.linalg.norm(upward) or not upward.any():
        return []
    foot = center - height * upward / (upward @ upward)
    axes = shapes.axes_about(upward)
    a, b = (axis * (np.abs(axis) @ extents) / 2 for axis in axes[1:])  # half of each side
    if is_planar:
        inward = -0.04 * size * axes[0]
        strip = foot + np.array([-a, a, inward + a, inward - a])
        return [_fan(strip, _SOLID, lift), shapes.line(strip[:2], _EDGE, 1.5, lift / 2)]
    corners = foot + np.array([a + b, b - a, -a - b, a - b])
    return [_fan(corners, _CLEAR, lift), _outline(corners)._replace(lift=lift / 2)]


def _slice(solid: Surface, is_closed: bool, lift: float) -> list[Shape]:
    """The section of a convex solid, or of the inside of an open one, with the cut walls."""
    starts = solid.vertices[solid.faces]
    ends = np.roll(starts, -1, axis=1)
    above = starts[..., 2] > 1e-9 * np.ptp(solid.vertices)
    crosses = above != np.roll(above, -1, axis=1)
    a, b = starts[crosses], ends[crosses]
    if not len(a):
        return []
    cuts = a + (b - a) * a[:, 2:] / (a[:, 2:] - b[:, 2:])  # two on each face that is cut
    x, y, _ = (cuts - cuts.mean(axis=0)).T
    border = cuts[np.argsort(np.arctan2(y, x))]
    walls = [np.vstack([border, border[0]])] if is_closed else cuts.reshape(-1, 2, 3)
    lines = [shapes.line(wall, _EDGE, 1.5, lift / 2) for wall in walls]
    return [_fan(border, _SOLID if is_closed else _BORE, lift), *lines]


def _fan(border: Points, color: Any, lift: float) -> Surface:
    """A convex polygon."""
    i = np.arange(1, len(border) - 1, 2)
    faces = np.column_stack([0 * i, i, i + 1, (i + 2) % len(border)])
    return Surface(border, faces, np.tile(color, (len(faces), 1)), lift)


def _outline(border: Points) -> shapes.Line:
    return shapes.line(np.vstack([border, border[0]]), _EDGE, 1.0)


def _level_set(
    obstacle: Obstacle, t: float, region: Region, is_planar: bool, lift: float
) -> list[Shape]:
    """The surface of any signed distance d, from a grid over the region.

    In space, it takes the faces of the grid that come nearest to d = 0. In a plane, it takes the
    cells that reach inside. One Newton step then moves their corners onto the surface.
    """
    step = np.ptp(region, axis=0).max() / (_PLANAR_CELLS if is_planar else _SPATIAL_CELLS)
    ticks = [np.arange(low, high + step, step) for low, high in region.T[: 2 if is_planar else 3]]
    nodes = shapes.in_space(np.stack(np.meshgrid(*ticks, indexing="ij"), axis=-1))
    d = np.asarray(_distances(obstacle, nodes.reshape(-1, 3), t)).reshape(nodes.shape[:-1])
    slope = shapes.in_space(np.stack(np.gradient(d, step), axis=-1))
    newton_step = (np.maximum(d, 0) if is_planar else d)[..., None] * shapes.unit(slope)
    newton_step /= np.maximum(np.linalg.norm(slope, axis=-1, keepdims=True), 1e-300)
    if is_planar:
        cells = _quadrilaterals(np.arange(d.size).reshape(d.shape))
        faces = cells[d.ravel()[cells].min(axis=-1) < 0]
    else:
        faces = np.concatenate([_faces_at_the_surface(d, axis) for axis in range(3)])
    if not len(faces):
        return []
    used, faces = np.unique(faces, return_inverse=True)
    vertices, colors = (nodes - newton_step).reshape(-1, 3)[used], np.tile(_SOLID, (len(faces), 1))
    return [Surface(vertices, faces, colors, lift if is_planar else 0.0)]


def _faces_at_the_surface(d: Float[np.ndarray, "x y z"], axis: int) -> Int[np.ndarray, "face 4"]:
    """Those across that axis which part a cell inside from one outside, turned to face outward."""
    numbers = np.arange(d.size).reshape(d.shape)
    layers = _quadrilaterals(numbers.transpose(np.roll([0, 1, 2], -axis)))
    on_faces = d.ravel()[layers].mean(axis=-1)
    is_outside = on_faces[:-1] + on_faces[1:] >= 0  # for each cell between two layers
    change, between = np.diff(is_outside.astype(int), axis=0), layers[1:-1]
    return np.concatenate([between[change > 0], between[change < 0][:, ::-1]])


def _quadrilaterals(nodes: Int[np.ndarray, "*stack rows columns"]) -> np.ndarray:
    """The four corners of each cell of a grid of node numbers, anticlockwise."""
    corners = nodes[..., :-1, :-1], nodes[..., 1:, :-1], nodes[..., 1:, 1:], nodes[..., :-1, 1:]
    return np.stack(corners, axis=-1)


@filtered_jit
def _distances(obstacle: Obstacle, points: Any, t: Any) -> Array:
    return jax.vmap(lambda point: obstacle.distance(point, t))(points)
