"""Rods that slide in one another: concentric tubes, catheters and guidewires."""

from soromox.systems.concentric._robot import Concentric, ConcentricParams

__all__ = ["Concentric", "ConcentricParams"]
