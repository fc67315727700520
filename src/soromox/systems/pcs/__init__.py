"""Rods of piecewise constant strain."""

from soromox.systems.pcs._isupport import ISupport
from soromox.systems.pcs._rod import PCS, PlanarPCS
from soromox.systems.pcs.params import ISupportParams, PCSParams, PlanarPCSParams
from soromox.systems.pcs.structures import ISupportStructure, PCSStructure, PlanarPCSStructure

__all__ = [
    "PCS",
    "ISupport",
    "ISupportParams",
    "ISupportStructure",
    "PCSParams",
    "PCSStructure",
    "PlanarPCS",
    "PlanarPCSParams",
    "PlanarPCSStructure",
]
