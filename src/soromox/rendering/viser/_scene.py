"""Shapes, lights and the grid on a Viser server."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Int, UInt32

from soromox.rendering._stage import View
from soromox.rendering.shapes._shapes import Line, Points, Shape, unit
from soromox.rendering.viser._cameras import screen_axes

__all__ = ["Nodes", "to_bytes", "triangles_of"]

_ENCLOSING_OPACITY = 0.62  # of a body with something inside


class Nodes:
    """The server's scene nodes for a list of shapes. A new list updates them in place."""

    OVERLAY = "/soromox/overlay"  # the parent of nodes that belong in no picture

    def __init__(self, server: Any, look: dict[str, Any], lights: dict[str, float]) -> None:
        self.server, self.look, self.lock = server, look, threading.RLock()
        self.handles: dict[str, Any] = {}
        self.above_grid: Points = np.zeros((0, 3))  # the points that the grid was laid under
        self._latest: list[Shape] = []
        self._holder = threading.Lock()  # locked while other shapes than the latest are shown
        scene = server.scene
        self._overlay = scene.add_frame(self.OVERLAY, show_axes=False)
        scene.configure_default_lights(enabled=False)
        scene.configure_environment_map(None)
        # In three.js, an intensity of π lights a surface to its own colour.
        scene.add_light_ambient("/soromox/ambient", intensity=np.pi * lights["ambient"])
        sun, shadows = np.pi * lights["directional"], look["cast_shadow"]
        self.sun = scene.add_light_directional(
            "/soromox/sun", intensity=0.65 * sun, cast_shadow=shadows
        )
        self.fill = scene.add_light_directional("/soromox/fill", intensity=0.35 * sun)

    def show(self, shapes: list[Shape]) -> None:
        with self.lock:
            self._latest = shapes
            if not self._holder.locked():
                self._send(shapes)

    @contextlib.contextmanager
    def holding(self, shapes: list[Shape]) -> Iterator[None]:
        """Show only these, and afterwards what `show` was last given."""
        try:
            with self._holder:
                self._overlay.visible = False
                self._send(shapes)
                yield
        finally:
            with self.lock:
                self._overlay.visible = not self._holder.locked()
                self.show(self._latest)

    def _send(self, shapes: list[Shape]) -> None:
        meshes = {f"/soromox/mesh_{i}": mesh for i, mesh in enumerate(_meshes(shapes))}
        lines = {f"/soromox/line_{i}": line for i, line in enumerate(_lines(shapes))}
        scene = self.server.scene
        with self.lock, self.server.atomic():
            for name in self.handles.keys() - meshes.keys() - lines.keys():
                self.handles.pop(name).remove()
            for name, properties in (meshes | lines).items():
                if name in self.handles:
                    for key, value in properties.items():
                        setattr(self.handles[name], key, value)
                elif name in meshes:
                    self.handles[name] = scene.add_mesh_simple(name, **properties, **self.look)
                else:
                    self.handles[name] = scene.add_line_segments(
                        name, **properties, thickness_units="screen"
                    )

    def lay_grid(self, points: Points) -> float:
        """Under the points. The result is the side of a square [m]."""
        scene, size = self.server.scene, np.ptp(points, axis=0).max()
        self.above_grid = points
        cell = 10 ** np.round(np.log10(size / 6))
        center = np.round(points.mean(axis=0)[:2] / cell) * cell
        span = 2 * cell * np.ceil(1.5 * size / cell)
        scene.add_grid(
            "/soromox/grid",
            span,
            span,
            position=(*center, points[:, 2].min() - 0.005 * size),
            cell_size=cell,
            section_size=10 * cell,
            cell_color=(205, 205, 205),
            section_color=(175, 175, 175),
        )
        return float(cell)

    def aim_lights(self, view: View) -> None:
        right, up = screen_axes(view)
        self.sun.position = unit(view.direction + 0.7 * up - 0.5 * right)
        self.fill.position = unit(view.direction - 0.2 * up + 0.4 * right)


def to_bytes(color: Any) -> np.ndarray:
    return np.round(255 * np.asarray(color)[..., :3]).astype(np.uint8)


def triangles_of(quads: Int[np.ndarray, "quad 4"]) -> UInt32[np.ndarray, "triangle 3"]:
    return quads[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3).astype(np.uint32)


def _meshes(shapes: list[Shape]) -> Iterator[dict[str, Any]]:
    """A Viser mesh has one colour, so a surface is split wherever its colour changes."""
    for shape in shapes:
        if isinstance(shape, Line):
            continue
        starts = np.flatnonzero(np.diff(shape.colors, axis=0, prepend=-1).any(axis=1))
        for color, quads in zip(
            shape.colors[starts], np.split(shape.faces, starts[1:]), strict=True
        ):
            first = quads.min()
            opacity = float(color[3]) * (_ENCLOSING_OPACITY if shape.encloses else 1)
            yield dict(
                vertices=shape.vertices[first : quads.max() + 1].astype(np.float32),
                faces=triangles_of(quads - first),
                color=tuple(to_bytes(color).tolist()),
                opacity=None if opacity == 1 else opacity,
            )


def _lines(shapes: list[Shape]) -> Iterator[dict[str, Any]]:
    """All lines of one width are one node."""
    lines = [shape for shape in shapes if isinstance(shape, Line) and len(shape.colors)]
    for width in sorted({line.width for line in lines}):
        alike = [line for line in lines if line.width == width]
        ends = [np.stack([line.vertices[:-1], line.vertices[1:]], axis=1) for line in alike]
        # Viser reads the colours of lines as linear, and ours are sRGB.
        colors = to_bytes(np.concatenate([line.colors for line in alike]) ** 2.2)
        yield dict(
            points=np.concatenate(ends).astype(np.float32),
            colors=np.stack([colors, colors], axis=1),
            thickness=width,
        )
