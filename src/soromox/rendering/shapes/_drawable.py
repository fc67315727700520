"""What a stage needs of a robot in order to draw it, and what it gives that robot to draw with."""

from typing import NamedTuple, Protocol

import numpy as np
from jaxtyping import Float, Int

from soromox.actuation import Actuator, PassiveElement
from soromox.rendering._colors import Colors
from soromox.rendering.shapes._shapes import Point, Points, Shape, Surface
from soromox.systems import SoftRobot

__all__ = ["METAL", "Detail", "Drawable", "Paint", "Strands"]

METAL = np.array([0.55, 0.57, 0.6, 1.0])


class Detail(NamedTuple):
    """How finely a renderer draws."""

    num_points: int
    line_width: float = 2.0
    actuator_line_width: float = 2.0
    sides: int = 32
    ball_sides: int = 24
    discrete: bool = False  # whether the backbone is a row of balls


class Paint(NamedTuple):
    """The colours of one robot at one moment."""

    stations: Colors
    base: Colors
    path: Colors  # of an actuator whose kind has no colour of its own
    kinds: dict[str, tuple[Colors | None, float | None]]  # each kind's own colour and radius
    channels: Colors | None  # one for each input, if the inputs are to be shown
    shows_actuators: bool
    shows_contact: bool  # The arrows of contact forces start inside the bodies that they push.
    round_ends: tuple[bool, bool]  # whether contact sees a cap on a backbone's base, and on its tip


class Strands(NamedTuple):
    """A component that is drawn as paths: tendons, chambers, muscles or a cable."""

    component: Actuator | PassiveElement
    kind: str
    channels: slice | None  # of u; a passive element has none


class Drawable(Protocol):
    """A robot that is sampled at *stations*, which are arc lengths along its backbones.

    Attributes:
        size: [m], by which arrows, markers and margins are scaled.
        radii: [m], of the circle round the section at each station.
        outer_radius: [m], the largest of those and of its spacer discs.
        lift: [m], by which a shape inside the body must be lifted to show. See `Surface`.
        segment: The segment of each station, of `num_segments`. Each has a colour of its own.
        nearest_point: For each station, the nearest of the `detail.num_points` points.
    """

    detail: Detail
    size: float
    radii: Float[np.ndarray, " station"]
    outer_radius: float
    lift: float
    segment: Int[np.ndarray, " station"]
    num_segments: int
    nearest_point: Int[np.ndarray, " station"]
    strands: list[Strands]

    @property
    def robot(self) -> SoftRobot: ...

    @property
    def drawn_channels(self) -> Int[np.ndarray, " channel"]:
        """The entries of u that colour something."""

    @property
    def axis(self) -> Point:
        """The direction in which the robot leaves its base, or zero if it has no single base."""

    def backbone(self, q: np.ndarray) -> Points:
        """Points along all of it."""

    def shapes(self, q: np.ndarray, paint: Paint) -> list[Shape]:
        """All that moves."""

    def plates(self, color: Colors) -> list[Surface]:
        """What it stands on."""
