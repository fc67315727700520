"""Chains of joints and soft links of geometric variable strain."""

from soromox.systems.gvs._robot import GVS
from soromox.systems.gvs.params import GVSLinkParams, GVSParams
from soromox.systems.gvs.specs import GVSSegment, JointSpec, LinkSpec, StrainBasisSpec
from soromox.systems.gvs.structures import (
    GVSJointStructure,
    GVSLinkStructure,
    GVSSegmentStructure,
    GVSStrainBasisStructure,
    GVSStructure,
)

__all__ = [
    "GVS",
    "GVSJointStructure",
    "GVSLinkParams",
    "GVSLinkStructure",
    "GVSParams",
    "GVSSegment",
    "GVSSegmentStructure",
    "GVSStrainBasisStructure",
    "GVSStructure",
    "JointSpec",
    "LinkSpec",
    "StrainBasisSpec",
]
