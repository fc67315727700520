"""The interfaces of actuation, and the identity actuator.

A transmission has work coordinates y(q) and the moment matrix A = (∂y/∂q)ᵀ. An effort model turns
a control u into an effort e. An actuator joins the two: ẏ = Aᵀq̇ and τ = A e, so q̇ᵀτ = ẏᵀe.
"""

from soromox.actuation._actuator import Actuator
from soromox.actuation._effort_model import DirectEffort, EffortModel
from soromox.actuation._identity import (
    IdentityActuator,
    IdentityActuatorParams,
    IdentityTransmission,
)
from soromox.actuation._metadata import ActuatorKind, ActuatorMetadata
from soromox.actuation._passive import PassiveElement
from soromox.actuation._transmission import Transmission

__all__ = [
    "Actuator",
    "ActuatorKind",
    "ActuatorMetadata",
    "DirectEffort",
    "EffortModel",
    "IdentityActuator",
    "IdentityActuatorParams",
    "IdentityTransmission",
    "PassiveElement",
    "Transmission",
]
