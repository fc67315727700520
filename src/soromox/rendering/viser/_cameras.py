"""Where the pages' cameras stand."""

from typing import Any

import numpy as np

from soromox.rendering._config import CameraConfig
from soromox.rendering._stage import Stage, View
from soromox.rendering.shapes._shapes import Point, Points, axes_about, unit
from soromox.rendering.viser._page import NARROWEST_VIEW, watch

__all__ = ["Cameras", "framing", "screen_axes"]

_MARGIN = 1.15  # how much wider the view is than the scene
_MOST_GROWTH = 5.0  # of a scene under a camera that stays; a wrong unit makes ten or more
# Without a `camera_config`: a long lens, which distorts little, and planar robots face on.
# One that hangs upside down is seen from a little below, where its platform does not hide its tip.
_SPATIAL_CAMERA = CameraConfig(fov=35.0)
_PLANAR_CAMERA = CameraConfig(fov=35.0, up=(0.0, 1.0, 0.0), position_offset=(0.25, 0.2, 1.0))
_INVERTED_CAMERA = CameraConfig(fov=35.0, up=(0.0, -1.0, 0.0), position_offset=(-0.25, 0.2, 1.0))


class Cameras:
    """Those of the open pages, and that with which a new page starts.

    A field of view is vertical, so a narrow page would cut the scene off at its sides. Such a page
    gets a wider one, wherever its user has moved the camera.
    """

    def __init__(self, server: Any) -> None:
        self._server = server
        self._aimed: tuple[float, View] | None = None  # the scene's size and view at the last move
        self._aspect = 0.0  # the width over height that the view was fitted to
        self._widened: set[int] = set()  # the pages that have been too narrow
        watch(server, self._fit_width)

    def aim(self, points: Points, view: View, aspect: float, keep: bool) -> None:
        """At the points, which a picture of this width over height must hold too.

        With `keep`, the open pages' cameras stay, unless they would show next to nothing.
        """
        aspect, size = min(aspect, NARROWEST_VIEW), float(np.ptp(points, axis=0).max())
        position = _fitted(points, view, aspect) if view.position is None else view.position
        first = self._server.initial_camera
        first.position, first.look_at, first.up = position, view.look_at, view.up
        first.fov, first.near = view.fov, size / 100
        if keep and self._still_suits(size, view):
            return
        self._aimed, self._aspect = (size, view), aspect
        for client in self._server.get_clients().values():
            camera = client.camera
            camera.position, camera.look_at, camera.up_direction = position, view.look_at, view.up
            camera.fov, camera.near = view.fov, size / 100
            self._fit_width(client)

    def back_off(self, center: Point, factor: float) -> None:
        """Show a scene that is larger by this factor about the centre, from the same directions."""
        first = self._server.initial_camera
        position, look_at = center + factor * (np.array([first.position, first.look_at]) - center)
        first.position, first.look_at = position, look_at
        # A page reports its camera late, so only the direction is taken from there.
        distance = np.linalg.norm(position - look_at)
        for client in self._server.get_clients().values():
            camera = client.camera
            direction = unit(camera.position - camera.look_at)
            camera.position, camera.look_at = look_at + distance * direction, look_at

    def fov_of_pictures(self, client: Any) -> float:
        """[rad]. A picture has a shape of its own, so it does not depend on that of the page."""
        is_widened = client.client_id in self._widened
        return self._aimed[1].fov if self._aimed and is_widened else client.camera.fov

    def _fit_width(self, client: Any) -> None:
        camera = client.camera
        if self._aimed is None or not (camera.image_width and camera.image_height):
            return
        fov, shortfall = self._aimed[1].fov, self._aspect / camera.aspect
        if shortfall > 1:
            self._widened.add(client.client_id)
            camera.fov = 2 * np.arctan(shortfall * np.tan(fov / 2))
        elif client.client_id in self._widened:
            camera.fov = fov

    def _still_suits(self, size: float, view: View) -> bool:
        if self._aimed is None:
            return False
        old_size, old_view = self._aimed
        is_alike = max(size / old_size, old_size / size) < _MOST_GROWTH
        return is_alike and np.allclose(view.up, old_view.up)


def framing(stage: Stage, leeway: bool) -> tuple[Points, View]:
    """What must be seen, and from where. `leeway` leaves room for a motion not yet known."""
    is_planar, points, margin = stage.body.robot.is_planar, stage.hull_points, 0.3 * stage.body.size
    if leeway:
        axes = margin * np.eye(3)[: 2 if is_planar else 3]
        points = (points[:, None] + np.vstack([axes, -axes])).reshape(-1, 3)
        stage.surroundings.widen(margin)
    camera = _PLANAR_CAMERA if is_planar else _SPATIAL_CAMERA
    return points, stage.view(_INVERTED_CAMERA if stage.is_upside_down else camera)


def screen_axes(view: View) -> tuple[np.ndarray, np.ndarray]:
    right = np.cross(view.up, view.direction)
    right = unit(right) if right.any() else axes_about(view.direction)[1]
    return right, np.cross(view.direction, right)


def _fitted(points: Points, view: View, aspect: float) -> np.ndarray:
    """The nearest place along the view's direction from which all points are seen."""
    x, y, z = np.stack([*screen_axes(view), view.direction]) @ (points - view.look_at).T
    distance = np.max(
        z + _MARGIN * np.maximum(np.abs(x) / aspect, np.abs(y)) / np.tan(view.fov / 2)
    )
    return view.look_at + distance / view.zoom * view.direction
