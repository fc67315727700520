"""Pictures of robots. Matplotlib and Viser are imported only once something is drawn."""

from typing import TYPE_CHECKING

from soromox._base.lazy import on_first_use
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
from soromox.rendering.matplotlib._matplotlib import MatplotlibRenderer
from soromox.rendering.matplotlib._plots import plot_trajectory
from soromox.rendering.viser._renderer import ViserRenderer

if TYPE_CHECKING:
    from soromox.rendering.matplotlib._paced import Open3DRenderer, OpenCVPlanarRenderer
    from soromox.rendering.planar_hsa import OpenCVPlanarHSARenderer
    from soromox.rendering.viser._pneumatic_arms import (
        ISupportViserRenderer,
        ISupportVisualConfig,
        UMArmViserRenderer,
    )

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

__getattr__, __dir__ = on_first_use(
    globals(), "matplotlib._paced", "planar_hsa", "viser._pneumatic_arms"
)
