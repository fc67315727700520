"""The scene of one drawing call, and the shapes of each of its frames."""

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Float

from soromox._base import checks
from soromox.rendering._arguments import check_camera, check_colors, finite, positive
from soromox.rendering._colors import Colors, backbone_colors, gradient, rgba
from soromox.rendering._config import CameraConfig, RendererColorConfig
from soromox.rendering.shapes import _shapes as shapes
from soromox.rendering.shapes._drawable import Drawable, Paint
from soromox.rendering.shapes._shapes import Point, Points, Shape, Surface
from soromox.rendering.shapes._surroundings import Surroundings
from soromox.systems.interface import appearance_of, channel_names, tip_path

__all__ = ["Stage", "View", "evenly_spaced"]

_FRAMING_SAMPLES = 80  # the most frames that are looked at to place the camera and scale the arrows
_TRACE = np.array([0.25, 0.25, 0.25, 1.0])
_SPHERE = (0.0, 0.62, 0.45)


class View(NamedTuple):
    """A checked `CameraConfig`."""

    fov: float  # [rad]
    direction: Point  # toward the camera
    up: Point
    position: Point | None
    look_at: Point
    zoom: float


class Stage:
    """N copies of a robot in T frames, with all that the keywords of the call add to them.

    Attributes:
        u: The inputs that colour the actuators, (N, T, m), or None.
        ranges: The inputs at the two ends of each channel's colour scale.
        toward_viewer: A renderer without a depth buffer sets it, so that copies can be layered.
    """

    def __init__(
        self,
        body: Drawable,
        ts: Float[np.ndarray, " T"],
        q: Float[np.ndarray, "N T n"],
        grid_spacing: np.ndarray,
        options: Any,
    ) -> None:
        self.body, self.ts, self.q, self.options = body, ts, q, options
        self.offsets = _offsets(options.get("base_offsets"), len(q), grid_spacing)
        self.u = self._inputs(options.get("actuator_inputs"))
        self.ranges: Float[np.ndarray, "2 m"] | None = None
        if self.u is not None:
            self.color_by(self.u)
        self.has_color_bars = True
        self.toward_viewer = np.zeros(3)
        self._samples = some = np.unique(np.linspace(0, len(ts) - 1, _FRAMING_SAMPLES).astype(int))
        self.surroundings = Surroundings(body, options.get("loads"), ts[some], q[:, some])
        self.spheres = [*self._spheres("static"), *self._spheres("dynamic")]
        self.traces = []
        if checks.as_switch("trace_tip", options.get("trace_tip", False)):
            self.traces = [shapes.in_space(tip_path(body.robot, q_ts)) for q_ts in q]

        check_colors(options["color_config"])
        if "camera_config" in options:
            check_camera(options["camera_config"])
        self.style = options["color_config"].actuators
        self.paints = self._paints(options["color_config"])

    def frame(self, k: int) -> list[Shape]:
        """All that is drawn at `ts[k]`."""
        parts = self.robots(self.ts[k], self.q[:, k], None if self.u is None else self.u[:, k], k)
        for trace, offset in zip(self.traces, self.offsets, strict=False):
            parts.append(shapes.line(trace[: k + 1] + offset, _TRACE, 1.5, self.body.lift / 3))
        return parts

    def robots(self, t: float, q: np.ndarray, u: np.ndarray | None, k: int = 0) -> list[Shape]:
        """The robots in any state, with their loads, among the spheres of frame k."""
        parts, layers = [], self._layers(q)
        for i, (offset, paint) in enumerate(zip(self.offsets, self.paints, strict=True)):
            if u is not None:
                paint = paint._replace(channels=self._channel_colors(u[i]))
            own = [*self.body.shapes(q[i], paint), *self.surroundings.arrows(t, q[i])]
            parts += [shapes.shifted(shape, offset, layers[i]) for shape in own]
        # Seen from behind the base, the plate is in front of all copies.
        plate_layer = layers.max() if self.toward_viewer @ self.body.axis < 0 else 0.0
        plates, obstacles = self.body.plates(self.paints[0].base), [*self.surroundings.obstacles(t)]
        for offset in np.unique(self.offsets, axis=0):
            parts += [shapes.shifted(plate, offset, plate_layer) for plate in plates]
            parts += [shapes.shifted(obstacle, offset) for obstacle in obstacles]
        return parts + [shapes.shifted(ball, path[k]) for ball, path in self.spheres]

    def _paints(self, config: RendererColorConfig) -> list[Paint]:
        """One for each copy, without the colours of its inputs, which change with time."""
        body, style = self.body, config.actuators
        colors = {kind: rgba("kind_colors", color) for kind, color in style.kind_colors.items()}
        radii = {kind: positive("kind_radii", r) for kind, r in style.kind_radii.items()}
        radius = style.default_radius
        radius = None if radius is None else positive("default_radius", radius)
        kinds = {x.kind: (colors.get(x.kind), radii.get(x.kind, radius)) for x in body.strands}
        base = rgba("base_plate_color", config.base_plate_color)
        path = rgba("default_color", style.default_color)
        actuators = checks.as_switch("render_actuators", self.options.get("render_actuators", True))
        # A base stands on its plate, behind which its cap would stick out.
        shows = actuators, self.surroundings.has_contact, (False, self.surroundings.has_round_ends)
        sizes = len(self.q), max(body.num_segments, 1), body.detail.num_points
        are_rods = appearance_of(body.robot).sliding is not None
        stations = backbone_colors(
            config.backbone, sizes, body.segment, body.nearest_point, are_rods
        )
        return [Paint(own, base, path, kinds, None, *shows) for own in stations]

    def _layers(self, q: np.ndarray) -> Float[np.ndarray, " N"]:
        """A lift for each copy.

        Copies on one base cut through one another, which a renderer without a depth buffer cannot
        show. So it paints them one after another, unless other solids have to sort among them.
        """
        is_planar = self.body.robot.is_planar
        has_other_solids = not is_planar and (self.spheres or self.surroundings.has_obstacles)
        if len(q) == 1 or np.ptp(self.offsets, axis=0).any() or has_other_solids:
            return np.zeros(len(q))
        nearness = [self.body.backbone(state).mean(axis=0) @ self.toward_viewer for state in q]
        return 3 * self.body.lift * np.argsort(np.argsort(nearness, kind="stable"))

    @functools.cached_property
    def hull_points(self) -> Points:
        """Points that a view must hold to show the whole sequence: each frame's outermost ones."""
        directions = np.mgrid[-2:3, -2:3, -2:3].reshape(3, -1)

        def extremes(k: int) -> Points:
            points = np.concatenate([shape.vertices for shape in self.frame(k)])
            return points[np.unique((directions.T @ points.T).argmax(axis=1))]

        return np.concatenate([extremes(k) for k in self._samples])

    @property
    def is_upside_down(self) -> bool:
        """Whether gravity points up the y axis of a planar robot, as it does for a hanging HSA."""
        x, y = np.asarray(self.body.robot.params.gravity)[:2]
        return bool(self.body.robot.is_planar and y > abs(x))

    def view(self, default: CameraConfig) -> View:
        camera = self.options.get("camera_config", default)
        vector = lambda name: finite(name, getattr(camera, name), (3,))
        center = (self.hull_points.min(axis=0) + self.hull_points.max(axis=0)) / 2
        look_at = center if camera.look_at is None else vector("look_at")
        position = None if camera.position is None else vector("position")
        direction = vector("position_offset") if position is None else position - look_at
        up, fov = shapes.unit(vector("up")), float(camera.fov)
        if not (direction.any() and up.any() and fov < 180):
            raise ValueError(
                "`camera_config` must have a `fov` below 180°, a non-zero `up` and a camera away "
                f"from `look_at`; got {camera}."
            )
        zoom = 10 / float(camera.distance_factor)
        return View(np.radians(fov), shapes.unit(direction), up, position, look_at, zoom)

    def _inputs(self, given: ArrayLike | None) -> Float[np.ndarray, "N T m"] | None:
        if given is None:
            return None
        (N, T, _), m = self.q.shape, self.body.robot.num_actuators
        u = finite("actuator_inputs", given)
        accepted = [(m,), (T, m), (N, m), (N, T, m)]
        if u.shape not in accepted:
            raise ValueError(
                f"`actuator_inputs` must have shape ({m},), one entry per channel, after optional "
                f"axes for the {N} robots and the {T} times; got {u.shape}."
            )
        is_by_robot = u.shape == (N, m) and N != T  # If N equals T, the rows are times.
        return np.broadcast_to(u[:, None] if is_by_robot else u, (N, T, m))

    def color_by(self, u: Float[np.ndarray, "*stack m"]) -> None:
        """Fit the colour scales to these inputs. The drawn channels of one unit share a scale."""
        units, drawn = np.array(channel_names(self.body.robot)[1]), self.body.drawn_channels
        ranges = np.repeat([[0.0], [1.0]], len(units), axis=1)
        for unit in set(units[drawn]):
            alike = drawn[units[drawn] == unit]
            if u[..., alike].any():
                ranges[:, alike] = [[min(u[..., alike].min(), 0)], [max(u[..., alike].max(), 0)]]
        self.ranges = ranges

    def _channel_colors(self, u: np.ndarray) -> Colors:
        assert self.ranges is not None
        low, high = self.ranges
        return gradient("scalar_colormap", self.style.scalar_colormap, (u - low) / (high - low))

    def _spheres(self, kind: str) -> Iterator[tuple[Surface, Points]]:
        """Each sphere about the origin, and its centre in every frame."""
        names = [f"{kind}_spheres_{part}" for part in ("positions", "radii", "colors")]
        positions, radii, colors = map(self.options.get, names)
        if positions is None:
            if radii is not None or colors is not None:
                raise ValueError(f"`{names[1]}` and `{names[2]}` need `{names[0]}`; got None.")
            return
        T = len(self.ts)
        centers = finite(names[0], positions, ("K", 3) if kind == "static" else ("K", T, 3))
        K = len(centers)
        radii = checks.broadcast(
            names[1], self.body.size / 40 if radii is None else radii, K, "sphere"
        )
        checks.check_positive(names[1], radii)
        colors = _SPHERE if colors is None else colors
        is_one = not np.iterable(colors) or isinstance(colors, str) or _starts_with_number(colors)
        colors = np.broadcast_to(rgba(names[2], colors, () if is_one else (K,)), (K, 4))
        for center, radius, color in zip(centers, np.asarray(radii), colors, strict=True):
            ball = shapes.ball(np.zeros(3), radius, color, self.body.detail.ball_sides)
            yield ball, np.broadcast_to(center, (T, 3))


def evenly_spaced(ts: Float[np.ndarray, " T"], every: int) -> tuple[list[int], float]:
    """The sample nearest to each frame of a video, and the time between frames: `every` steps."""
    step = np.ptp(ts) / max(len(ts) - 1, 1) or 1.0
    samples = np.interp(ts[0] + step * np.arange(0, len(ts), every), ts, np.arange(len(ts)))
    return [round(sample) for sample in samples], float(step * every)


def _starts_with_number(items: Any) -> bool:
    return len(items) > 0 and np.ndim(items[0]) == 0 and not isinstance(items[0], str)


def _offsets(given: ArrayLike | None, count: int, spacing: np.ndarray) -> Points:
    if given is None:
        row, column = np.divmod(np.arange(count), math.isqrt(count - 1) + 1)
        return shapes.in_space(
            np.column_stack([column - column.max() / 2, row - row.max() / 2]) * spacing
        )
    offsets = finite("base_offsets", given)
    if offsets.shape not in ((count, 2), (count, 3)):
        raise ValueError(
            f"`base_offsets` must have shape ({count}, 2) or ({count}, 3), one row per robot; "
            f"got {offsets.shape}."
        )
    return shapes.in_space(offsets)
