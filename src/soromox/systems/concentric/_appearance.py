"""What pictures and the command need to know of a `Concentric`."""

from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from soromox.mechanics.interface import Coordinates, Located, Site
from soromox.native import fuse
from soromox.native.interface import map_over
from soromox.systems.concentric._body import RodInside
from soromox.systems.concentric._checks import radii_of

if TYPE_CHECKING:
    from soromox.systems.concentric._robot import Concentric

__all__ = ["SlidingRods"]

ByRod = Float[np.ndarray, "*stack rod"]

# A robot is shown with its outermost rod exposed by this many of its radii, or by half its length.
_SHOWN_RADII = 100
_SHOWN_LEAD = 0.3  # of that, by which each inner rod leads the next


class SlidingRods:
    """The `sliding` of its `Appearance`.

    Attributes:
        rods: As they are on their own, innermost first.
        lengths: Their whole lengths [m].
        own_inputs: For each, the entries of u that its own actuators take.
    """

    def __init__(self, robot: "Concentric") -> None:
        self._robot, self.rods, self.names = robot, robot.rods, robot._names
        self.lengths = np.array([np.asarray(rod.segment_length).sum() for rod in self.rods], float)
        self._feeds = list(robot._servo_inputs[1::2])
        both = zip(self._feeds, self.rods, strict=True)
        self.own_inputs = [slice(k + 1, k + 1 + rod.num_actuators) for k, rod in both]

    def turns(self, q: Any) -> ByRod:
        """The angles [rad] of the gripped ends."""
        return np.asarray(self._robot._modes.split(q).turns)

    def exposed(self, q: Any) -> ByRod:
        """[m], within what each rod's length allows."""
        return np.clip(np.asarray(self._robot._modes.split(q).exposed), 0, self.lengths)

    def size(self, q: Any) -> float:
        """The most that these configurations expose [m], but no less than is usually shown."""
        return float(max(self.exposed(q).max(), self._shown_lengths()[-1]))

    def showing_input(self) -> Float[np.ndarray, " channel"]:
        """The resting input, but with every rod in sight. At rest, all are behind the port."""
        u = np.array(self._robot.rest_input(), float)
        u[self._feeds] = self._shown_lengths()
        return u

    def fed_and_turned(self, u: ArrayLike) -> Float[np.ndarray, " state"]:
        """The state in which the servos have reached this input, and nothing is loaded."""
        y = np.array(self._robot.rest_state().y)
        y[self._robot._modes.servo_slots] = np.asarray(u)[list(self._robot._servo_inputs)]
        return y

    def site(self, rod: int, s: float) -> Site:
        return Site(self.names[rod], s)

    def host(self, rod: int) -> RodInside:
        """The robot that this rod's own actuators see."""
        return RodInside(self._robot, rod)

    def poses(
        self, q: Any, rods: Int[np.ndarray, " section"], s: Float[np.ndarray, " section"]
    ) -> Float[np.ndarray, "section 4 4"]:
        """Of the rods with these indices, at these arc lengths from the port."""
        return np.array(_poses(self._robot, q, rods.astype(np.int32), s), np.float64)

    def _shown_lengths(self) -> ByRod:
        radii = radii_of(self.rods[-1])
        assert radii is not None
        outermost = min(_SHOWN_RADII * radii[0], self.lengths[-1] / 2)
        wanted = outermost * (1 + _SHOWN_LEAD * np.arange(len(self.rods))[::-1])
        return np.minimum([float(f"{length:.2g}") for length in wanted], self.lengths)


@fuse
def _poses(robot: "Concentric", q: Coordinates, rods: ArrayLike, s: ArrayLike) -> Array:
    body = robot._body()
    swept = body.sweep(q)

    def pose(section: tuple) -> Array:
        place = swept.chain.section(np.int32(0), body.shape().from_port(*section))  # type: ignore[arg-type]
        return Located.of(swept, place).frame().public_pose()

    return map_over(pose, (s, rods))
