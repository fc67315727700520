"""Actuators and passive elements, and the parts from which they are made."""

from typing import TYPE_CHECKING

from soromox._base import collector
from soromox._base.lazy import on_first_use

with collector.importing():
    from soromox.actuation.core import (
        Actuator,
        ActuatorKind,
        ActuatorMetadata,
        DirectEffort,
        EffortModel,
        IdentityActuator,
        IdentityActuatorParams,
        IdentityTransmission,
        PassiveElement,
        Transmission,
    )
    from soromox.actuation.effort import EffortChain, FirstOrderLag, Saturation, StatefulEffortModel
    from soromox.actuation.threadlike import (
        BaseThreadlikeRoutingParams,
        BondedFiber,
        LinearThreadlikeRoutingParams,
        ThreadlikeActuator,
        ThreadlikeActuatorParams,
        ThreadlikeImpedance,
        ThreadlikeImpedanceParams,
        ThreadlikeRouting,
        ThreadlikeTransmission,
        ThreadlikeTransmissionParams,
        linear_threadlike_routing,
        linear_threadlike_routing_derivative,
    )

if TYPE_CHECKING:
    from soromox.actuation.cable import Cable, CableParams
    from soromox.actuation.joint import (
        AffineGeneralizedCoordinateActuator,
        AffineGeneralizedCoordinateActuatorParams,
        AffineGeneralizedCoordinateTransmission,
        AffineGeneralizedCoordinateTransmissionParams,
        ArticulatedTendonActuator,
        ArticulatedTendonActuatorParams,
        ArticulatedTendonImpedance,
        ArticulatedTendonImpedanceParams,
    )
    from soromox.actuation.magnetic import MagneticActuator, MagneticActuatorParams
    from soromox.actuation.mckibben import (
        ArticulatedMcKibbenActuator,
        ArticulatedMcKibbenActuatorParams,
        ArticulatedMcKibbenTransmission,
        ArticulatedMcKibbenTransmissionParams,
    )

__all__ = [
    "Actuator",
    "ActuatorKind",
    "ActuatorMetadata",
    "AffineGeneralizedCoordinateActuator",
    "AffineGeneralizedCoordinateActuatorParams",
    "AffineGeneralizedCoordinateTransmission",
    "AffineGeneralizedCoordinateTransmissionParams",
    "ArticulatedMcKibbenActuator",
    "ArticulatedMcKibbenActuatorParams",
    "ArticulatedMcKibbenTransmission",
    "ArticulatedMcKibbenTransmissionParams",
    "ArticulatedTendonActuator",
    "ArticulatedTendonActuatorParams",
    "ArticulatedTendonImpedance",
    "ArticulatedTendonImpedanceParams",
    "BaseThreadlikeRoutingParams",
    "BondedFiber",
    "Cable",
    "CableParams",
    "DirectEffort",
    "EffortChain",
    "EffortModel",
    "FirstOrderLag",
    "IdentityActuator",
    "IdentityActuatorParams",
    "IdentityTransmission",
    "LinearThreadlikeRoutingParams",
    "MagneticActuator",
    "MagneticActuatorParams",
    "PassiveElement",
    "Saturation",
    "StatefulEffortModel",
    "ThreadlikeActuator",
    "ThreadlikeActuatorParams",
    "ThreadlikeImpedance",
    "ThreadlikeImpedanceParams",
    "ThreadlikeRouting",
    "ThreadlikeTransmission",
    "ThreadlikeTransmissionParams",
    "Transmission",
    "linear_threadlike_routing",
    "linear_threadlike_routing_derivative",
]

__getattr__, __dir__ = on_first_use(globals(), "mckibben", "joint", "cable", "magnetic")
