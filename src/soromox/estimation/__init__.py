"""A robot's state, its parameters and the forces on it, from noisy sensors."""

from soromox.estimation._filter import Belief, KalmanFilter
from soromox.estimation._sensors import (
    BaseWrench,
    FiberCurvature,
    ImuOrientation,
    ImuRate,
    MarkerPositions,
    Sensor,
    TendonLengths,
)

__all__ = [
    "BaseWrench",
    "Belief",
    "FiberCurvature",
    "ImuOrientation",
    "ImuRate",
    "KalmanFilter",
    "MarkerPositions",
    "Sensor",
    "TendonLengths",
]
