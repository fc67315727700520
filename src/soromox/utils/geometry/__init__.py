"""The path by which programs for SoRoMoX reach a part of `soromox.geometry`."""

from soromox.utils.geometry import rotations as rotations

__all__: list[str] = []
