"""How a family wants to be shown. The renderers read only this, and know no family by name.

A family that is one rod of its own sections needs to say nothing. Any other returns an `Appearance`
from its method `_appearance`. All numbers in it are concrete, and all lengths are in metres.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Float

if TYPE_CHECKING:
    from soromox.systems.base._robot import SoftRobot
    from soromox.systems.concentric._appearance import SlidingRods

__all__ = ["Appearance", "EndEffector", "Platform", "SideRod", "appearance_of"]

Point = Float[np.ndarray, "3"]


class SideRod(NamedTuple):
    """A round rod that runs beside the backbone of one segment, between two rigid caps."""

    segment: int
    offset: Point  # in the frame of a section
    radius: float
    cap_lengths: tuple[float, float]  # before its start and after its end
    channel: int | None  # the entry of u that colours it


class Platform(NamedTuple):
    """A box that is fixed to the last section of a segment, and given in that section's frame."""

    segment: int
    center: Point
    extents: Point


class EndEffector(NamedTuple):
    """A mass at `forward_kinematics_end_effector`, on a stalk from the last platform."""

    mass: float
    center_of_mass: Float[np.ndarray, " world"]
    stalk_radius: float


class Appearance(NamedTuple):
    """What a robot's sections do not tell about its looks.

    Attributes:
        has_rigid_links: Whether its segments are bars from joint to joint, in any direction.
        jointed_segments: Those that start with a joint.
        side_rods: If there are any, they are drawn in place of the sections.
        backbone_axis: The axis of a section's frame along which side rods run.
        chamber_radii: For each input, the radius of the chamber along its path.
        chambered_segments: Those that consist of chambers alone.
        actuator_label: For a plot of its actuators' coordinates, if their units do not tell.
        input_ranges: The ends of its sliders, if it has no actuators whose bounds give them.
        sliding: Its rods, if they are fed through a port. They are drawn in place of the sections.
    """

    has_rigid_links: bool = False
    jointed_segments: tuple[int, ...] = ()
    side_rods: tuple[SideRod, ...] = ()
    backbone_axis: int = 0
    platforms: tuple[Platform, ...] = ()
    end_effector: EndEffector | None = None
    chamber_radii: tuple[float, ...] = ()
    chambered_segments: tuple[int, ...] = ()
    actuator_label: str | None = None
    input_ranges: Float[np.ndarray, "channels 2"] | None = None
    sliding: "SlidingRods | None" = None


def appearance_of(robot: "SoftRobot") -> Appearance:
    return robot._appearance()
