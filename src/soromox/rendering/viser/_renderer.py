"""The viewer's public calls."""

import contextlib
import os
import threading
import time
import webbrowser
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Unpack

import numpy as np
from jaxtyping import ArrayLike

from soromox._base import checks
from soromox._base.extras import require
from soromox._base.warning import warn_user
from soromox.actuation.interface import as_strings
from soromox.rendering import _display
from soromox.rendering._arguments import (
    Options,
    SequenceOptions,
    check_keywords,
    finite,
    one_of,
    positive,
    whole,
)
from soromox.rendering._base import BaseSoftRobotRenderer, Image
from soromox.rendering._config import Color, RendererColorConfig, VideoEncodingConfig
from soromox.rendering._stage import Stage
from soromox.rendering._video import Video
from soromox.rendering.shapes._assembly import drawable_of
from soromox.rendering.shapes._drawable import Detail
from soromox.rendering.viser._activities import Activity, LiveStream
from soromox.rendering.viser._cameras import Cameras, framing
from soromox.rendering.viser._live import LiveSimulation
from soromox.rendering.viser._page import Page
from soromox.rendering.viser._pictures import Photographer, record_without_browser, wait_for_client
from soromox.rendering.viser._playback import Playback
from soromox.rendering.viser._plots import plots_of
from soromox.rendering.viser._ranges import GivenRanges
from soromox.rendering.viser._scene import Nodes, to_bytes
from soromox.rendering.viser._server import start_server
from soromox.rendering.viser._start import first_state, preview
from soromox.systems import SoftRobot, SystemState

__all__ = ["ViserRenderer"]

_RECONNECT_TIME = 2.0  # [s] in which a page that is open already finds a new server


class ViserRenderer(BaseSoftRobotRenderer):
    """Serves a 3-D scene to web browsers. Each drawing call replaces what the last one drew.

    `width` and `height` are those of captured images. The server has no password, so any `host`
    but the default lets others on the network in. It refuses web pages other than its own, unless
    `allowed_origins` has theirs, as in `"https://notebook.example"`. Only with `allow_sharing` can
    a page ask for a public link.
    """

    def __init__(
        self,
        robot: SoftRobot,
        width: int = 1920,
        height: int = 1200,
        num_points: int = 80,
        background_color: Color = (1.0, 1.0, 1.0),
        color_config: RendererColorConfig | None = None,
        *,
        host: str = "127.0.0.1",
        port: int = 8080,
        backbone_style: str = "swept",
        grid_spacing: ArrayLike | tuple[float, float] = (0.5, 0.5),
        base_offsets: ArrayLike | None = None,
        actuator_line_width: float = 3.0,
        auto_start: bool = True,
        open_browser: bool = True,
        sphere_resolution: int = 3,
        cylinder_sections: int = 48,
        directional_light_intensity: float = 0.8,
        ambient_light_intensity: float = 0.4,
        cast_shadows: bool = True,
        material: str = "standard",
        flat_shading: bool = False,
        wireframe: bool = False,
        allowed_origins: Sequence[str] = (),
        allow_sharing: bool = False,
    ) -> None:
        require("viewer", "viser", "matplotlib")
        common = robot, width, height, num_points, background_color, color_config
        super().__init__(*common, grid_spacing=grid_spacing, base_offsets=base_offsets)
        checks.check_type("host", host, str)
        self.host, self.port = host, whole("port", port, 0, 2**16 - 1)
        self.allowed_origins = as_strings("allowed_origins", allowed_origins)
        self.allow_sharing = checks.as_switch("allow_sharing", allow_sharing)
        self.open_browser = checks.as_switch("open_browser", open_browser)
        self.backbone_style = one_of("backbone_style", backbone_style, "swept", "discrete")
        self.actuator_line_width = positive("actuator_line_width", actuator_line_width)
        self.sphere_resolution = whole("sphere_resolution", sphere_resolution, 1, 128)
        self.cylinder_sections = whole("cylinder_sections", cylinder_sections, 3, 1024)
        self._lights = dict(
            directional=directional_light_intensity, ambient=ambient_light_intensity
        )
        for light, intensity in self._lights.items():
            name = f"{light}_light_intensity"
            checks.check_nonnegative(name, finite(name, intensity, ()))
        self._look = dict(
            material=one_of("material", material, "standard", "toon3", "toon5"),
            flat_shading=checks.as_switch("flat_shading", flat_shading),
            wireframe=checks.as_switch("wireframe", wireframe),
            cast_shadow=checks.as_switch("cast_shadows", cast_shadows),
            receive_shadow=False,  # A thin body would only speckle itself.
        )
        self._server: Any = None
        self._panel: Any = None
        self._activity: Activity | None = None
        self._stopped = threading.Event()
        if checks.as_switch("auto_start", auto_start):
            self.start()

    @property
    def server(self) -> Any:
        """The `viser.ViserServer`, for additions of your own; `None` while stopped."""
        return self._server

    @property
    def url(self) -> str:
        """The viewer's address. If `port` is taken or 0, a running server has found another."""
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        port = self.port if self._server is None else self._server.get_port()
        return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    def start(self) -> None:
        """Start the server, unless it runs."""
        if self._server is not None:
            return
        self._stopped = threading.Event()
        server = start_server(self.host, self.port, self.allowed_origins, self.allow_sharing)
        self._server = server
        self._page = Page(server, self.allow_sharing)
        self._cameras = Cameras(server)
        self._nodes = Nodes(server, self._look, self._lights)
        server.scene.set_background_image(
            np.tile(to_bytes(self.background_color), (2, 2, 1)), "png"
        )
        if self.open_browser and _display.can_open_browser():
            webbrowser.open(self.url)

    def stop(self) -> None:
        """Stop the server, if it runs, and end any call that blocks."""
        server, activity = self._server, self._activity
        self._server = self._panel = self._activity = None
        try:
            if activity is not None:
                activity.stop()
        finally:
            if server is not None:
                server.stop()
            self._stopped.set()

    def show(self, q: ArrayLike, *, blocking: bool = True, **options: Unpack[Options]) -> None:
        """A still scene. With `blocking`, wait for Ctrl+C or `stop()`."""
        _check_switches(blocking=blocking)
        with self._compiling("the scene"):
            self._present(self._still(q, options))
        if blocking:
            self._wait()

    def render_frame(
        self, q: ArrayLike, *, capture_client_idx: int = 0, **options: Unpack[Options]
    ) -> Image:
        """A picture taken by a connected browser, counted in the order of their arrival.

        Whatever is playing goes on, and the picture is taken from its camera.
        """
        index = whole("capture_client_idx", capture_client_idx, 0)
        stage = self._still(q, options)
        if self._activity is None or not self._activity.is_running:
            self._present(stage)
            return self._photographer(index, timeout=0.0).picture()
        photographer = self._photographer(index, timeout=0.0)
        with self._nodes.holding(stage.frame(0)):
            return photographer.picture()

    def render_sequence(
        self,
        ts: ArrayLike,
        q_ts: ArrayLike,
        *,
        playback_speed: float = 1.0,
        autoplay: bool = True,
        loop: bool = False,
        record_path: str | os.PathLike[str] | None = None,
        record_every_n: int = 1,
        record_client_timeout: float = 10.0,
        video_config: VideoEncodingConfig | None = None,
        stop_when_recording_done: bool = False,
        multi_robot_layout: str = "grid",
        blocking: bool = True,
        plot_configurations: bool = False,
        plot_actuator_positions: bool = False,
        custom_plots: Mapping[str, tuple[Any, float]] | None = None,
        robot_name: str = "Robot",
        **options: Unpack[SequenceOptions],
    ) -> None:
        """Play a motion at the pace of `ts`. A recording is made first, by the first browser.

        Several robots stand on a `"grid"`, or share one base in an `"overlay"`. `custom_plots` maps
        a title to a Plotly figure and its aspect ratio.
        """
        speed = positive("playback_speed", playback_speed)
        every = whole("record_every_n", record_every_n, 1)
        timeout = positive("record_client_timeout", record_client_timeout)
        _check_switches(
            autoplay=autoplay,
            loop=loop,
            blocking=blocking,
            stop_when_recording_done=stop_when_recording_done,
            plot_configurations=plot_configurations,
            plot_actuator_positions=plot_actuator_positions,
        )
        checks.check_type("robot_name", robot_name, str)
        layout = one_of("multi_robot_layout", multi_robot_layout, "grid", "overlay")
        encoding = video_config or VideoEncodingConfig()
        video = None if record_path is None else Video(record_path, encoding)
        with self._compiling("the scene"):
            stage = self._sequence(ts, q_ts, options)
            if layout == "overlay" and options.get("base_offsets") is None:
                stage.offsets = np.zeros_like(stage.offsets)
            plots = plots_of(
                stage, plot_configurations, plot_actuator_positions, custom_plots or {}
            )
            nodes = self._present(stage)
        if video is not None:
            if self._is_unwatched(timeout):
                record_without_browser(self, record_path, video_config, stage, speed, every)
            else:
                self._photographer(0, timeout).record(video, stage, nodes, speed, every)
            if stop_when_recording_done:
                return
            nodes.show(stage.frame(0))
        with self._folder(robot_name):
            playback = Playback(stage, nodes, plots, speed, autoplay, loop)
        self._run(playback, blocking)

    def start_live_mode(
        self,
        callback: Callable[[float], ArrayLike] | None = None,
        dt: float = 0.033,
        **options: Unpack[Options],
    ) -> LiveStream:
        """Show states as they come: through the result's `push_state(q)`, until its `stop()`.

        A `callback(t)` is asked for q every `dt` seconds, in the background.
        """
        if callback is not None and not callable(callback):
            raise TypeError(
                f"`callback` must be a function from t to q; got {type(callback).__name__}."
            )
        dt, stage = positive("dt", dt), None
        check_keywords(options, Options)
        self._clear()
        self._nodes.show([])

        def draw(t: float, q: ArrayLike) -> None:
            nonlocal stage
            copies = self._copies("q", q)
            if stage is None or len(copies) != len(stage.q):
                stage = self._still(copies, options)
                self._frame(stage, leeway=True)
            self._nodes.show(stage.robots(t, copies, None if stage.u is None else stage.u[:, 0]))

        stream = LiveStream(draw, callback, dt)
        self._run(stream, blocking=False)
        return stream

    def start_live_simulation(
        self,
        initial_state: SystemState | None = None,
        *,
        input_ranges: GivenRanges = None,
        dt: float = 0.033,
        keep_controls: bool = False,
        blocking: bool = True,
        **options: Unpack[Options],
    ) -> LiveSimulation:
        """Simulate the robot in real time, under `loads`, with a slider for each actuator channel.

        It starts at rest by default, under the robot's `rest_input()`, and joints that are driven
        by force hold their weight. `input_ranges` is (low, high), a row of that per channel, or a
        dictionary from the indices or labels of some. By default the ranges are the actuators'
        bounds, or where there are none, inputs that bend the robot well. The ball at the tip can be
        dragged. The result has the latest `state`, and `pause()`, `resume()`, `step()`, `reset()`
        and `stop()`.

        With `keep_controls`, it takes over from the live simulation before it, even of another
        `robot`: the cameras, the pause, the menu, and the sliders that have been moved.
        """
        dt = positive("dt", dt)
        _check_switches(keep_controls=keep_controls, blocking=blocking)
        earlier = self._activity if keep_controls else None
        with self._compiling("the simulation"):
            state, ranges = first_state(
                self.robot, initial_state, input_ranges, options.get("loads")
            )
            body = drawable_of(
                self.robot, self._detail(), np.asarray(state.y)[: self.robot.num_dofs]
            )
            q_ts = preview(body, state, options.get("loads"))
            stage = self._stage(np.full(len(q_ts), state.t), q_ts[None], options, Options)
            kept = earlier._controls.settings() if isinstance(earlier, LiveSimulation) else None
            nodes = self._present(stage, leeway=True, keep_cameras=kept is not None)
            with self._folder(None):
                simulation = LiveSimulation(
                    stage, nodes, self._page, state, ranges, dt, kept, self._cameras
                )
        self._run(simulation, blocking)
        return simulation

    def show_problems(self, errors: Sequence[str] = (), warnings: Sequence[str] = ()) -> None:
        """Texts that stand in the page, whatever is drawn, until the next such call."""
        texts = as_strings("errors", errors), as_strings("warnings", warnings)
        self.start()
        self._page.show_problems(*texts)

    def _detail(self) -> Detail:
        return Detail(
            self.num_points,
            actuator_line_width=self.actuator_line_width,
            sides=self.cylinder_sections,
            ball_sides=8 * self.sphere_resolution,
            discrete=self.backbone_style == "discrete",
        )

    def _compiling(self, what: str) -> contextlib.AbstractContextManager[None]:
        self.start()
        return self._page.compiling(what)

    def _clear(self) -> None:
        """Start the server, and end what the last call began."""
        self.start()
        activity, panel = self._activity, self._panel
        self._activity = self._panel = None
        try:
            if activity is not None:
                activity.stop()
        finally:
            if panel is not None:
                panel.remove()

    def _present(self, stage: Stage, leeway: bool = False, keep_cameras: bool = False) -> Nodes:
        """Replace the scene by the stage's first frame."""
        self._clear()
        self._frame(stage, leeway, keep_cameras)
        self._nodes.show(stage.frame(0))
        return self._nodes

    def _frame(self, stage: Stage, leeway: bool, keep_cameras: bool = False) -> None:
        points, view = framing(stage, leeway)
        self._page.label_grid(self._nodes.lay_grid(points))
        self._nodes.aim_lights(view)
        self._cameras.aim(points, view, self.width / self.height, keep_cameras)

    def _folder(self, label: str | None) -> Any:
        self._panel = self._server.gui.add_folder(label)
        return self._panel

    def _run(self, activity: Activity, blocking: bool) -> None:
        self._activity = activity
        activity._thread.start()
        if blocking:
            self._wait()

    def _wait(self) -> None:
        """Until Ctrl+C, `stop()` or the end of the activity."""
        stopped, activity = self._stopped, self._activity
        with contextlib.suppress(KeyboardInterrupt):
            if self._is_unwatched(_RECONNECT_TIME):
                warn_user(
                    "The viewer does not wait, because there is no display to open a browser on. "
                    f"To visit {self.url} yourself, pass `open_browser=False`."
                )
            else:
                while not stopped.wait(0.1) and (activity is None or activity.is_running):
                    pass
        if activity is not None:
            activity.stop()

    def _is_unwatched(self, timeout: float) -> bool:
        """Whether the browser that was asked for could not be opened, and no other comes."""
        if not self.open_browser or _display.can_open_browser():
            return False
        server, deadline = self._server, time.monotonic() + timeout
        while server is not None and not server.get_clients() and not self._stopped.wait(0.05):
            if time.monotonic() >= deadline:
                return True
        return False

    def _photographer(self, index: int, timeout: float) -> Photographer:
        client = wait_for_client(self._server, index, timeout, self.url)
        return Photographer(client, self.width, self.height, self._cameras, self.background_color)


def _check_switches(**switches: Any) -> None:
    for name, value in switches.items():
        checks.as_switch(name, value)
