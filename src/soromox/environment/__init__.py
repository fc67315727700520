"""What the surroundings do to a robot."""

from soromox.environment._loads import Load, PointLoad

__all__ = ["Load", "PointLoad"]
