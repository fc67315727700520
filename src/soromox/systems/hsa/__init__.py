"""Planar robots of handed shearing auxetics."""

from soromox.systems.hsa._robot import PlanarHSA
from soromox.systems.hsa.params import PlanarHSAParams
from soromox.systems.hsa.structures import PlanarHSAStructure

__all__ = ["PlanarHSA", "PlanarHSAParams", "PlanarHSAStructure"]
