"""Spatial chains of rigid links on elastic joints."""

from soromox.systems.articulated._robot import ArticulatedSoftRobot, McKibbenActuatedUMArm
from soromox.systems.articulated.params import (
    ArticulatedSoftRobotParams,
    McKibbenActuatedUMArmParams,
)

__all__ = [
    "ArticulatedSoftRobot",
    "ArticulatedSoftRobotParams",
    "McKibbenActuatedUMArm",
    "McKibbenActuatedUMArmParams",
]
