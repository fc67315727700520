"""Pictures of robots. Matplotlib and Viser are imported only once something is drawn."""

from soromox import _compat
from soromox.rendering._base import BaseSoftRobotRenderer
from soromox.rendering._colors import list_builtin_palettes
from soromox.rendering._config import (
    ActuatorStyleConfig,
    BackboneColorConfig,
    CameraConfig,
    RendererColorConfig,
    VideoEncodingConfig,
    get_color_theme,
    list_builtin_themes,
)
from soromox.rendering._matplotlib import MatplotlibRenderer
from soromox.rendering._plots import plot_trajectory
from soromox.rendering._viser import ViserRenderer

__all__ = [
    "ActuatorStyleConfig",
    "BackboneColorConfig",
    "BaseSoftRobotRenderer",
    "CameraConfig",
    "MatplotlibRenderer",
    "RendererColorConfig",
    "VideoEncodingConfig",
    "ViserRenderer",
    "get_color_theme",
    "list_builtin_palettes",
    "list_builtin_themes",
    "plot_trajectory",
]

_compat.extend(__name__)
