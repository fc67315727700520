"""The law of contact, and the list of the contacts in one state.

Where a surface is δ deep in another, and slides over it at the velocity v, the force per length is

    k δ max(1 + c δ̇, 0) (n − μ v / √(|v|² + v₀²)),

with the normal n and the k, c, μ and v₀ of the `ContactLaw`. A *patch* is a short stretch on which
two things overlap. The force on it is a sum over three *points*, whatever the two shapes are.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from soromox.mechanics.chain._spatial import Scalar, Vector
from soromox.native.interface import Put, for_each, frozen, row

__all__ = ["NO_ELEMENT", "POINTS_PER_PATCH", "ContactLaw", "ContactPoint", "Contacts"]

NO_ELEMENT = -1  # for the side of a contact that the robot cannot move
POINTS_PER_PATCH = 3  # Gauss points. They are exact for a depth and a lever that are parabolas.


class ContactLaw(NamedTuple):
    """The numbers k, c, μ and v₀ of the force law."""

    stiffness: Scalar
    damping: Scalar
    friction: Scalar
    creep_speed: Scalar
    # What a touch of no depth has on top of `damping`, and the depth at which that has halved.
    shallow_damping: tuple[Scalar, Scalar] | None = None

    def damping_at(self, depth: Scalar) -> Scalar:
        """The c of a touch that is so deep."""
        if self.shallow_damping is None:
            return self.damping
        extra, fading_depth = self.shallow_damping
        return self.damping + extra * fading_depth / (fading_depth + jnp.maximum(depth, 0.0))

    def inverse_speed(self, slip: Vector) -> Scalar:
        """1 / √(|v|² + v₀²). Times the slip v, it is a smooth stand-in for Coulomb's v / |v|."""
        return jax.lax.rsqrt(slip @ slip + self.creep_speed**2)


class ContactPoint(NamedTuple):
    """A point of a patch. The normal and the velocity are those of its first side on its second.

    Within a stage of the solver, its normal stays fixed. A `change` of its velocity then also
    moves it for the time `gamma_h`, which changes its depth.
    """

    normal: Vector  # In a crease, it is a mean of the two sides' normals, and shorter than one.
    depth: Scalar  # negative across a gap
    length: Scalar  # over which its pressure acts; zero across a gap
    # A patch grows as it deepens. This length joins in once the depth has doubled, or once the gap
    # has closed. It has no part in the force itself, and only steers Newton's method.
    reserve: Scalar
    velocity: Vector

    def force(self, law: ContactLaw) -> Vector:
        """The force on its first side."""
        pressing = self.length * jnp.maximum(self.depth, 0.0)
        N = self._hunt_crossley(law, pressing, self.depth, self.normal @ self.velocity)
        return N * self.direction(law, np.zeros(3))

    def held_force(self, law: ContactLaw) -> Vector:
        """The `force`, with only the derivative that comes from the turning of its normal."""
        fixed, law, n = frozen(self), frozen(law), self.normal
        N = fixed.normal_force(law, jnp.zeros(()), jnp.zeros(()))
        w = fixed.friction_ratio(law, np.zeros(3))
        return N * (n - law.friction * (w - (w @ (n - fixed.normal)) * n))

    def normal_force(self, law: ContactLaw, gamma_h: Scalar, parting: Scalar) -> Scalar:
        """The normal force N, if the speed at which the sides part grows by `parting`."""
        depth = self.depth - gamma_h * parting
        beyond = depth - 2 * jnp.maximum(self.depth, 0.0)
        pressing = self.length * _positive(depth) + self.reserve * _positive(beyond)
        return self._hunt_crossley(law, pressing, depth, self.normal @ self.velocity + parting)

    def slip(self, change: Vector | np.ndarray) -> Vector:
        velocity = self.velocity + change
        return velocity - (self.normal @ velocity) * self.normal

    def friction_ratio(self, law: ContactLaw, change: Vector | np.ndarray) -> Vector:
        """w = v / √(|v|² + v₀²), so that the friction is −μ N w."""
        slip = self.slip(change)
        return law.inverse_speed(slip) * slip

    def direction(self, law: ContactLaw, change: Vector | np.ndarray) -> Vector:
        """The force over its normal part, n − μ w."""
        return self.normal - law.friction * self.friction_ratio(law, change)

    def linearized(
        self, law: ContactLaw, gamma_h: Scalar, change: Vector | np.ndarray, w: Vector
    ) -> tuple[Scalar, Float[Array, "3 3"]]:
        """N, and the force's derivative by the velocity, with w as the friction ratio.

        The force is N (n − μ w). The first term of its derivative comes from the change of N, and
        the second from that of w.
        """
        n, slip = self.normal, self.slip(change)
        parting = n @ change
        of_parting = lambda parting: self.normal_force(law, gamma_h, parting)
        N, N_by_speed = jax.jvp(of_parting, (parting,), (jnp.ones_like(parting),))
        inverse_speed = law.inverse_speed(slip)
        projection = np.eye(3) - jnp.outer(n, n) - jnp.outer(w, inverse_speed * slip)
        of_normal_force = jnp.outer(n - law.friction * w, N_by_speed * n)
        return N, of_normal_force - law.friction * N * inverse_speed * projection

    def next_friction_ratio(
        self, law: ContactLaw, change: Vector, w: Vector, step: Vector
    ) -> Vector:
        """The friction ratio that the linearized law predicts after a further `step` of velocity.

        Plain Newton's method sees no slope in sliding, and so jumps over the narrow range of speeds
        in which things stick. The primal–dual method of Chan, Golub and Mulet (1999) finds that
        range. It takes the ratio w as an unknown of its own, with w √(|v|² + v₀²) = v, updates it
        by a Newton step on that equation, and cuts it back to the unit disc.
        """
        before, after = self.slip(change), self.slip(change + step)
        inverse_speed = law.inverse_speed(before)
        w = inverse_speed * (after - w * (inverse_speed * before @ (after - before)))
        return w * jax.lax.rsqrt(jnp.maximum(w @ w, 1.0))

    @staticmethod
    def _hunt_crossley(law: ContactLaw, pressing: Scalar, depth: Scalar, parting: Scalar) -> Scalar:
        """The force of Hunt and Crossley (1975) for a length times a depth. It never pulls."""
        return law.stiffness * pressing * _positive(1 - law.damping_at(depth) * parting)


class Contacts(NamedTuple):
    """A list of the patches of one force, and of the gaps that are about to close.

    An element's *motion* is the twist of its base and then the rates of its own coordinates, padded
    to one width for all elements. A point's velocity is J times that, summed over its sides.
    """

    law: ContactLaw
    count: Int[Array, ""]  # type: ignore[assignment]
    coupled: Int[Array, ""] | None  # so many at its start may have two sides that move
    points: ContactPoint  # stacked by patch, and then by point
    elements: tuple[Int[Array, " patch"], ...]  # of each side
    jacobians: tuple[Float[Array, "patch point 3 width"], ...]  # of each side: J for each point
    margin: Scalar  # [m]. Every narrower gap is in the list.
    longest_step: Scalar  # [s] that cannot have jumped over a contact on its way to this state

    def sped_up(self, factor: Scalar) -> "Contacts":
        """With all speeds times the factor. Without damping, the forces stay as they are."""

        def of_patch(i: Array, _: None) -> tuple:
            return None, Put(factor * row(self.points.velocity, i), i, len(self.points.depth))

        return self._replace(
            law=self.law._replace(creep_speed=factor * self.law.creep_speed),
            points=self.points._replace(velocity=for_each(self.count, of_patch)[1]),
            longest_step=self.longest_step / factor,
        )


def _positive(x: Scalar) -> Scalar:
    """max(x, 0), whose slope at zero is zero."""
    return jnp.where(x > 0, x, 0.0)
