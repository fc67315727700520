"""Components that run along a continuum robot like a thread."""

from soromox.actuation.threadlike._components import (
    ThreadlikeActuator,
    ThreadlikeActuatorParams,
    ThreadlikeImpedance,
    ThreadlikeImpedanceParams,
    ThreadlikeKind,
)
from soromox.actuation.threadlike._fibers import BondedFiber
from soromox.actuation.threadlike._routing import (
    BaseThreadlikeRoutingParams,
    LinearThreadlikeRoutingParams,
    ThreadlikeRouting,
    linear_threadlike_routing,
    linear_threadlike_routing_derivative,
)
from soromox.actuation.threadlike._transmission import (
    ThreadlikeTransmission,
    ThreadlikeTransmissionParams,
)

__all__ = [
    "BaseThreadlikeRoutingParams",
    "BondedFiber",
    "LinearThreadlikeRoutingParams",
    "ThreadlikeActuator",
    "ThreadlikeActuatorParams",
    "ThreadlikeImpedance",
    "ThreadlikeImpedanceParams",
    "ThreadlikeKind",
    "ThreadlikeRouting",
    "ThreadlikeTransmission",
    "ThreadlikeTransmissionParams",
    "linear_threadlike_routing",
    "linear_threadlike_routing_derivative",
]
