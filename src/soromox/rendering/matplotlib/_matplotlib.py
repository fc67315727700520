"""Figures, images and animations."""

import importlib.util
import os
from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np
from jaxtyping import ArrayLike

from soromox._base.checks import as_switch, check_type
from soromox.rendering._arguments import Options, SequenceOptions, one_of, positive
from soromox.rendering._base import BaseSoftRobotRenderer, Image
from soromox.rendering._config import Color, RendererColorConfig, VideoEncodingConfig
from soromox.rendering._display import can_show_figures
from soromox.rendering._stage import Stage
from soromox.rendering._video import Video
from soromox.rendering.shapes._drawable import Detail
from soromox.systems import SoftRobot

__all__ = ["MatplotlibRenderer"]

_DPI = 100
_COLOR_BAR_ROOM = 85  # pixels
_PORTABLE = VideoEncodingConfig(pix_fmt="yuv420p", preset="medium", crf=18)


class MatplotlibRenderer(BaseSoftRobotRenderer):
    """Draws on equal metric axes: flat ones for a planar robot, otherwise orthographic 3-D ones.

    Sizes and line widths are in pixels. Only calls that show a window need a display.
    """

    def __init__(
        self,
        robot: SoftRobot,
        width: int = 800,
        height: int = 600,
        num_points: int = 50,
        background_color: Color = (1.0, 1.0, 1.0),
        color_config: RendererColorConfig | None = None,
        *,
        line_width: float = 4.0,
        grid_spacing: ArrayLike | tuple[float, float] = (0.3, 0.3),
        base_offsets: ArrayLike | None = None,
        actuator_line_width: float = 2.0,
    ) -> None:
        common = robot, width, height, num_points, background_color, color_config
        super().__init__(*common, grid_spacing=grid_spacing, base_offsets=base_offsets)
        self.line_width = positive("line_width", line_width)
        self.actuator_line_width = positive("actuator_line_width", actuator_line_width)

    def draw(self, q: ArrayLike, ax: Any = None, **options: Unpack[Options]) -> Any:
        """Draw on `ax`, or on a new figure without a window, and return the axes.

        Add to them as to any axes, and save with `ax.figure.savefig`, as PDF or SVG too.
        """
        from matplotlib.axes import Axes

        from soromox.rendering.matplotlib._painter import Picture

        if ax is not None:
            check_type("ax", ax, Axes)
        stage = self._still(q, options)
        return (self._picture(stage) if ax is None else Picture(stage, ax, fill=0.8)).ax

    def render_frame(self, q: ArrayLike, **options: Unpack[Options]) -> Image:
        """A picture of the robot."""
        canvas = self._picture(self._still(q, options)).ax.figure.canvas
        canvas.draw()
        return np.array(canvas.buffer_rgba())[..., :3].copy()

    def show(self, q: ArrayLike, **options: Unpack[Options]) -> None:
        """That picture in a window, or in a notebook."""
        import matplotlib.pyplot as plt

        stage = self._still(q, options)
        if can_show_figures():
            self._picture(stage, windowed=True)
            plt.show()

    def animate(
        self,
        ts: ArrayLike,
        q_ts: ArrayLike,
        interval: float = 50,
        mode: str = "slider",
        show: bool = True,
        playback_speed: float = 1.0,
        record_path: str | os.PathLike[str] | None = None,
        *,
        video_config: VideoEncodingConfig | None = None,
        **options: Unpack[SequenceOptions],
    ) -> Any:
        """Scrub through a motion with a `"slider"`, or play it as an `"animation"`.

        An animation shows one sample every `interval / playback_speed` ms, and is recorded at that
        rate. It returns a player for notebooks if IPython is installed. Otherwise the result is
        the figure.
        """
        if one_of("mode", mode, "slider", "animation") == "slider" and record_path is not None:
            raise ValueError(
                '`record_path` needs `mode="animation"`; got "slider". Or call `render_sequence`.'
            )
        show = as_switch("show", show)
        stage, period = self._sequence(ts, q_ts, options), _period(interval, playback_speed)
        self._record(stage, record_path, video_config, period)
        figure, player = self._player(stage, mode, period, show and can_show_figures())
        if mode == "animation" and importlib.util.find_spec("IPython"):
            from IPython.display import HTML

            return HTML(player.to_jshtml())
        return figure

    def render_sequence(
        self,
        ts: ArrayLike,
        q_ts: ArrayLike,
        *,
        interval: float = 50,
        record_path: str | os.PathLike[str] | None = None,
        playback_speed: float = 1.0,
        show: bool = False,
        video_config: VideoEncodingConfig | None = None,
        **options: Unpack[SequenceOptions],
    ) -> None:
        """Record a motion, as a GIF or a video by the suffix of `record_path`, or `show` it."""
        show = as_switch("show", show)
        stage, period = self._sequence(ts, q_ts, options), _period(interval, playback_speed)
        self._record(stage, record_path, video_config, period)
        if show and can_show_figures():
            self._player(stage, "animation", period, show)

    def _detail(self) -> Detail:
        return Detail(self.num_points, self.line_width, self.actuator_line_width)

    def _picture(self, stage: Stage, windowed: bool = False, footer: int = 0) -> Any:
        """A new figure, with `footer` pixels left free at its bottom."""
        from matplotlib import rc_context
        from matplotlib.backends.backend_agg import FigureCanvasAgg
        from matplotlib.figure import Figure

        from soromox.rendering.matplotlib._painter import Picture, color_scales

        size = np.array([self.width, self.height])
        look: Any = dict(figsize=(size + 1e-6) / _DPI, dpi=_DPI, facecolor=self.background_color)
        if windowed:
            import matplotlib.pyplot as plt
        figure = plt.figure(**look) if windowed else FigureCanvasAgg(Figure(**look)).figure

        scales, is_planar = color_scales(stage), self.robot.is_planar
        # In pixels: left and bottom, and then right and top.
        margins = np.array([[72, 50], [20, 20]] if is_planar else [[60, 55], [95, 15]])
        margins += [[0, footer], [_COLOR_BAR_ROOM * len(scales), 0]]
        lower_left, upper_right = np.minimum(margins / size, 0.4)
        rect = (*lower_left, *(1 - lower_left - upper_right))
        with rc_context({"grid.color": "0.88", "grid.linewidth": 0.6}):
            ax = figure.add_axes(rect, projection=None if is_planar else "3d", facecolor="none")
        for i, (label, scale) in enumerate(scales.items(), 1):
            left = 1 - (_COLOR_BAR_ROOM * i - 5) / self.width
            bar = figure.add_axes((left, 0.3, 10 / self.width, 0.45))
            figure.colorbar(scale, bar).set_label(label, parse_math=False)
            bar.tick_params(labelsize=9)
            bar.ticklabel_format(axis="y", scilimits=(-2, 3))
        return Picture(stage, ax)

    def _record(
        self,
        stage: Stage,
        path: str | os.PathLike[str] | None,
        config: VideoEncodingConfig | None,
        period: float,
        samples: Sequence[int] | None = None,
    ) -> None:
        """Write a frame of `period` ms for each of `samples`, by default for all of them."""
        config = _PORTABLE if config is None else config
        check_type("video_config", config, VideoEncodingConfig)
        if path is None:
            return
        video, picture = Video(path, config), self._picture(stage)
        figure, painter = picture.ax.figure, picture.painter
        # The axes are drawn once, and each frame only puts the robot on a copy of them.
        painter.set_visible(False)
        figure.canvas.draw()
        backdrop, clock = figure.canvas.copy_from_bbox(figure.bbox), _clock(figure)
        painter.set_visible(True)

        def draw(k: int) -> Image:
            picture.show(k)
            clock.set_text(_time(stage, k))
            if not self.robot.is_planar:
                painter.do_3d_projection()
            figure.canvas.restore_region(backdrop)
            figure.draw_artist(painter)
            figure.draw_artist(clock)
            return np.asarray(figure.canvas.buffer_rgba())[..., :3]

        shown = range(len(stage.ts)) if samples is None else samples
        video.record(lambda frame: draw(shown[frame]), len(shown), 1000 / period)

    def _player(self, stage: Stage, mode: str, period: float, show: bool) -> tuple[Any, Any]:
        from matplotlib.animation import FuncAnimation
        from matplotlib.widgets import Slider

        picture = self._picture(stage, windowed=show, footer=30 * (mode == "slider"))
        figure, count = picture.ax.figure, len(stage.ts)
        clock = _clock(figure)

        def update(k: float) -> Any:
            picture.show(int(k))
            clock.set_text(_time(stage, int(k)))

        update(0)
        if mode == "slider":
            track = figure.add_axes((0.15, 6 / self.height, 0.7, 18 / self.height))
            player: Any = Slider(track, "sample", 0, max(count - 1, 0.1), valinit=0, valstep=1)
            player.on_changed(update)
        else:
            player = FuncAnimation(figure, update, count, interval=period)
        figure.player = player  # Matplotlib holds it only weakly, so the figure has to keep it.
        if show:
            import matplotlib.pyplot as plt

            plt.show()
        else:
            figure.canvas.draw()  # Otherwise the animation warns that it was never used.
        return figure, player


def _period(interval: float, playback_speed: float) -> float:
    return positive("interval", interval) / positive("playback_speed", playback_speed)


def _clock(figure: Any) -> Any:
    return figure.text(0.015, 0.985, "", va="top", color="0.35", fontsize=9)


def _time(stage: Stage, k: int) -> str:
    return f"t = {stage.ts[k]:.{2 if stage.ts[-1] - stage.ts[0] >= 1 else 4}f} s"
