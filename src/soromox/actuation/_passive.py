"""Springs and dampers that are fitted to a robot."""

from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from soromox.actuation._component import Component, Shortcuts
from soromox.actuation._host import (
    Channels,
    Coordinates,
    Host,
    as_coordinates,
    as_result,
)
from soromox.mechanics.interface import ElementBlocks, Scalar, Wrench

__all__ = ["PassiveElement", "states_its_stiffness"]

_SHORTCUTS = Shortcuts(
    names=frozenset({"_force", "_impedance", "_stiffness_blocks", "_carried"}),
    bypassed_methods=frozenset({"elastic_force", "damping_matrix"}),
)


class PassiveElement(Component):
    """A spring or damper that takes no input. Its forces stand on the left of M q̈ + … = τ.

    A subclass supplies `params` and `with_params`, and overrides the terms that are not zero.
    """

    if not TYPE_CHECKING:  # A type checker would take this to mean that every name exists.

        def __getattribute__(self, name: str) -> Any:
            if name in _SHORTCUTS.names:
                return _SHORTCUTS.member(self, PassiveElement, name)
            return eqx.Module.__getattribute__(self, name)

    def elastic_force(self, robot: Host, q: Coordinates) -> Coordinates:
        """The gradient of `elastic_energy`."""
        return jnp.zeros_like(as_coordinates("q", q, robot))

    def damping_matrix(self, robot: Host, q: Coordinates) -> Float[Array, "dof dof"]:
        """D, such that the damping force is D q̇."""
        return jnp.zeros(as_coordinates("q", q, robot).shape * 2)

    def elastic_energy(self, robot: Host, q: Coordinates) -> Float[Array, ""]:
        """The stored energy [J]."""
        return jnp.zeros(())

    def _force(self, robot: Host, q: Coordinates, qd: Coordinates) -> Coordinates:
        """The elastic force plus D q̇. A built-in element finds it without forming D."""
        elastic = as_result(self, "elastic_force", self.elastic_force(robot, q), q.shape)
        D = as_result(self, "damping_matrix", self.damping_matrix(robot, q), q.shape * 2)
        return elastic + D @ qd

    def _impedance(self, robot: Host, q: Coordinates) -> tuple[Array, Channels, Channels] | None:
        """The Jacobian, stiffness and damping of its springs, if it consists of such."""
        return None

    def _stiffness_blocks(self, robot: Host, q: Coordinates) -> tuple[ElementBlocks, ...]:
        """Its stiffness, if it has no damping and couples no two elements of the robot."""
        return ()

    def _carried(self, robot: Host, q: Coordinates, s: Scalar, qd: Coordinates) -> Wrench | None:
        """The wrench that it carries across the section at s, or None if it has no path."""
        return None


def states_its_stiffness(element: PassiveElement) -> bool:
    """Whether it has an `_impedance` or `_stiffness_blocks` of its own."""
    names = "_impedance", "_stiffness_blocks"
    owners = {_SHORTCUTS.owner(type(element), PassiveElement, name) for name in names}
    return owners != {PassiveElement}
