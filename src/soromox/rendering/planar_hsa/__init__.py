"""The path by which programs for SoRoMoX import the renderer of the HSA."""

from soromox.rendering.planar_hsa.opencv_renderer import OpenCVPlanarHSARenderer

__all__ = ["OpenCVPlanarHSARenderer"]
