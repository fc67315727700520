"""The two things that a renderer draws, surfaces and lines, and the solids made of them."""

from typing import Any, NamedTuple, TypeVar

import numpy as np
from jaxtyping import Float, Int

from soromox.rendering._colors import Colors

__all__: list[str] = []

Point = Float[np.ndarray, "3"]
Points = Float[np.ndarray, "point 3"]
Poses = Float[np.ndarray, "*stack 4 4"]
Rings = Float[np.ndarray, "ring around 3"]


class Surface(NamedTuple):
    """A mesh of quadrilaterals, whose corners run anticlockwise as seen from outside.

    What lies inside a body, as a tendon does, has to show. The two renderers differ in how:

    Attributes:
        lift: [m], for all faces or for each. A renderer without a depth buffer sorts the faces as
            if they were that much nearer to the viewer.
        encloses: Whether a renderer with a depth buffer makes it translucent.
    """

    vertices: Points
    faces: Int[np.ndarray, "face 4"]
    colors: Float[np.ndarray, "face 4"]
    lift: float | np.ndarray = 0.0
    encloses: bool = False


class Line(NamedTuple):
    """A polyline, `width` pixels wide."""

    vertices: Points
    colors: Float[np.ndarray, "piece 4"]
    width: float
    lift: float | np.ndarray = 0.0


Shape = Surface | Line
SomeShape = TypeVar("SomeShape", bound=Shape)


def shifted(shape: SomeShape, offset: Point, lift: float = 0.0) -> SomeShape:
    return shape._replace(vertices=shape.vertices + offset, lift=shape.lift + lift)  # type: ignore[return-value]


def transformed(shape: SomeShape, g: Poses) -> SomeShape:
    """From the frame whose pose is g into the world."""
    return shape._replace(vertices=transformed_points(shape.vertices, g))  # type: ignore[return-value]


def transformed_points(points: Points, g: Poses) -> Points:
    return points @ g[:3, :3].T + g[:3, 3]


def triangles(vertices: Points, faces: Int[np.ndarray, "face 3"], color: Colors) -> Surface:
    """Each becomes a quadrilateral whose last two corners coincide."""
    return Surface(vertices, faces[:, [0, 1, 2, 2]], np.tile(color, (len(faces), 1)))


def inside_out(surface: Surface) -> Surface:
    """Only the outside of a surface is drawn, so this shows its other side."""
    return surface._replace(faces=surface.faces[:, ::-1])


def line(points: Points, colors: Colors, width: float, lift: float = 0.0) -> Line:
    """`colors` is one colour, or one per point."""
    return Line(points, np.broadcast_to(colors, (len(points), 4))[:-1], width, lift)


def loft(rings: Rings, colors: Colors, caps: tuple[bool, bool] = (True, True)) -> Surface:
    """The skin over rings that run anticlockwise about the direction in which they advance."""
    colors = np.broadcast_to(colors, (len(rings), 4))
    # A cap repeats the rim, so that the viewer does not smooth that edge. It is made of several
    # rings, since a renderer that sorts faces by their centres misplaces long ones.
    shrink = np.linspace(0, 1, 5)[:, None, None]
    first, last = (ring + (1 - shrink) * (ring.mean(axis=0) - ring) for ring in rings[[0, -1]])
    before, after = len(shrink) * caps[0], len(shrink) * caps[1]
    rings = np.concatenate([first[:before], rings, last[::-1][:after]])
    colors = np.pad(colors, ((before, after), (0, 0)), mode="edge")
    index = np.arange(rings[..., 0].size).reshape(rings.shape[:2])
    turned = np.roll(index, -1, axis=1)
    faces = np.stack([index[:-1], turned[:-1], turned[1:], index[1:]], axis=-1).reshape(-1, 4)
    return Surface(rings.reshape(-1, 3), faces, np.repeat(colors[:-1], rings.shape[1], axis=0))


def circle(sides: int) -> Float[np.ndarray, "around 2"]:
    angle = np.linspace(0, 2 * np.pi, sides, endpoint=False)
    return np.column_stack([np.cos(angle), np.sin(angle)])


def square(cuts: int = 4) -> Float[np.ndarray, "around 2"]:
    """Of side 1. Each corner comes twice, which keeps it sharp."""
    side = 0.5 + 1j * np.linspace(-0.5, 0.5, cuts + 1)
    outline = np.concatenate([side * 1j**quarter for quarter in range(4)])
    return np.column_stack([outline.real, outline.imag])


def sweep(poses: Poses, outlines: Float[np.ndarray, "#ring around 2"]) -> Rings:
    """Outlines in the y-z plane of each pose."""
    return poses[:, None, :3, 3] + outlines @ poses[:, :3, 1:3].mT


def dome(pose: Poses, outline: Float[np.ndarray, "around 2"], side: int, steps: int) -> Rings:
    """The rings that round off an end, after its own. `side` is 1 at a tip, and −1 at a base.

    The end's radius is half the outline's least width, so a circle gets a hemisphere.
    """
    half_widths = np.maximum(np.abs(outline).max(axis=0), 1e-300)
    radius, angle = half_widths.min(), np.linspace(0, np.pi / 2, steps + 1)[1:, None, None]
    outlines = outline * (1 - radius * (1 - np.cos(angle)) / half_widths)
    return sweep(pose[None], outlines) + side * radius * np.sin(angle) * pose[:3, 0]


def tube(points: Points, radius: float, colors: Colors, sides: int) -> list[Surface]:
    """A round tube through the points, unless they all coincide."""
    steps = np.linalg.norm(np.diff(points, axis=0), axis=1)
    moved = np.append(True, steps > 1e-3 * radius)
    if moved.sum() < 2 or radius <= 0:
        return []
    colors = np.broadcast_to(colors, (len(moved), 4))[moved]
    points = points[moved]
    tangents = unit(np.gradient(points, axis=0))
    normals = [axes_about(tangents[0])[1]]
    for tangent in tangents[1:]:  # The normal is carried along without twist.
        normals.append(unit(normals[-1] - (normals[-1] @ tangent) * tangent))
    across = np.stack([normals, np.cross(tangents, normals)], axis=1)
    return [loft(points[:, None] + radius * circle(sides) @ across, colors)]


def bar(start: Point, end: Point, radius: float, color: Colors, sides: int) -> list[Surface]:
    """A straight tube."""
    return tube(np.linspace(start, end, 9), radius, color, sides)


def lathe(origin: Point, axis: Point, profile: Any, color: Colors, sides: int) -> Surface:
    """The solid turned from a `profile` of (distance along the axis, radius)."""
    axes, (along, radius) = axes_about(axis), np.transpose(profile)[:, :, None, None]
    return loft(
        origin + along * axes[0] + radius * (circle(sides) @ axes[1:]), color, (False, False)
    )


def capsule(start: Point, end: Point, radius: float, color: Colors, sides: int) -> Surface:
    length = float(np.linalg.norm(end - start))
    angle = np.linspace(0, np.pi / 2, sides // 4 + 1)
    dome = radius * np.column_stack([-np.cos(angle), np.sin(angle)])
    shaft = np.linspace([0, radius], [length, radius], 24 if length else 2)[1:-1]
    far_dome = [length, 0] + dome[::-1] * [-1, 1]
    profile = np.concatenate([dome, shaft, far_dome if length else far_dome[1:]])
    return lathe(start, end - start if length else np.eye(3)[2], profile, color, sides)


def cylinder(start: Point, end: Point, radius: float, color: Colors, sides: int) -> Surface:
    rim = radius * circle(sides) @ axes_about(end - start)[1:]
    return loft(np.linspace(start, end, 24)[:, None] + rim, color)


def ball(center: Point, radius: float, color: Colors, sides: int) -> Surface:
    return capsule(center, center, radius, color, sides)


def box(pose: Poses, extents: Any, color: Colors, cuts: int = 8) -> Surface:
    """Centred on the pose, with these full extents along its axes."""
    along = np.linspace(-0.5, 0.5, cuts + 1)[:, None, None] * extents[0] * pose[:3, 0]
    return loft(along + sweep(pose[None], square(cuts) * extents[1:]), color)


def arrow(tail: Point, vector: Point, radius: float, color: Colors) -> Surface:
    """`radius` is that of the shaft, unless the arrow is too short for it."""
    length = float(np.linalg.norm(vector))
    r = min(radius, length / 9)
    neck = length - 6 * r
    shaft = np.linspace([0, r], [neck, r], 6)
    profile = [[0, 0], [0, r], *shaft, [neck, r], [neck, 2.6 * r], [neck, 2.6 * r], [length, 0]]
    return lathe(tail, vector, profile, color, 12)


def unit(vectors: Float[np.ndarray, "*stack 3"]) -> Float[np.ndarray, "*stack 3"]:
    """The vectors at length 1. Zero stays zero."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-300)


def axes_about(direction: Point) -> Float[np.ndarray, "3 3"]:
    """Right-handed axes, as rows, the first along `direction`."""
    x = unit(direction)
    y = unit(np.cross(np.eye(3)[2 if abs(x[2]) < 0.9 else 0], x))
    return np.stack([x, y, np.cross(x, y)])


def in_space(vectors: Any) -> Float[np.ndarray, "*stack 3"]:
    """Planar vectors lie in z = 0."""
    vectors = np.asarray(vectors, float)
    return np.pad(vectors, [(0, 0)] * (vectors.ndim - 1) + [(0, 3 - vectors.shape[-1])])


def as_matrices(poses: Any, is_planar: bool) -> Poses:
    """A robot's poses as 4×4 matrices."""
    poses = np.asarray(poses, float)
    if not is_planar:
        return poses
    g = np.tile(np.eye(4), (*poses.shape[:-1], 1, 1))
    cos, sin = np.cos(poses[..., 0]), np.sin(poses[..., 0])
    g[..., 0, 0], g[..., 0, 1], g[..., 1, 0], g[..., 1, 1] = cos, -sin, sin, cos
    g[..., :2, 3] = poses[..., 1:]
    return g
