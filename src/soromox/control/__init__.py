"""Reference trajectories and controllers. A controller's prefix names the space it works in."""

from soromox.control import actuation_space, configuration_space, operational_space
from soromox.control._base import BaseController, ClosedFormModelBasedController
from soromox.control._pid import PIDControl, PIDControllerState
from soromox.control.actuation_space import ActuationSpaceBaseController
from soromox.control.operational_space import OperationalSpaceBaseController
from soromox.coordinate_transformations.interface import ReferenceTrajectory

__all__ = [
    "ActuationSpaceBaseController",
    "ActuationSpaceFeedforwardCompensationTracker",
    "ActuationSpaceGravityCancellationRegulator",
    "ActuationSpaceMixedStateFeedbackTracker",
    "ActuationSpacePIDController",
    "ActuationSpacePotentialCancellationRegulator",
    "ActuationSpacePotentialCompensationRegulator",
    "BaseController",
    "ClosedFormModelBasedController",
    "ConfigurationSpaceComputedTorqueTracker",
    "ConfigurationSpaceFeedforwardCompensationTracker",
    "ConfigurationSpaceGravityCancellationRegulator",
    "ConfigurationSpaceMixedStateFeedbackTracker",
    "ConfigurationSpacePIDController",
    "ConfigurationSpacePotentialCancellationRegulator",
    "ConfigurationSpacePotentialCompensationRegulator",
    "OperationalSpaceBaseController",
    "OperationalSpaceImpedanceControlTracker",
    "OperationalSpaceSynergisticController",
    "PIDControl",
    "PIDControllerState",
    "ReferenceTrajectory",
]

ConfigurationSpaceComputedTorqueTracker = configuration_space.ComputedTorqueTracker
ConfigurationSpaceFeedforwardCompensationTracker = (
    configuration_space.FeedforwardCompensationTracker
)
ConfigurationSpaceGravityCancellationRegulator = configuration_space.GravityCancellationRegulator
ConfigurationSpaceMixedStateFeedbackTracker = configuration_space.MixedStateFeedbackTracker
ConfigurationSpacePIDController = configuration_space.PIDController
ConfigurationSpacePotentialCancellationRegulator = (
    configuration_space.PotentialCancellationRegulator
)
ConfigurationSpacePotentialCompensationRegulator = (
    configuration_space.PotentialCompensationRegulator
)

ActuationSpaceFeedforwardCompensationTracker = actuation_space.FeedforwardCompensationTracker
ActuationSpaceGravityCancellationRegulator = actuation_space.GravityCancellationRegulator
ActuationSpaceMixedStateFeedbackTracker = actuation_space.MixedStateFeedbackTracker
ActuationSpacePIDController = actuation_space.PIDController
ActuationSpacePotentialCancellationRegulator = actuation_space.PotentialCancellationRegulator
ActuationSpacePotentialCompensationRegulator = actuation_space.PotentialCompensationRegulator

OperationalSpaceImpedanceControlTracker = operational_space.ImpedanceControlTracker
OperationalSpaceSynergisticController = operational_space.SynergisticController
