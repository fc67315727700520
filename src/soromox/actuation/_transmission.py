"""The geometry of an actuator: where it does its work."""

import abc
from typing import TYPE_CHECKING, Any, ClassVar

import equinox as eqx
from jaxtyping import Array, Float

from soromox._base.checks import as_float, as_shaped, check_shape
from soromox.actuation._component import Shortcuts
from soromox.actuation._friction import Pieces, Sliding
from soromox.actuation._host import (
    Channels,
    Coordinates,
    Host,
    MomentMatrix,
    States,
    as_result,
)
from soromox.mechanics.interface import Places, Scalar, Wrench

__all__ = ["Transmission", "checked_moment_matrix", "is_lossless"]

_SHORTCUTS = Shortcuts(
    names=frozenset({"_force", "_is_stiff", "_has_coulomb_friction", "_carried"}),
    bypassed_methods=frozenset({"moment_matrix"}),
)


class Transmission(eqx.Module):
    """The map from a robot's coordinates to the coordinates along which actuators do work."""

    if TYPE_CHECKING:  # to a type checker, an AbstractVar could not be supplied as a property

        @property
        def num_channels(self) -> int: ...

    else:
        num_channels: eqx.AbstractVar[int]

    # Whether the stiff solver needs ∂(A e)/∂q even under a constant effort. The built-in ones bend
    # too gently for that.
    _is_stiff: ClassVar[bool] = True

    if not TYPE_CHECKING:  # A type checker would take this to mean that every name exists.

        def __getattribute__(self, name: str) -> Any:
            if name in _SHORTCUTS.names:
                return _SHORTCUTS.member(self, Transmission, name)
            return eqx.Module.__getattribute__(self, name)

    @abc.abstractmethod
    def coordinates(self, robot: Host, q: Coordinates) -> Channels:
        """The work coordinates y(q)."""

    @abc.abstractmethod
    def moment_matrix(self, robot: Host, q: Coordinates) -> MomentMatrix:
        """A = (∂y/∂q)ᵀ."""

    def velocities(self, robot: Host, q: Coordinates, qd: Coordinates) -> Channels:
        """ẏ = Aᵀq̇."""
        A = checked_moment_matrix(self, robot, as_float("q", q))
        return as_shaped("qd", qd, A.shape[:1], "like `q`") @ A

    def _force(self, robot: Host, q: Coordinates, effort: Channels) -> Coordinates:
        """A e. A built-in transmission finds it without forming A."""
        return checked_moment_matrix(self, robot, q) @ effort

    @property
    def _is_lossless(self) -> bool:
        """False if friction makes `moment_matrix`, which maps forces, differ from (∂y/∂q)ᵀ."""
        return True

    @property
    def _num_states(self) -> int:
        """Its friction's memories of the direction of sliding, each 1 in statics."""
        return 0

    @property
    def _has_coulomb_friction(self) -> bool:
        """Whether its force in motion is that of `_friction`. `moment_matrix` is for pulling in."""
        return False

    def _pieces(self, robot: Host, q: Coordinates) -> Pieces:
        """If it `_has_coulomb_friction`."""
        raise NotImplementedError

    def _coordinate_jacobian(self, robot: Host, q: Coordinates) -> Float[Array, "channel dof"]:
        return checked_moment_matrix(self, robot, q).T

    def _force_and_rate(
        self, robot: Host, q: Coordinates, qd: Coordinates, effort: Channels, state: States
    ) -> tuple[Coordinates, States]:
        """The force in this state, and the state's rate."""
        return self._force(robot, q, effort), state

    def _moment_matrix_with_slip(self, robot: Host, q: Coordinates, state: States) -> MomentMatrix:
        """The force per unit effort in this state."""
        return checked_moment_matrix(self, robot, q)

    def _slip_rate(self, velocity: Channels, effort: Channels, state: States) -> States:
        """The state's rate, from ẏ and the effort."""
        return state

    def _slip_after(
        self, robot: Host, before: Coordinates, q: Coordinates, effort: Channels, state: States
    ) -> States:
        """The state after a move to q from `before`, in which no channel turns round."""
        return state

    def _carried(
        self, robot: Host, q: Coordinates, s: Scalar, qd: Coordinates | None, effort: Channels
    ) -> Wrench | None:
        """The wrench that it carries across the section at s, or None if it has no path.

        Without `qd` it is pulled in.
        """
        return None

    def _wrenches_on_sites(
        self, robot: Host, q: Coordinates, effort: Channels, sliding: Sliding | None
    ) -> tuple[Places, Array]:
        """If its actuator `_joins_sites`: those, and the wrench on each, in the world's frame.

        Without a `sliding`, it is pulled in.
        """
        raise NotImplementedError


def is_lossless(transmission: Transmission) -> bool:
    """Whether it has no friction, so that its `moment_matrix` is (∂y/∂q)ᵀ."""
    return transmission._is_lossless


def checked_moment_matrix(transmission: Transmission, robot: Host, q: Coordinates) -> MomentMatrix:
    check_shape("q", q, ("n",))
    A = transmission.moment_matrix(robot, q)
    return as_result(transmission, "moment_matrix", A, (len(q), transmission.num_channels))
