"""SoRoMoX's OpenCV renderer of the HSA, as a front to `MatplotlibRenderer`."""

from typing import final

from soromox.rendering.matplotlib._paced import OpenCVRenderer
from soromox.systems import PlanarHSA

__all__ = ["OpenCVPlanarHSARenderer"]


@final
class OpenCVPlanarHSARenderer(OpenCVRenderer):
    """Draws a `PlanarHSA` with Matplotlib, and takes the keywords of `MatplotlibRenderer`."""

    _robot_class = PlanarHSA
    _ignored_keywords = ("rod_thickness",)
