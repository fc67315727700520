"""The parts of a robot as contact sees them: their shapes, and which of them may meet."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol, cast

import numpy as np
from jaxtyping import Bool, Int

from soromox.mechanics.interface import Host, Places, RobotBody, Scalar, body_of

if TYPE_CHECKING:
    from soromox.environment.solids._obstacles import Obstacle
    from soromox.environment.solids._shapes import Shape

__all__ = ["Anatomy", "Body", "Junction", "SolidBody", "belongs_to", "solid_body_of"]


class Body(NamedTuple):
    """A rigid part that has shapes."""

    part: int
    shapes: Sequence["Obstacle"]  # in its frame
    mass: Scalar


class Junction(NamedTuple):
    """The backbone of the part `rod` is joined to the part `other` at the arc length `s`."""

    rod: int
    other: int
    s: Scalar


class Anatomy(NamedTuple):
    """The parts of a robot. Each is known by its index in `names`."""

    names: tuple[str, ...]
    part_of_segment: Int[np.ndarray, " segment"]
    bodies: Sequence[Body]
    frames: Places  # of the bodies
    can_move: Bool[np.ndarray, " part"]
    # Neighbours are mounted on one another, or on the same rigid piece. Rigid ones never meet, and
    # the others meet only where they do not overlap at rest.
    are_neighbours: Bool[np.ndarray, "part part"]
    junctions: Sequence[Junction]
    missing_meshes: Mapping[int, str]  # a file for each part that lacks some of its shape

    def chosen(self, names: Sequence[str] | None) -> Bool[np.ndarray, " part"]:
        """Whether each part is among those named. None names all."""
        none = np.full(len(self.names), names is None)
        return np.any([none, *map(self.parts_named, names or ())], axis=0)

    def parts_named(self, name: str) -> Bool[np.ndarray, " part"]:
        return belongs_to(self.names, name)


class SolidBody(RobotBody, Protocol):
    """What contact and fluids may ask of a robot's body, beyond its mechanics."""

    def anatomy(self) -> Anatomy:
        """Its parts and rigid bodies, and which of them are neighbours."""

    def shapes(self) -> "list[Shape]":
        """The shapes of all its rigid bodies."""

    def check_contact(self) -> None:
        """Refuse contact if it has nothing that could touch."""


def solid_body_of(robot: Host) -> SolidBody:
    """`body_of`. Every body is a solid one, which `mechanics` cannot say from below."""
    return cast(SolidBody, body_of(robot))


def belongs_to(names: Sequence[str], part: str) -> Bool[np.ndarray, " part"]:
    """Whether each name is that of the part, or if that is an assembly, of one of its own parts."""
    return np.array([name == part or name.startswith(f"{part}/") for name in names], bool)
