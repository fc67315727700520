"""Pictures of robots. Matplotlib and Viser are imported only once something is drawn."""

from typing import TYPE_CHECKING

from soromox._lazy import on_first_use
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

if TYPE_CHECKING:
    from soromox.rendering._paced import Open3DRenderer, OpenCVPlanarRenderer
    from soromox.rendering._viser._pneumatic_arms import (
        ISupportViserRenderer,
        ISupportVisualConfig,
        UMArmViserRenderer,
    )
    from soromox.rendering.planar_hsa import OpenCVPlanarHSARenderer

__all__ = [
    "ActuatorStyleConfig",
    "BackboneColorConfig",
    "BaseSoftRobotRenderer",
    "CameraConfig",
    "ISupportViserRenderer",
    "ISupportVisualConfig",
    "MatplotlibRenderer",
    "Open3DRenderer",
    "OpenCVPlanarHSARenderer",
    "OpenCVPlanarRenderer",
    "RendererColorConfig",
    "UMArmViserRenderer",
    "VideoEncodingConfig",
    "ViserRenderer",
    "get_color_theme",
    "list_builtin_palettes",
    "list_builtin_themes",
    "plot_trajectory",
]

__getattr__, __dir__ = on_first_use(globals(), "_paced", "planar_hsa", "_viser._pneumatic_arms")
