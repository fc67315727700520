"""The shapes of obstacles: whole in space, and their slice by z = 0 beside a planar robot."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

from soromox.environment import Box, Capsule, Mesh, Plane, Sphere, Tube
from soromox.native._fuse import filtered_jit
from soromox.rendering import _shapes as shapes
from soromox.rendering._shapes import Points, Shape, Surface

__all__: list[str] = []

Region = Float[np.ndarray, "2 3"]  # two opposite corners

_SOLID = np.array([0.74, 0.73, 0.69, 1.0])
_CLEAR = np.array([0.62, 0.62, 0.6, 0.3])
_BORE = np.array([0.92, 0.92, 0.9, 1.0])
_EDGE = np.array([0.45, 0.45, 0.43, 1.0])
_SIDES = 48
_CELLS = {True: 120, False: 64}  # along the longest side of a region, if planar and if not


def obstacle_shapes(obstacle: Any, t: float, region: Region, is_planar: bool) -> list[Shape]:
    """What has no bounds of its own is drawn as far as it meets the region."""
    now, behind = obstacle.at(t), -100 * np.ptp(region, axis=0).max()
    if isinstance(now, Plane):
        return _plane(np.asarray(now.point), np.asarray(now.normal), region, is_planar, behind)
    if isinstance(now, Mesh) and not is_planar:
        return list(mesh_shapes(jax.device_get(now), _CLEAR if now._field.inside else _SOLID))
    if not isinstance(now, Sphere | Capsule | Box | Tube):
        return _level_set(obstacle, t, region, is_planar, behind)
    solid = solid_shape(jax.device_get(now), _SOLID)
    if is_planar:
        return _slice(solid, not isinstance(now, Tube), behind)
    if isinstance(now, Tube):
        rims = solid.vertices.reshape(-1, _SIDES, 3)[[0, -1]]
        return [solid, solid._replace(faces=solid.faces[:, ::-1]), *map(_outline, rims)]
    return [solid]


def mesh_shapes(mesh: Mesh, color: np.ndarray) -> Iterator[Surface]:
    """Both its sides, if it is no closed solid."""
    surface = solid_shape(mesh, color)
    yield surface
    if not mesh._num_cells:
        yield surface._replace(faces=surface.faces[:, ::-1])


def solid_shape(o: Any, color: np.ndarray) -> Surface:
    """A tube is always clear."""
    if isinstance(o, Mesh):
        look = o._field.look
        vertices, faces = o.position + o.scale * look.vertices @ o.rotation.T, look.faces
        return Surface(vertices, faces[:, [0, 1, 2, 2]], np.tile(color, (len(faces), 1)))
    if isinstance(o, Sphere):
        return shapes.ball(o.center, o.radius, color, _SIDES)
    if isinstance(o, Capsule):
        return shapes.capsule(o.start, o.end, o.radius, color, _SIDES)
    if isinstance(o, Box):
        pose = np.eye(4)
        pose[:3, :3], pose[:3, 3] = o.rotation, o.center
        return shapes.box(pose, 2 * o.half_extents, color, cuts=20)
    profile = np.linspace([0, o.radius], [np.linalg.norm(o.end - o.start), o.radius], 24)
    return shapes.lathe(o.start, o.end - o.start, profile, _CLEAR, _SIDES)


def _plane(point: Any, normal: Any, region: Region, is_planar: bool, lift: float) -> list[Shape]:
    """The region's shadow on it. All else is in front of a plane, which is clear from behind."""
    size, height = np.ptp(region, axis=0).max(), (region.mean(axis=0) - point) @ normal
    across = normal * [1, 1, not is_planar]
    if abs(height) > 1.5 * size * np.linalg.norm(across) or not across.any():
        return []
    foot = region.mean(axis=0) - height * across / (across @ across)
    axes = shapes.axes_about(across)
    inward, a, b = axes * [[-0.04 * size], *np.abs(axes[1:]) @ np.ptp(region, axis=0)[:, None] / 2]
    if is_planar:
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
    obstacle: Any, t: float, region: Region, is_planar: bool, lift: float
) -> list[Shape]:
    """The faces of a grid that come nearest to the surface, moved onto it by a Newton step."""
    dims, step = 2 if is_planar else 3, np.ptp(region, axis=0).max() / _CELLS[is_planar]
    ticks = [np.arange(low, high + step, step) for low, high in region.T[:dims]]
    nodes = shapes.in_space(np.stack(np.meshgrid(*ticks, indexing="ij"), axis=-1))
    d = np.asarray(_distances(obstacle, nodes.reshape(-1, 3), t)).reshape(nodes.shape[:-1])
    slope = shapes.in_space(np.stack(np.gradient(d, step), axis=-1))
    shift = (np.maximum(d, 0) if is_planar else d)[..., None] * shapes.unit(slope)
    shift /= np.maximum(np.linalg.norm(slope, axis=-1, keepdims=True), 1e-300)
    index = np.arange(d.size).reshape(d.shape)
    quads = lambda i: np.stack(
        [i[..., :-1, :-1], i[..., 1:, :-1], i[..., 1:, 1:], i[..., :-1, 1:]], -1
    )
    if is_planar:
        faces = quads(index)[d.ravel()[quads(index)].min(axis=-1) < 0]
    else:
        found = []
        for axis in range(3):
            layers = quads(index.transpose(np.roll([0, 1, 2], -axis)))  # facing along that axis
            means = d.ravel()[layers].mean(axis=-1)
            leaves = np.diff((means[:-1] + means[1:] >= 0).astype(int), axis=0)
            found += [layers[1:-1][leaves > 0], layers[1:-1][leaves < 0][:, ::-1]]
        faces = np.concatenate(found)
    if not len(faces):
        return []
    used, faces = np.unique(faces, return_inverse=True)
    vertices, colors = (nodes - shift).reshape(-1, 3)[used], np.tile(_SOLID, (len(faces), 1))
    return [Surface(vertices, faces, colors, lift * is_planar)]


@filtered_jit
def _distances(obstacle: Any, points: Any, t: Any) -> Array:
    return jax.vmap(lambda point: obstacle.distance(point, t))(points)
