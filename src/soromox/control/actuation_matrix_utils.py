"""How a robot's inputs compare with its coordinates."""

import enum

from soromox._base.checks import check_type
from soromox.coordinate_transformations.interface import actuation_at_rest, rank_of
from soromox.systems import SoftRobot

__all__ = ["ActuationScenario", "analyze_actuation_matrix"]


class ActuationScenario(enum.Enum):
    """Whether there are as many inputs as coordinates, more, or fewer."""

    FULL_ACTUATION = "full_actuation"
    OVERACTUATION = "overactuation"
    UNDERACTUATION = "underactuation"


def analyze_actuation_matrix(
    robot: SoftRobot,
) -> tuple[ActuationScenario, tuple[int, int], int | None]:
    """`(scenario, (n, m), rank)` of A(0). The rank is None if the robot's parameters are traced."""
    check_type("robot", robot, SoftRobot)
    A = actuation_at_rest(robot)
    n, m = A.shape
    if m == n:
        scenario = ActuationScenario.FULL_ACTUATION
    else:
        scenario = ActuationScenario.OVERACTUATION if m > n else ActuationScenario.UNDERACTUATION
    return scenario, (n, m), rank_of(A)
