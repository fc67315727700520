"""The shapes that actuation works with, and the checks of a component against its robot."""

from typing import Any

from jaxtyping import Array, Float

from soromox._base.checks import as_shaped
from soromox.mechanics.interface import Host

__all__ = [
    "PER_CHANNEL",
    "Channels",
    "Coordinates",
    "Host",
    "MomentMatrix",
    "States",
    "as_coordinates",
    "as_result",
    "check_host",
]

Coordinates = Float[Array, " dof"]
Channels = Float[Array, " channel"]
States = Float[Array, " state"]
MomentMatrix = Float[Array, "dof channel"]

PER_CHANNEL = "one entry per channel"


def as_coordinates(name: str, value: Any, robot: Host) -> Coordinates:
    """A vector with one entry per coordinate. A component that needs no robot may get `None`."""
    return as_shaped(name, value, (getattr(robot, "num_dofs", "n"),), "one entry per coordinate")


def as_result(
    owner: object, method: str, value: Any, shape: tuple[int, ...], meaning: str = ""
) -> Array:
    """What a user's method returned. A wrong shape would otherwise broadcast without a word."""
    return as_shaped(f"{type(owner).__name__}.{method}(...)", value, shape, meaning)


def check_host(component: object, robot: object, is_suited: bool, hosts: str) -> None:
    """Refuse a robot that is not suited. `hosts` names those that are."""
    if not is_suited:
        raise TypeError(
            f"{type(component).__name__} can only be installed on {hosts}; "
            f"got {type(robot).__name__}."
        )
