"""The robot families, with their parameters and structures."""

from typing import TYPE_CHECKING

from soromox._base import collector
from soromox._base.lazy import on_first_use

with collector.importing():
    from soromox.mechanics.interface import Site
    from soromox.simulation import EnvironmentState, Samples, SystemState
    from soromox.systems.base._discrete import DiscreteModel
    from soromox.systems.base._dynamical_system import DynamicalSystem
    from soromox.systems.base._robot import SoftRobot
    from soromox.systems.description._cross_sections import CrossSectionGeometry
    from soromox.systems.description._point_mass import PointMass
    from soromox.systems.gvs import (
        GVS,
        GVSJointStructure,
        GVSLinkParams,
        GVSLinkStructure,
        GVSParams,
        GVSSegment,
        GVSSegmentStructure,
        GVSStrainBasisStructure,
        GVSStructure,
        JointSpec,
        LinkSpec,
        StrainBasisSpec,
    )
    from soromox.systems.gvs._long_links import LinearProfile
    from soromox.systems.params import (
        DEFAULT_GRAVITY_MAGNITUDE,
        BaseArticulatedSoftRobotParams,
        BaseContinuumSoftRobotParams,
        BaseSoftRobotParams,
        BaseSystemParams,
    )
    from soromox.systems.pcs import (
        PCS,
        ISupport,
        ISupportParams,
        ISupportStructure,
        PCSParams,
        PCSStructure,
        PlanarPCS,
        PlanarPCSParams,
        PlanarPCSStructure,
    )
    from soromox.systems.pendulum import Pendulum, PendulumParams

if TYPE_CHECKING:
    from soromox.systems.articulated import (
        ArticulatedSoftRobot,
        ArticulatedSoftRobotParams,
        McKibbenActuatedUMArm,
        McKibbenActuatedUMArmParams,
    )
    from soromox.systems.assembly import (
        Assembly,
        AssemblyParams,
        LoopJoint,
        Mimic,
        Part,
        RigidBody,
    )
    from soromox.systems.concentric import Concentric, ConcentricParams
    from soromox.systems.hsa import PlanarHSA, PlanarHSAParams, PlanarHSAStructure

__all__ = [
    "DEFAULT_GRAVITY_MAGNITUDE",
    "GVS",
    "PCS",
    "ArticulatedSoftRobot",
    "ArticulatedSoftRobotParams",
    "Assembly",
    "AssemblyParams",
    "BaseArticulatedSoftRobotParams",
    "BaseContinuumSoftRobotParams",
    "BaseSoftRobotParams",
    "BaseSystemParams",
    "Concentric",
    "ConcentricParams",
    "CrossSectionGeometry",
    "DiscreteModel",
    "DynamicalSystem",
    "EnvironmentState",
    "GVSJointStructure",
    "GVSLinkParams",
    "GVSLinkStructure",
    "GVSParams",
    "GVSSegment",
    "GVSSegmentStructure",
    "GVSStrainBasisStructure",
    "GVSStructure",
    "ISupport",
    "ISupportParams",
    "ISupportStructure",
    "JointSpec",
    "LinearProfile",
    "LinkSpec",
    "LoopJoint",
    "McKibbenActuatedUMArm",
    "McKibbenActuatedUMArmParams",
    "Mimic",
    "PCSParams",
    "PCSStructure",
    "Part",
    "Pendulum",
    "PendulumParams",
    "PlanarHSA",
    "PlanarHSAParams",
    "PlanarHSAStructure",
    "PlanarPCS",
    "PlanarPCSParams",
    "PlanarPCSStructure",
    "PointMass",
    "RigidBody",
    "Samples",
    "Site",
    "SoftRobot",
    "StrainBasisSpec",
    "SystemState",
]

__getattr__, __dir__ = on_first_use(
    globals(), "articulated", "hsa", "assembly", "concentric", "system_state"
)
