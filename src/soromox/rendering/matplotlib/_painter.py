"""Shapes on Matplotlib axes. Matplotlib has no depth buffer, so they are painted back to front."""

from typing import Any

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PolyCollection
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.ticker import MaxNLocator

from soromox._base.printing import with_unit
from soromox.rendering._colors import gradient
from soromox.rendering._config import CameraConfig
from soromox.rendering._stage import Stage
from soromox.rendering.shapes._shapes import Line, Shape, unit
from soromox.systems.interface import channel_names

__all__ = ["Picture", "color_scales"]

_POINTS_PER_PIXEL = 0.72  # at 100 dots per inch
_SEAM = 0.5  # [pt] of an edge in a face's own colour, which closes the hairlines between faces
_LIGHT = unit(np.array([-0.35, 0.6, 0.72]))  # to the right, upward and toward the viewer


class Painter(PolyCollection):
    """All faces and line pieces of a scene in one collection, so that they sort together."""

    def __init__(self) -> None:
        super().__init__([], joinstyle="round", capstyle="round", clip_on=False, zorder=3)
        self.set_in_layout(False)

    def set_shapes(self, shapes: list[Shape]) -> None:
        def polygons(shape: Shape) -> tuple[np.ndarray, ...]:
            """Corners, colours, line widths and lifts. A piece of a line is a face without area."""
            count = len(shape.colors)
            if isinstance(shape, Line):
                faces, width = np.arange(count)[:, None] + np.array([0, 1, 1, 0]), shape.width
            else:
                faces, width = shape.faces, 0.0
            lift = np.broadcast_to(shape.lift, count)
            return shape.vertices[faces], shape.colors, np.full(count, width), lift

        self._scene = [np.concatenate(x) for x in zip(*map(polygons, shapes), strict=True)]
        if self.axes is not None and self.axes.name != "3d":
            self._paint(self._scene[0][..., :2], np.eye(3))
        self.stale = True

    def do_3d_projection(self) -> float:
        """3-D axes call this before they draw. Their projection is orthographic."""
        M = self.axes.M  # type: ignore[union-attr]
        right, up = unit(M[:2, :3])
        flat = (self._scene[0] @ M[:2, :3].T + M[:2, 3]) / M[3, 3]
        self._paint(flat, np.stack([right, up, np.cross(right, up)]))
        return 0.0

    def _paint(self, flat: np.ndarray, camera: np.ndarray) -> None:
        """Shade the faces that look toward the viewer, and order them from far to near.

        `flat` has their corners on the screen. The rows of `camera` are the directions to the
        right, upward and toward the viewer.
        """
        corners, colors, widths, lifts = self._scene
        diagonals = corners[:, 2:] - corners[:, :2]
        normals = unit(np.cross(diagonals[:, 0], diagonals[:, 1])) @ camera.T
        is_line = widths > 0
        shown = np.flatnonzero(is_line | (normals[:, 2] > 1e-6))
        order = shown[np.argsort((corners.mean(axis=1) @ camera[2] + lifts)[shown], kind="stable")]

        # Ambient light, diffuse light and a small highlight.
        lit = np.maximum(normals @ _LIGHT, 0)[:, None]
        shaded = np.minimum(colors[:, :3] * (0.56 + 0.48 * lit) + 0.1 * lit**12, 1)
        colors = np.column_stack([np.where(is_line[:, None], colors[:, :3], shaded), colors[:, 3]])
        is_opaque = colors[:, 3] == 1
        self.set(verts=flat[order], facecolor=colors[order], edgecolor=colors[order])
        self.set_linewidth(np.where(is_line, widths * _POINTS_PER_PIXEL, _SEAM * is_opaque)[order])


class Picture:
    """Axes that hold a whole sequence in metres, and show one of its frames at a time."""

    def __init__(self, stage: Stage, ax: Any, fill: float = 1.0) -> None:
        """A 3-D box takes the share `fill` of the room of its axes, and its labels come on top."""
        self.stage, self.ax, self.painter = stage, ax, Painter()
        is_planar = stage.body.robot.is_planar
        if (ax.name == "3d") == is_planar:
            wanted = (
                "2-D axes for a planar"
                if is_planar
                else 'axes with `projection="3d"` for a spatial'
            )
            raise ValueError(f"`ax` must be {wanted} robot; got {ax.name} axes.")
        view = stage.view(CameraConfig())
        half = np.abs(stage.hull_points - view.look_at).max(axis=0)
        half = (np.maximum(half, 0.3 * half.max()) + 0.06 * half.max()) / view.zoom
        limits = np.column_stack([view.look_at - half, view.look_at + half])
        for name, limit, extent in zip("xy" if is_planar else "xyz", limits, half, strict=False):
            ax.set(**{f"{name}lim": limit, f"{name}label": f"{name} [m]"})
            bins = max(3, round(6 * extent / half.max()))
            ticks = MaxNLocator(bins, steps=[1, 2, 5, 10] if bins > 3 else [1, 2, 3, 4, 5, 10])
            getattr(ax, f"{name}axis").set_major_locator(ticks)
        ax.tick_params(labelsize=9)
        if is_planar:
            ax.set_aspect("equal")
            ax.grid(color="0.88", linewidth=0.6)
            ax.set_axisbelow(True)
            ax.xaxis.set_inverted(stage.is_upside_down)
            ax.yaxis.set_inverted(stage.is_upside_down)
            ax.add_collection(self.painter, autolim=False)
        else:
            stage.toward_viewer = view.direction
            self._aim(view.direction, view.up, limits, fill)
            ax.add_artist(self.painter)
        self.show(0)

    def show(self, k: int) -> None:
        self.painter.set_shapes(self.stage.frame(k))

    def _aim(self, direction: np.ndarray, up: np.ndarray, limits: np.ndarray, fill: float) -> None:
        """Turn 3-D axes to be seen from that direction, and fit their box and their labels."""
        ax, vertical = self.ax, int(np.abs(up).argmax())
        x, y, z = np.roll(direction, 2 - vertical)
        angles = np.degrees([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)])
        ax.view_init(*angles, roll=180 * (up[vertical] < 0), vertical_axis="xyz"[vertical])
        ax.set_proj_type("ortho")
        ax.patch.set_visible(False)
        extents = np.ptp(limits, axis=1)

        # 3-D axes keep to a square. Zoom until the box fills all the room that they were given.
        ax.set_box_aspect(extents)
        ax.apply_aspect()
        M, corners = ax.get_proj(), np.stack(np.meshgrid(*limits), axis=-1).reshape(-1, 3)
        pixels = ax.transData.transform((corners @ M[:2, :3].T + M[:2, 3]) / M[3, 3])
        room = ax.get_position(original=True).transformed(ax.figure.transSubfigure).size
        zoom = fill * float(np.min(room / np.ptp(pixels, axis=0)))
        ax.set_box_aspect(extents, zoom=zoom)

        for axis in ax.xaxis, ax.yaxis, ax.zaxis:
            axis.set_pane_color((0.5, 0.5, 0.5, 0.04))
            axis.line.set_color("0.4")
        ax.zaxis.labelpad = 10
        # Labels stand off by their pads plus 21 or 8 points, scaled by the box's height over the
        # square's. Undo that for a box taller than the square, or they leave the picture.
        nearer = min(1.0, room.min() / (zoom * np.ptp(pixels[:, 1])))
        for axis, extent in zip((ax.xaxis, ax.yaxis), extents[:2], strict=True):
            pad = max(4, 15 * extent / extents.mean() - 11)
            axis.labelpad = nearer * (pad + 21) - 21
            axis.set_tick_params(pad=nearer * (3.5 + 8) - 8)


def color_scales(stage: Stage) -> dict[str, ScalarMappable]:
    """The scale of each unit among the inputs that colour something."""
    if stage.ranges is None or not (stage.has_color_bars and stage.paints[0].shows_actuators):
        return {}
    colors = gradient("scalar_colormap", stage.style.scalar_colormap, np.linspace(0, 1, 256))
    units = channel_names(stage.body.robot)[1]
    return {
        with_unit("input", units[i]): ScalarMappable(
            Normalize(*stage.ranges[:, i]), ListedColormap(colors)
        )
        for i in stage.body.drawn_channels
    }
