"""Refusals and warnings, where a robot does not meet what a controller's theory assumes."""

from typing import Any

from soromox._base.checks import check_type
from soromox._base.warning import warn_user
from soromox.actuation import DirectEffort
from soromox.coordinate_transformations.interface import (
    ReferenceTrajectory,
    check_has_no_sliding_rods,
    check_lossless,
)
from soromox.mechanics.interface import body_of
from soromox.systems import SoftRobot
from soromox.systems.interface import actuation_of

__all__: list[str] = []

CONSTANT_ACTUATION = "has a stability proof only for a constant actuation matrix."
CHRISTOFFEL_FORM = (
    "has a stability proof only for a Coriolis matrix in Christoffel form, with Ṁ − 2C skew. "
    "That of every built-in robot is."
)


def check_model(controller: object, robot: SoftRobot, reference: ReferenceTrajectory) -> None:
    """Require τ = A(q) u, without losses."""
    check_type("robot", robot, SoftRobot)
    check_type("reference_trajectory", reference, ReferenceTrajectory)
    check_has_no_sliding_rods(controller, robot)
    check_lossless(controller, robot)
    for where, actuator, _ in actuation_of(robot).every_actuator():
        if not isinstance(actuator.effort_model, DirectEffort):
            raise ValueError(
                f"{type(controller).__name__} assumes that effort equals control, but "
                f"`{where}` has the effort model "
                f"{type(actuator.effort_model).__name__}. Build it on a model of the robot whose "
                "actuators have DirectEffort."
            )
        if getattr(actuator.params, "wall_compliance", None) is not None:
            raise ValueError(
                f"{type(controller).__name__} assumes that effort equals control, but the chambers "
                f"of `{where}` balloon. Build it on a model of the robot without `wall_compliance`."
            )
    if body_of(robot).has_parts:
        _check_assembly(controller, robot)


def _check_assembly(controller: object, assembly: Any) -> None:
    from soromox.systems.assembly.interface import Members

    members = Members(assembly)
    if positioned := [member.name for member in members if member.part.drive == "position"]:
        raise ValueError(
            f"{type(controller).__name__} assumes that effort equals control, but the input of "
            f"part {positioned[0]!r} is a position. Give that part `drive='force'`."
        )


def check_reaches_all(controller: object, robot: SoftRobot, rank: int | None) -> None:
    """Require an actuation matrix of rank n, as far as that is known."""
    n, m = robot.num_dofs, robot.num_actuators
    if m < n or rank not in (n, None):
        fault = "underactuated" if m < n else f"singular, of rank {rank} at q = 0"
        raise ValueError(
            f"{type(controller).__name__} needs an actuation matrix of full rank {n}, but that of "
            f"`robot` is {fault}, with {m} inputs for {n} coordinates. Add independent actuators, "
            "or switch off the strains that they cannot reach."
        )


def underactuated(robot: SoftRobot) -> str:
    return (
        f"drives an underactuated robot, with {robot.num_actuators} inputs for {robot.num_dofs} "
        "coordinates: it can follow only references that those inputs can produce."
    )


def warn(controller: object, message: str) -> None:
    """A `UserWarning`, attributed to the line that constructs the controller."""
    warn_user(f"{type(controller).__name__} {message}")
