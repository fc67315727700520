"""The interactive viewer, in a web browser."""

from soromox.rendering._viser._renderer import ViserRenderer

__all__ = ["ViserRenderer"]
