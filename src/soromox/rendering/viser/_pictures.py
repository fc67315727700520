"""Pictures and videos of the scene, which a connected browser takes."""

import copy
import time
from typing import Any, NamedTuple

import numpy as np

from soromox._base.warning import warn_user
from soromox.rendering._base import BaseSoftRobotRenderer, Image
from soromox.rendering._config import Color, VideoEncodingConfig
from soromox.rendering._stage import Stage, evenly_spaced
from soromox.rendering._video import Video
from soromox.rendering.matplotlib._matplotlib import MatplotlibRenderer
from soromox.rendering.shapes._assembly import drawable_of
from soromox.rendering.viser._cameras import Cameras
from soromox.rendering.viser._scene import Nodes, to_bytes

__all__ = ["Photographer", "record_without_browser", "wait_for_client"]

_CAPTURE_TIMEOUT = 60.0  # [s]


def wait_for_client(server: Any, index: int, timeout: float, url: str) -> Any:
    """A browser, counted in the order of their arrival."""
    deadline = time.monotonic() + timeout
    while len(clients := list(server.get_clients().values())) <= index:
        if time.monotonic() >= deadline:
            raise RuntimeError(
                f"Pictures are taken by a browser, and this needs {index + 1}; {len(clients)} "
                f"connected. Open {url} first, or use `MatplotlibRenderer`."
            )
        time.sleep(0.05)
    return clients[index]


class Photographer(NamedTuple):
    """A browser, and the pictures that it is to take from its camera."""

    client: Any
    width: int
    height: int
    cameras: Cameras
    background: Color

    def picture(self) -> Image:
        # A request can overtake the scene's updates. After one round trip they have arrived.
        # A slow browser scales its canvas down, and would round a single pixel to none.
        self.client.get_render(16, 16, timeout=_CAPTURE_TIMEOUT)
        # Until now, a late report from the page could have brought back its earlier field of view.
        fov = self.cameras.fov_of_pictures(self.client)
        image = self.client.get_render(
            self.height, self.width, fov=fov, transport_format="png", timeout=_CAPTURE_TIMEOUT
        )
        opacity = image[..., 3:] / 255
        blend = opacity * image[..., :3] + (1 - opacity) * to_bytes(self.background)
        return np.round(blend).astype(np.uint8)

    def record(self, video: Video, stage: Stage, nodes: Nodes, speed: float, every: int) -> None:
        """Frames are evenly spaced in time, even if the samples are not."""
        samples, step = evenly_spaced(stage.ts, every)

        def draw(k: int) -> Image:
            nodes.show(stage.frame(samples[k]))
            return self.picture()

        video.record(draw, len(samples), speed / step)


def record_without_browser(
    viewer: BaseSoftRobotRenderer,
    path: Any,
    config: VideoEncodingConfig | None,
    stage: Stage,
    speed: float,
    every: int,
) -> None:
    """The same frames from Matplotlib, with the coarser meshes that it can afford."""
    warn_user("There is no display to open a browser on, so Matplotlib draws the video instead.")
    size = viewer.width, viewer.height, viewer.num_points
    renderer = MatplotlibRenderer(viewer.robot, *size, viewer.background_color)
    coarse = copy.copy(stage)
    coarse.body = drawable_of(viewer.robot, renderer._detail(), stage.q)
    samples, step = evenly_spaced(stage.ts, every)
    renderer._record(coarse, path, config, 1000 * step / speed, samples)
