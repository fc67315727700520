"""What actuators and passive elements ask of the robot that carries them."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

from jaxtyping import Array, Float

from soromox._checks import as_shaped
from soromox.mechanics._backbone import Located
from soromox.mechanics._chain import Chain
from soromox.mechanics._places import Places
from soromox.mechanics._skin import Skin
from soromox.mechanics._sweep import Sweep

__all__: list[str] = []

Coordinates = Float[Array, " dof"]
Channels = Float[Array, " channel"]
States = Float[Array, " state"]
MomentMatrix = Float[Array, "dof channel"]

_Carry = TypeVar("_Carry")


class Host(Protocol):
    """A robot, as a component sees it."""

    @property
    def num_dofs(self) -> int: ...

    @property
    def is_planar(self) -> bool: ...

    @property
    def segment_length(self) -> Float[Array, " segment"]: ...

    @property
    def supports_articulated_tendon_routing(self) -> bool: ...

    @property
    def _supports_threadlike(self) -> bool: ...

    @property
    def _supports_mckibben(self) -> bool: ...

    def forward_kinematics(self, q: Coordinates, s: Float[Array, ""]) -> Array: ...

    def _check_place(self, name: str, place: Any) -> None: ...

    def _check_parts(self, name: str, parts: Sequence[str] | None) -> None: ...

    def _segments_of(self, parts: Sequence[str] | None) -> tuple[bool, ...]: ...

    def _chain(self) -> Chain: ...

    def _skin(self) -> Skin: ...

    def _swept(self, q: Coordinates) -> Sweep: ...

    def _places(self, places: Sequence) -> Places: ...

    def _locate(self, q: Coordinates, places: Sequence) -> "Located":
        """Where some sites are, and what forces on them do."""

    def _along_rod(
        self, q: Coordinates, step: Callable[[_Carry, Any], tuple[_Carry, Any]], carry: _Carry
    ) -> tuple[_Carry, Any]:
        """Run `step(carry, node) -> (carry, wrench)` from base to tip; give Σ Φᵀ wrench too."""

    def _along_segments(
        self, q: Coordinates, step: Callable[[_Carry, Any], tuple[_Carry, Any]], carry: _Carry
    ) -> tuple[_Carry, Any]:
        """The same with `step(carry, segment)`, which gives the wrenches at all its nodes."""

    def _element_frames(self, q: Coordinates) -> tuple[Array, ...]:
        """The world frame of every joint, before and after its own motion."""


def as_coordinates(name: str, value: Any, robot: Host) -> Coordinates:
    """A vector with one entry per coordinate. A component that needs no robot may get `None`."""
    return as_shaped(name, value, (getattr(robot, "num_dofs", "n"),), "one entry per coordinate")


def check_host(component: object, robot: Host, ability: str, hosts: str) -> None:
    """Refuse a robot on which the flag named `ability` is not set."""
    if not getattr(robot, ability, False):
        raise TypeError(
            f"{type(component).__name__} can only be installed on {hosts}; "
            f"got {type(robot).__name__}."
        )
