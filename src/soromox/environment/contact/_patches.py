"""Where a cell touches something, and with what force.

The force is an integral along the backbone. Where the cell is δ deep, and slides at the velocity v,
the force per length is

    k δ max(1 + c δ̇, 0) (n − μ v / √(|v|² + v₀²)),

with the normal n and the k, c, μ and v₀ of the `ContactLaw`.

The integral has three Gauss points in each of the cell's patches, which `_overlaps` finds.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PyTree

from soromox.environment.contact._cells import Cell, parabola, sample_weights
from soromox.environment.contact._counterparts import Counterpart
from soromox.environment.contact._overlaps import PATCHES, Patches, with_implicit_derivative
from soromox.geometry._screw import cross
from soromox.mechanics._shapes import gauss_legendre
from soromox.mechanics._spatial import Scalar, Vector, Wrench, norm
from soromox.native._fuse import call_when

__all__ = [
    "ContactLaw",
    "FrictionEstimate",
    "Touch",
    "by_patch",
    "cell_touches",
    "velocity_at",
    "wrench_at",
]

# [s]. A dent takes about the time c δ to recover. The `shallow_damping` fades with depth, so as to
# add no more than this. Else a body that starts inside another would take minutes to get out.
_MOST_DELAY = 0.01


class ContactLaw(NamedTuple):
    """The numbers k, c, μ and v₀ of the force law."""

    stiffness: Scalar
    damping: Scalar
    friction: Scalar
    creep_speed: Scalar
    shallow_damping: Scalar | None = None  # what a touch of no depth has on top of `damping`

    def damping_at(self, depth: Scalar | float) -> Scalar:
        """The c of a touch that is so deep."""
        if (extra := self.shallow_damping) is None:
            return self.damping
        return self.damping + extra / (1 + extra * depth * (1 / _MOST_DELAY))

    def normal_force(self, length: Scalar, depth: Scalar, separation_speed: Scalar) -> Scalar:
        """The force of Hunt and Crossley (1975) on a length of backbone. It never pulls."""
        by_speed = jnp.maximum(1 - self.damping_at(depth) * separation_speed, 0.0)
        return self.stiffness * length * depth * by_speed

    def inverse_speed(self, slip: Vector) -> Scalar:
        """1 / √(|v|² + v₀²). Times the slip v, it is a smooth stand-in for Coulomb's v / |v|."""
        return jax.lax.rsqrt(slip @ slip + self.creep_speed**2)


class FrictionEstimate(NamedTuple):
    """What Newton's method remembers of a touch from one iteration to the next."""

    slip: Vector
    friction_ratio: Vector  # as in `Touch`, but as an unknown of its own
    is_touching: Bool[Array, ""]


class Touch(NamedTuple):
    """A Gauss point of a cell. Where nothing touches, all is zero."""

    u: Scalar
    length: Scalar
    depth: Scalar
    normal: Vector
    lever: Vector  # from the backbone to the surface
    point: Vector
    velocity: Vector  # of the surface, relative to the counterpart's
    force: Vector
    place: PyTree  # as in `Proximity`
    friction_ratio: Vector  # minus the friction, over μ times the normal force; at most 1 long

    @property
    def slip(self) -> Vector:
        return self.velocity - (self.normal @ self.velocity) * self.normal

    def slope(self, law: ContactLaw, gamma_h: Scalar) -> Float[Array, "3 3"]:
        """∂force/∂velocity, if a change of velocity also moves the point for the time `gamma_h`.

        The force is N (n − μ w), with the normal force N and the `friction_ratio` w. The first term
        of its slope comes from the change of N, and the second from that of w.
        """
        n, w = self.normal, self.friction_ratio
        separation_speed = n @ self.velocity

        def normal_force(change: Scalar) -> Scalar:
            depth = self.depth - gamma_h * (self.depth > 0) * change
            return law.normal_force(self.length, depth, separation_speed + change)

        N, N_by_speed = jax.value_and_grad(normal_force)(jnp.zeros_like(separation_speed))
        inverse_speed = law.inverse_speed(self.slip)
        projection = np.eye(3) - jnp.outer(n, n) - jnp.outer(w, inverse_speed * self.slip)
        of_normal_force = jnp.outer(n - law.friction * w, N_by_speed * n)
        return of_normal_force - law.friction * N * inverse_speed * projection

    def estimate_friction(self, law: ContactLaw, before: FrictionEstimate) -> FrictionEstimate:
        """The friction ratio that the last iteration's linearized law predicts for this slip.

        Plain Newton's method sees no slope in sliding, and so jumps over the narrow range of speeds
        in which things stick. The primal–dual method of Chan, Golub and Mulet (1999) finds that
        range. It takes the ratio w as an unknown of its own, with w √(|v|² + v₀²) = v, updates it
        by a Newton step on that equation, and cuts it back to the unit disc.
        """
        inverse_speed, change = law.inverse_speed(before.slip), self.slip - before.slip
        relative_speedup = inverse_speed * before.slip @ change
        w = inverse_speed * (self.slip - before.friction_ratio * relative_speedup)
        w -= (self.normal @ w) * self.normal
        w = jnp.where(before.is_touching, w * jax.lax.rsqrt(jnp.maximum(w @ w, 1)), 0)
        return FrictionEstimate(self.slip, w, self.depth > 0)


def velocity_at(u: Scalar, lever: Vector, twists: Float[Array, "3 6 ..."]) -> Array:
    """The velocity of the point at `lever` from a cell's backbone at u.

    `twists` are those of the cell's samples. Columns of twists give columns of velocities.
    """
    twist = jnp.tensordot(sample_weights(u), twists, 1)
    return twist[3:] - cross(lever, twist[:3])


def wrench_at(u: Scalar, lever: Vector, force: Vector) -> Float[Array, "3 6"]:
    """A force on a cell, as wrenches on its three samples."""
    wrench: Wrench = jnp.concatenate([cross(lever, force), force])
    return sample_weights(u)[:, None] * wrench


def by_patch(points: Touch) -> Touch:
    """The points of one cell, stacked by patch and then by point."""
    return jax.tree.map(lambda x: x.reshape(PATCHES, -1, *x.shape[1:]), points)


def cell_touches(
    cell: Cell, other: Counterpart, patches: Patches, law: ContactLaw
) -> tuple[Touch, Float[Array, "3 6"]]:
    """The Gauss points of a round cell's patches, in one stack, and the wrenches on its samples."""

    def touch(start: Scalar, end: Scalar, total: Array, node: tuple) -> tuple[Array, Touch]:
        u = start + (end - start) * node[0]
        center, radius = parabola(cell.position, u)[0], parabola(cell.radius, u)[0]
        near = other.proximity(center)
        gradient_norm = norm(near.gradient)
        normal = near.gradient * (1 / jnp.where(gradient_norm > 0, gradient_norm, 1.0))
        depth = jnp.where(near.is_valid & (near.distance <= radius), radius - near.distance, 0.0)
        lever, length = -radius * normal, gradient_norm * cell.length * (end - start) * node[1]
        point = center + lever
        if cell.offset is not None:
            lever += parabola(cell.offset, u)[0]
        velocity = velocity_at(u, lever, cell.twist) - other.velocity(near, point)
        separation_speed = normal @ velocity
        slip = velocity - separation_speed * normal
        ratio = law.inverse_speed(slip) * slip
        force = law.normal_force(length, depth, separation_speed) * (normal - law.friction * ratio)
        result = Touch(u, length, depth, normal, lever, point, velocity, force, near.place, ratio)
        return total + wrench_at(u, lever, force), result

    def integrate(ends: Array) -> tuple[Array, Touch]:
        step = functools.partial(touch, *with_implicit_derivative(ends, cell, other))
        return jax.lax.scan(step, jnp.zeros((3, 6)), gauss_legendre(3))

    wrenches, points = jax.lax.map(lambda x: call_when(x[1] > x[0], integrate, x), patches)
    return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), points), wrenches.sum(axis=0)
