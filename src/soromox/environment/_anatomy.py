"""The parts of a robot as contact sees them: their shapes, and which of them may meet."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from soromox.environment._obstacles import Obstacle
from soromox.mechanics._places import Places
from soromox.mechanics._spatial import Scalar

__all__ = ["Anatomy", "Body", "Junction"]


class Body(NamedTuple):
    """A rigid part that has shapes."""

    part: int
    shapes: Sequence[Obstacle]  # in its frame


class Junction(NamedTuple):
    """The backbone of the part `rod` is joined to the part `other` at the arc length `s`."""

    rod: int
    other: int
    s: Scalar


class Anatomy(NamedTuple):
    """A part is an index into `names`."""

    names: tuple[str, ...]
    part_of_segment: Int[np.ndarray, " segment"]
    bodies: Sequence[Body]
    frames: Places  # of the bodies
    can_move: Bool[np.ndarray, " part"]
    # Neighbours are mounted on one another, or on the same rigid piece. Rigid ones never meet, and
    # the others meet only where they do not overlap at rest.
    are_neighbours: Bool[np.ndarray, "part part"]
    junctions: Sequence[Junction]

    def chosen(self, names: Sequence[str] | None) -> Bool[np.ndarray, " part"]:
        """Those parts, or all."""
        none = np.full(len(self.names), names is None)
        return np.any([none, *map(self.parts_named, names or ())], axis=0)

    def parts_named(self, name: str) -> Bool[np.ndarray, " part"]:
        """That part, and if it is an assembly, all its own parts."""
        return np.array([x == name or x.startswith(f"{name}/") for x in self.names])
