"""What the packages that build on robots may ask of one, beyond its public methods.

A robot's private members may change at any time, so only this package reads them.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from soromox.actuation import Actuator
from soromox.mechanics._kinematics import Frame
from soromox.mechanics._site import Site
from soromox.mechanics._spatial import Coordinates
from soromox.mechanics._sweep import Sweep
from soromox.systems._robot import SoftRobot

if TYPE_CHECKING:
    from soromox.systems.pcs import PCS, PlanarPCS

__all__ = [
    "check_place",
    "every_actuator",
    "frame_at",
    "has_parts",
    "inertial_force",
    "own_actuators",
    "size_of",
    "strain_coordinates",
    "swept",
]


def has_parts(robot: SoftRobot) -> bool:
    """Whether it is an `Assembly`. Unlike `isinstance`, this does not import that class."""
    return robot._has_parts


def size_of(robot: SoftRobot) -> float:
    """[m]: its length, or the longest reach of an assembly."""
    return float(robot._size)


def own_actuators(robot: SoftRobot) -> Iterator[tuple[Actuator, slice]]:
    """Each of `robot.actuators`, with its slice of u."""
    return robot._channels()


def every_actuator(robot: SoftRobot) -> Iterator[tuple[str, Actuator, slice]]:
    """Those of its parts too, each with the expression that gives it and its slice of u."""
    return robot._every_actuator()


def check_place(robot: SoftRobot, name: str, place: ArrayLike | Site) -> None:
    """Refuse a site that it does not have. `name` is that of the user's argument."""
    robot._check_place(name, place, within=False)


def frame_at(robot: SoftRobot, q: Coordinates, place: ArrayLike | Site) -> Frame:
    """The pose and the Jacobian there, from one pass."""
    return robot._frame(q, place)


def swept(robot: SoftRobot, q: Coordinates) -> Sweep:
    """The pose of every element, with the robot at rest."""
    return robot._swept(q)


def inertial_force(
    robot: SoftRobot,
    q: Coordinates,
    qd: Coordinates | None = None,
    qdd: Coordinates | None = None,
    gravity: bool = False,
) -> Coordinates:
    """M q̈ + C q̇, and G if asked, without forming M or C."""
    return robot._inertial_force(q, qd, qdd, gravity)


def strain_coordinates(
    robot: "PCS | PlanarPCS",
) -> tuple[Bool[np.ndarray, "segment strain"], Float[Array, "segment strain"]]:
    """Which strains have a coordinate, and the strain per unit of that coordinate."""
    return robot._active, robot._scale()
