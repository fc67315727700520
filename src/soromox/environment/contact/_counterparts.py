"""What a cell can touch: anything that tells its distance and the velocity of its surface."""

import abc
from collections.abc import Callable
from typing import NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from soromox.environment.contact._cells import Cell
from soromox.environment.solids._obstacles import Obstacle
from soromox.geometry._screw import cross
from soromox.mechanics._spatial import Pose, Scalar, Twist, Vector, norm

__all__ = ["BodyShape", "Counterpart", "PlacedObstacle", "Proximity"]


class Proximity(NamedTuple):
    """How a point lies to a counterpart."""

    origin: Vector  # the point
    distance: Scalar  # negative inside the counterpart
    gradient: Vector  # of the distance, by the point
    place: PyTree = None  # on a backbone, the nearest place
    is_valid: Array | bool = True  # false where another counterpart accounts for this point


class Counterpart(eqx.Module):
    """What a cell can touch."""

    @abc.abstractmethod
    def proximity(self, x: Vector) -> Proximity: ...

    @abc.abstractmethod
    def velocity(self, near: Proximity, x: Vector) -> Vector:
        """The velocity of its surface at x, which is close to `near.origin`."""

    def minimum_over_pieces(self, f: Callable[[Scalar, Scalar], Array], cell: Cell) -> Array:
        """The least `f(gap, relative speed)` between the cell and any piece of this counterpart.

        Each gap is a lower bound. A rigid solid is a single piece.
        """
        center, size = cell.ball()
        near = self.proximity(center)
        return f(near.distance - size, norm(cell.twist[1, 3:] - self.velocity(near, center)))


@final
class PlacedObstacle(Counterpart):
    """An obstacle at the time t. A planar robot meets its slice by z = 0."""

    obstacle: Obstacle
    t: Scalar
    is_planar: bool = eqx.field(static=True)

    def proximity(self, x: Vector) -> Proximity:
        distance, gradient = jax.value_and_grad(self._distance)(x, self.t)
        return Proximity(x, distance, self._masked(gradient))

    def velocity(self, near: Proximity, x: Vector) -> Vector:
        """Across the surface it follows from the distance's rate, and along it from `_follow`."""

        def moved(t: Scalar) -> tuple[Scalar, Vector]:
            before = self.obstacle.at(self.t)
            return self._distance(near.origin, t), self.obstacle.at(t)._follow(before, x)

        receding, along = jax.jvp(moved, (self.t,), (jnp.ones_like(self.t),))[1]
        g, along = near.gradient, self._masked(along)
        return along - (receding + g @ along) * g / jnp.maximum(g @ g, 1e-6)

    def _distance(self, x: Vector, t: Scalar) -> Scalar:
        now = self.obstacle.at(t)
        return now._distance_in_plane(self._masked(x)) if self.is_planar else now._distance(x)

    def _masked(self, x: Vector) -> Vector:
        """x, without its z component if the robot is planar."""
        return x * np.array([1, 1, not self.is_planar], x.dtype)


@final
class BodyShape(Counterpart):
    """A shape of a rigid body that has this pose and this twist."""

    shape: Obstacle
    pose: Pose
    twist: Twist  # about the world's origin

    def proximity(self, x: Vector) -> Proximity:
        in_body = (x - self.pose.position) @ self.pose.rotation
        distance, gradient = jax.value_and_grad(self.shape._distance)(in_body)
        return Proximity(x, distance, self.pose.rotation @ gradient)

    def velocity(self, near: Proximity, x: Vector) -> Vector:
        return self.twist[3:] + cross(self.twist[:3], x)
