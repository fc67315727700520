"""What actuators, loads and analyses may ask of a robot.

They use its public attributes, and get all else from `body_of(robot)`. So they work on every
family and on assemblies, and import none of them.
"""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeGuard

from jaxtyping import Array, ArrayLike, Bool, Float, Int

from soromox.mechanics.chain._backbone import Located
from soromox.mechanics.chain._chain import Chain
from soromox.mechanics.chain._kinematics import Frame
from soromox.mechanics.chain._places import Places
from soromox.mechanics.chain._site import Site
from soromox.mechanics.chain._skin import Skin
from soromox.mechanics.chain._spatial import Coordinates, Scalar
from soromox.mechanics.chain._sweep import Sweep

__all__ = ["Host", "Place", "RobotBody", "body_of", "has_body"]

Place = ArrayLike | Site  # an arc length, or a site on a part of an assembly


class RobotBody(Protocol):
    """The mechanics and the geometry of one robot. It computes them from the params when asked."""

    @property
    def has_parts(self) -> bool:
        """Whether the robot is an assembly."""

    @property
    def has_sliding_rods(self) -> bool:
        """Whether the robot is a `Concentric`, or one of the rods in that."""

    @property
    def is_one_rod(self) -> bool:
        """Whether a tendon can run through it from the base to the tip."""

    @property
    def is_spatial_linkage(self) -> bool:
        """Whether it is a chain of rigid links in space."""

    @property
    def size(self) -> Scalar:
        """The length [m] by which its motions are judged."""

    def chain(self) -> Chain:
        """Its elements, with the payloads."""

    def skin(self) -> Skin:
        """The surface of its backbones."""

    def alone(self) -> "Host":
        """The robot in which q = 0 is its shape at rest. A sliding rod leaves its `Concentric`."""

    def initial_guess(self) -> Coordinates:
        """Where a search for an equilibrium starts."""

    def sweep(self, q: Coordinates) -> Sweep:
        """The sweep through its chain, at rest in this configuration."""

    def places(self, places: Sequence[Place]) -> Places:
        """The frames on its elements that these places mean."""

    def locate(self, q: Coordinates, places: Sequence[Place]) -> Located:
        """Where these places are, and what forces on them do."""

    def frame(self, q: Coordinates, place: Place) -> Frame:
        """The pose and the Jacobian of one place."""

    def at_tips(self, q: Coordinates, view: Callable[[Frame], Array]) -> Array:
        """`view` of the frame at the end of each segment, stacked."""

    def backbone(self, q: Coordinates, num_points: int) -> Array | dict[str, Array]:
        """The poses that `SoftRobot.backbone` gives."""

    def backbones(self) -> dict[str, tuple["Host", slice]]:
        """The robot of each backbone and its entries of q, by its part's name, or else by ""."""

    def within_limits(self, q: Coordinates) -> Coordinates:
        """q, clipped to the limits of the joints."""

    def cut_at(self, place: Place) -> tuple[Int[Array, ""], Scalar, Bool[Array, " segment"]]:
        """The segment that holds the place, the fraction of it, and which others lie beyond."""

    def segments_of(self, parts: Sequence[str] | None) -> tuple[bool, ...]:
        """For each segment of the chain, whether it belongs to those parts. None stands for all."""

    def check_place(self, name: str, place: Place, within: bool = True) -> None:
        """Refuse a site that it does not have. If `within`, refuse an arc length past its end."""

    def check_parts(self, name: str, parts: Sequence[str] | None) -> None:
        """Refuse the names of parts that it does not have."""


class Host(Protocol):
    """A robot, as the things that act on it see it."""

    @property
    def num_dofs(self) -> int: ...

    @property
    def is_planar(self) -> bool: ...

    @property
    def segment_length(self) -> Float[Array, " segment"]: ...

    def forward_kinematics(self, q: Coordinates, s: Place) -> Array: ...

    def _body(self) -> RobotBody: ...


def has_body(system: object) -> TypeGuard[Host]:
    """False for a user's `DynamicalSystem`, which gives only its rates."""
    return hasattr(system, "_body")


def body_of(robot: Host) -> RobotBody:
    return robot._body()
