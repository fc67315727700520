"""What all renderers share."""

import abc
from typing import Any, Unpack

import numpy as np
from jaxtyping import ArrayLike, UInt8

from soromox._base import checks
from soromox._base.extras import require
from soromox.rendering._arguments import Options, SequenceOptions, check_keywords, finite, whole
from soromox.rendering._colors import rgba
from soromox.rendering._config import Color, RendererColorConfig
from soromox.rendering._stage import Stage
from soromox.rendering.shapes._assembly import drawable_of
from soromox.rendering.shapes._drawable import Detail
from soromox.rendering.shapes._shapes import Surface
from soromox.systems import SoftRobot

__all__ = ["BaseSoftRobotRenderer"]

Image = UInt8[np.ndarray, "height width 3"]

_MAX_PIXELS = 2**14  # along one side
_MAX_POINTS = 10_000


class BaseSoftRobotRenderer(abc.ABC):
    """A subclass supplies `render_frame`, and can take the geometry from `meshes`.

    `q` is (n,), or (N, n) for N copies of the robot; `q_ts` is (T, n) or (N, T, n). Copies stand on
    a centred grid, or at `base_offsets`.

    Every drawing call takes these keywords:

    - `base_offsets` is (N, 2) or (N, 3). Zeros overlay the copies.
    - `actuator_inputs` colours the actuators by u, which may have axes for copies and times.
      `render_actuators=False` hides them.
    - `loads` shows a rollout's loads and obstacles.
    - `static_spheres_positions` (K, 3), `static_spheres_radii` and `static_spheres_colors` add
      markers.
    - `color_config` and `camera_config` set the colours and the view.

    Sequences also take `trace_tip=True` for the tip's path, and moving markers as
    `dynamic_spheres_positions` (K, T, 3), `dynamic_spheres_radii` and `dynamic_spheres_colors`.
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
        grid_spacing: ArrayLike | tuple[float, float] = (0.3, 0.3),
        base_offsets: ArrayLike | None = None,
    ) -> None:
        require("plot", "matplotlib")
        checks.check_type("robot", robot, SoftRobot)
        self.robot, self.num_points = robot, whole("num_points", num_points, 2, _MAX_POINTS)
        self.width = whole("width", width, 1, _MAX_PIXELS)
        self.height = whole("height", height, 1, _MAX_PIXELS)
        self.background_color = tuple(rgba("background_color", background_color)[:3].tolist())
        self.color_config = RendererColorConfig() if color_config is None else color_config
        checks.check_type("color_config", self.color_config, RendererColorConfig)
        self.grid_spacing = finite("grid_spacing", grid_spacing, (2,))
        self.base_offsets = base_offsets

    @abc.abstractmethod
    def render_frame(self, q: ArrayLike, **options: Unpack[Options]) -> Image:
        """A picture of the robot."""

    def meshes(self, q: ArrayLike, **options: Unpack[Options]) -> list[tuple[np.ndarray, ...]]:
        """Each solid part: vertices (V, 3) in the world, quadrilaterals (F, 4) and RGBA (F, 4)."""
        parts = self._still(q, options).frame(0)
        return [part[:3] for part in parts if isinstance(part, Surface)]

    def _detail(self) -> Detail:
        return Detail(self.num_points)

    def _still(self, q: ArrayLike, options: Options) -> Stage:
        return self._stage(np.zeros(1), self._copies("q", q)[:, None], options, Options)

    def _sequence(self, ts: ArrayLike, q_ts: ArrayLike, options: SequenceOptions) -> Stage:
        ts = finite("ts", ts, ("T",))
        checks.check_entries("ts", ts, np.diff(ts, prepend=-np.inf) >= 0, "ascending")
        return self._stage(ts, self._copies("q_ts", q_ts, len(ts)), options, SequenceOptions)

    def _copies(self, name: str, value: ArrayLike, *times: int) -> np.ndarray:
        """The checked coordinates, with a leading axis over the copies of the robot."""
        q, shape = finite(name, value), (*times, self.robot.num_dofs)
        copies = q[None] if q.shape == shape else q
        if copies.shape[1:] != shape or 0 in copies.shape[:-1]:
            rows = "a row for each of at least one `ts`, and " if times else ""
            raise ValueError(
                f"`{name}` must have shape {shape}, with {rows}one entry per coordinate, after an "
                f"optional axis for several robots; got {q.shape}. Of a state y, pass "
                "`robot.split_state(y)[0]`."
            )
        return copies

    def _stage(self, ts: np.ndarray, q: np.ndarray, options: Any, accepted: Any) -> Stage:
        """`accepted` is the `TypedDict` of the keywords that the call takes."""
        check_keywords(options, accepted)
        own = {"base_offsets": self.base_offsets, "color_config": self.color_config}
        given = {name: value for name, value in options.items() if value is not None}
        body = drawable_of(self.robot, self._detail(), q)
        return Stage(body, ts, q, self.grid_spacing, own | given)
