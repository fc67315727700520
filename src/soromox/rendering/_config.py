"""Settings of cameras, colours and videos."""

import copy
from dataclasses import dataclass, field
from typing import Any

from jaxtyping import ArrayLike

__all__ = [
    "ActuatorStyleConfig",
    "BackboneColorConfig",
    "CameraConfig",
    "RendererColorConfig",
    "VideoEncodingConfig",
    "get_color_theme",
    "list_builtin_themes",
]

Color = Any  # RGB or RGBA from 0 to 1, or a colour's name in Matplotlib
Palette = Any  # a colormap's name in Matplotlib, a built-in palette's name, or a list of colours
Vector = ArrayLike | tuple[float, float, float]


@dataclass
class CameraConfig:
    """Where the scene is seen from. What is `None` is fitted to the scene.

    Attributes:
        fov: The vertical field of view [degrees].
        distance_factor: How far a fitted camera stands; at 10 the scene just fills the picture.
        position_offset: The direction from `look_at` to a fitted camera.
    """

    fov: float = 75.0
    position: Vector | None = None
    look_at: Vector | None = None
    up: Vector = (0.0, 0.0, 1.0)
    distance_factor: float = 10.0
    position_offset: Vector = (0.8, -0.8, 0.5)


@dataclass
class BackboneColorConfig:
    """The colours of N robots with S segments and P = `num_points` points.

    Listed colours win over palettes. Among either, points win over segments, and segments over
    robots; only the default `segment_palette` gives way where there are robots to tell apart.
    """

    robot_palette: Palette = "soromox:okabe-ito"
    segment_palette: Palette | None = "coolwarm"
    point_palette: Palette | None = None
    robot_colors: Any = None  # N colours
    segment_colors: Any = None  # S
    point_colors: Any = None  # P
    robot_segment_colors: Any = None  # N by S
    robot_point_colors: Any = None  # N by P


@dataclass
class ActuatorStyleConfig:
    """How paths and muscles look. With a radius [m], a path is a tube instead of a line.

    The keys of the two dictionaries are actuator kinds, such as "tendon", or "passive".
    """

    default_color: Color = (0.9, 0.15, 0.15)
    default_radius: float | None = None
    scalar_colormap: Palette = "viridis"
    kind_colors: dict[str, Color] = field(default_factory=dict)
    kind_radii: dict[str, float] = field(default_factory=dict)


@dataclass
class RendererColorConfig:
    """All colours of a robot."""

    backbone: BackboneColorConfig = field(default_factory=BackboneColorConfig)
    base_plate_color: Color = (0.2, 0.2, 0.2)
    actuators: ActuatorStyleConfig = field(default_factory=ActuatorStyleConfig)


@dataclass
class VideoEncodingConfig:
    """Options of ffmpeg. Browsers and QuickTime need `pix_fmt="yuv420p"`. A GIF ignores them."""

    codec: str = "libx264"
    pix_fmt: str = "yuv444p"
    preset: str | None = "veryslow"
    crf: int | None = 12


# Robots, segments, the base plate, and actuators.
_THEMES = {
    "soromox:paper": ("soromox:okabe-ito", ["#9ecae9", "#6baed6"], "#555555", "#d55e00"),
    "soromox:cool": ("soromox:tol-bright", "soromox:glacier", "#2b3a4a", "#ee7733"),
    "soromox:mono": ("soromox:slate", ["#d4d4d4", "#ababab"], "#404040", "#000000"),
}


def list_builtin_themes() -> list[str]:
    """The names that `get_color_theme` knows."""
    return list(_THEMES)


def get_color_theme(name: str) -> RendererColorConfig:
    """A fresh copy of a built-in set of colours."""
    if not isinstance(name, str) or name not in _THEMES:
        raise KeyError(f"`name` must be one of {list_builtin_themes()}; got {name!r}.")
    robots, segments, base, actuators = _THEMES[name]
    backbone = BackboneColorConfig(robot_palette=robots, segment_palette=segments)
    return copy.deepcopy(RendererColorConfig(backbone, base, ActuatorStyleConfig(actuators)))
