"""Whole robots, made of other robots and of rigid bodies."""

from soromox.systems.assembly._assembly import Assembly, AssemblyParams
from soromox.systems.assembly._part import LoopJoint, Mimic, Part
from soromox.systems.assembly._rigid_body import RigidBody

__all__ = ["Assembly", "AssemblyParams", "LoopJoint", "Mimic", "Part", "RigidBody"]
