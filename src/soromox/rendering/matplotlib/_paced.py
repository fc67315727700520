"""SoRoMoX's Open3D and OpenCV renderers, as fronts to `MatplotlibRenderer`."""

import os
from collections.abc import Generator
from pathlib import Path
from time import monotonic
from typing import Any, ClassVar, final

import numpy as np
from jaxtyping import ArrayLike

from soromox._base.checks import as_switch, check_type
from soromox.rendering._arguments import positive, whole
from soromox.rendering._base import Image
from soromox.rendering._config import VideoEncodingConfig
from soromox.rendering._display import can_show_figures
from soromox.rendering._looks import without_looks
from soromox.rendering._stage import Stage, evenly_spaced
from soromox.rendering.matplotlib._matplotlib import MatplotlibRenderer
from soromox.systems import SoftRobot

__all__ = ["Open3DRenderer", "OpenCVPlanarRenderer", "OpenCVRenderer"]

_REDRAW_INTERVAL = 30  # [ms]


class _PacedRenderer(MatplotlibRenderer):
    """A `MatplotlibRenderer` whose sequences keep the pace of their times."""

    _ignored_keywords: ClassVar[tuple[str, ...]]
    _takes_spatial_robots: ClassVar[bool] = False
    _robot_class: ClassVar[type] = SoftRobot

    def __init__(self, robot: SoftRobot, *args: Any, **keywords: Any) -> None:
        check_type("robot", robot, self._robot_class)
        if not (robot.is_planar or self._takes_spatial_robots):
            raise ValueError(
                f"`robot` must be planar; got a {type(robot).__name__}. Use `MatplotlibRenderer`."
            )
        super().__init__(robot, *args, **without_looks(keywords, self._ignored_keywords))

    def render_sequence(  # type: ignore[override]
        self,
        ts: ArrayLike,
        q_ts: ArrayLike,
        *,
        playback_speed: float = 1.0,
        autoplay: bool = True,
        loop: bool = False,
        record_path: str | os.PathLike[str] | None = None,
        record_every_n: int = 1,
        record_prefix: str = "frame_",
        video_config: VideoEncodingConfig | None = None,
        close_when_recording_done: bool = False,
        window_name: str = "soromox",
        **options: Any,
    ) -> None:
        """Play a motion in a window at the pace of `ts`, or record it and return.

        A `record_path` with a suffix is a video. One without is a folder for numbered PNG files,
        whose names start with `record_prefix`. Without `autoplay` the window has a time slider.
        A recording opens no window, so `close_when_recording_done` changes nothing.
        """
        speed = positive("playback_speed", playback_speed)
        every = whole("record_every_n", record_every_n, 1)
        autoplay, loop = as_switch("autoplay", autoplay), as_switch("loop", loop)
        if "dynamics_spheres_colors" in options:  # SoRoMoX spells this one keyword with an s.
            options["dynamic_spheres_colors"] = options.pop("dynamics_spheres_colors")
        stage = self._sequence(ts, q_ts, options)  # type: ignore[arg-type]
        if record_path is None:
            self._play(stage, speed, autoplay, loop, window_name)
        elif Path(record_path).suffix:
            samples, step = evenly_spaced(stage.ts, every)
            self._record(stage, record_path, video_config, 1000 * step / speed, samples)
        else:
            self._save_frames(stage, Path(record_path), record_prefix, every)

    def _play(self, stage: Stage, speed: float, autoplay: bool, loop: bool, title: str) -> None:
        import matplotlib.pyplot as plt
        from matplotlib.animation import FuncAnimation

        if not can_show_figures():
            return
        if not autoplay:
            self._player(stage, "slider", _REDRAW_INTERVAL, show=True)
            return

        def samples() -> Generator[int, None, None]:
            """The sample that is due at each redraw, so that slow drawing skips some."""
            ts, start = stage.ts, monotonic()
            while (t := ts[0] + speed * (monotonic() - start)) < ts[-1]:
                yield int(np.searchsorted(ts, t, side="right")) - 1
            yield len(ts) - 1

        picture = self._picture(stage, windowed=True)
        figure = picture.ax.figure
        figure.canvas.manager.set_window_title(title)
        # Matplotlib holds an animation only weakly, so the figure has to keep it.
        figure.player = FuncAnimation(
            figure,
            picture.show,
            samples,
            interval=_REDRAW_INTERVAL,
            repeat=loop,
            cache_frame_data=False,
        )
        plt.show()

    def _save_frames(self, stage: Stage, folder: Path, prefix: str, every: int) -> None:
        from tqdm.auto import tqdm

        folder.mkdir(parents=True, exist_ok=True)
        picture = self._picture(stage)
        samples = tqdm(range(0, len(stage.ts), every), desc=folder.name, unit="frame")
        for number, k in enumerate(samples):
            picture.show(k)
            picture.ax.figure.canvas.print_png(folder / f"{prefix}{number:05d}.png")


@final
class Open3DRenderer(_PacedRenderer):
    """Draws any robot with Matplotlib, and takes the keywords of `MatplotlibRenderer`."""

    _takes_spatial_robots = True
    _ignored_keywords = (
        "backbone_style",
        "camera_margin_ratio",
        "merge_backbone_meshes",
        "recompute_normals",
        "sphere_resolution",
    )


class OpenCVRenderer(_PacedRenderer):
    """What the fronts for OpenCV share."""

    def render_frame(self, q: ArrayLike, **options: Any) -> Image:
        """A picture of the robot, with its channels in OpenCV's order: blue, green, red."""
        return np.ascontiguousarray(super().render_frame(q, **options)[..., ::-1])


@final
class OpenCVPlanarRenderer(OpenCVRenderer):
    """Draws a planar robot with Matplotlib, and takes the keywords of `MatplotlibRenderer`."""

    _ignored_keywords = ("length_scale", "origin_uv")
