"""Where a cell touches something, and with what force.

The force is an integral along the backbone. Each cell first finds the stretch of itself that
overlaps, however short, and puts its Gauss points there. Derivatives do not go through that
search: the ends of the stretch move as the implicit function theorem says.
"""

import abc
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from soromox.environment._cells import Cell, norm, parabola, shares
from soromox.environment._obstacles import Obstacle
from soromox.environment._strands import strand
from soromox.geometry._screw import cross
from soromox.mechanics._shapes import gauss_legendre
from soromox.mechanics._spatial import Pose, Scalar, Twist, Vector, Wrench
from soromox.native._fuse import call_when
from soromox.native._trees import frozen

__all__ = [
    "Carried",
    "Counterpart",
    "Grip",
    "Law",
    "Near",
    "Solid",
    "Touch",
    "touches",
    "velocity_at",
    "wrench_at",
]

_MAX_SEARCHES = 20


class Law(NamedTuple):
    stiffness: Scalar
    damping: Scalar
    friction: Scalar
    creep_speed: Scalar

    def push(self, length: Scalar, depth: Scalar, parting: Scalar) -> Scalar:
        """Hunt and Crossley's pressure over a length."""
        return self.stiffness * length * depth * jnp.maximum(1 - self.damping * parting, 0.0)

    def per_speed(self, slip: Vector) -> Scalar:
        """The share of the greatest friction, over the slip. It makes Coulomb's law smooth."""
        return jax.lax.rsqrt(slip @ slip + self.creep_speed**2)


class Grip(NamedTuple):
    """What Newton's method remembers of a touch from one iteration to the next."""

    slip: Vector
    share: Vector  # its estimate of the friction, as a share of the greatest
    touches: Bool[Array, ""]


class Near(NamedTuple):
    """A point's signed distance from a counterpart, its gradient, and what else that one needs."""

    origin: Vector
    distance: Scalar
    gradient: Vector
    place: Any = None
    counts: Any = True  # false where another counterpart answers for this point


class Counterpart(eqx.Module):
    """What a cell can touch."""

    @abc.abstractmethod
    def near(self, x: Vector) -> Near: ...

    @abc.abstractmethod
    def velocity(self, near: Near, x: Vector) -> Vector:
        """Of its surface at x."""

    def least(self, f: Callable[[Scalar, Scalar], Array], cell: Cell) -> Array:
        """The least `f(gap, relative speed)` over its parts, with a lower bound on each gap."""
        center, size = cell.ball()
        near = self.near(center)
        return f(near.distance - size, norm(cell.twist[1, 3:] - self.velocity(near, center)))


@final
class Solid(Counterpart):
    obstacle: Obstacle
    t: Scalar
    is_planar: bool = eqx.field(static=True)

    def near(self, x: Vector) -> Near:
        distance, gradient = jax.value_and_grad(self._distance)(x, self.t)
        return Near(x, distance, self._in_space(gradient))

    def velocity(self, near: Near, x: Vector) -> Vector:
        def moved(t: Scalar) -> tuple[Scalar, Vector]:
            before = self.obstacle.at(self.t)
            return self._distance(near.origin, t), self.obstacle.at(t)._follow(before, x)

        receding, along = jax.jvp(moved, (self.t,), (jnp.ones_like(self.t),))[1]
        g, along = near.gradient, self._in_space(along)
        return along - (receding + g @ along) * g / jnp.maximum(g @ g, 1e-6)

    def _distance(self, x: Vector, t: Scalar) -> Scalar:
        now = self.obstacle.at(t)
        return now._distance_in_plane(self._in_space(x)) if self.is_planar else now._distance(x)

    def _in_space(self, x: Vector) -> Vector:
        return x * np.array([1, 1, not self.is_planar], x.dtype)


@final
class Carried(Counterpart):
    """A shape of a rigid body."""

    shape: Obstacle
    pose: Pose
    twist: Twist  # about the world's origin

    def near(self, x: Vector) -> Near:
        own = (x - self.pose.position) @ self.pose.rotation
        distance, gradient = jax.value_and_grad(self.shape._distance)(own)
        return Near(x, distance, self.pose.rotation @ gradient)

    def velocity(self, near: Near, x: Vector) -> Vector:
        return self.twist[3:] + cross(self.twist[:3], x)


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
    place: Any  # on the counterpart
    share: Vector  # the friction, as a share of the greatest

    @property
    def slip(self) -> Vector:
        return self.velocity - (self.normal @ self.velocity) * self.normal

    def slope(self, law: Law, lead: Scalar) -> Float[Array, "3 3"]:
        """∂force/∂velocity, if a change of velocity also moves the point for the time `lead`."""
        n, parting = self.normal, self.normal @ self.velocity

        def push(change: Scalar) -> Scalar:
            depth = self.depth - lead * (self.depth > 0) * change
            return law.push(self.length, depth, parting + change)

        pushes, rise = jax.value_and_grad(push)(jnp.zeros_like(parting))
        per_speed = law.per_speed(self.slip)
        turning = np.eye(3) - jnp.outer(n, n) - jnp.outer(self.share, per_speed * self.slip)
        pressing = jnp.outer(n - law.friction * self.share, rise * n)
        return pressing - law.friction * pushes * per_speed * turning

    def grip(self, law: Law, before: Grip) -> Grip:
        """With the `share` that the linearized law predicted for this slip.

        Plain Newton's method sees no slope in sliding, and so jumps over the narrow range in which
        things stick. The primal–dual method of Chan, Golub and Mulet (1999) finds that range.
        """
        per_speed, change = law.per_speed(before.slip), self.slip - before.slip
        share = per_speed * (self.slip - before.share * (per_speed * before.slip @ change))
        share -= (self.normal @ share) * self.normal
        share = jnp.where(before.touches, share * jax.lax.rsqrt(jnp.maximum(share @ share, 1)), 0)
        return Grip(self.slip, share, self.depth > 0)


def velocity_at(u: Scalar, lever: Vector, twists: Float[Array, "3 6 ..."]) -> Array:
    """Of a point that is fixed to a cell. Columns of twists give columns of velocities."""
    twist = jnp.tensordot(shares(u), twists, 1)
    return twist[3:] - cross(lever, twist[:3])


def wrench_at(u: Scalar, lever: Vector, force: Vector) -> Float[Array, "3 6"]:
    """A force on a cell, as wrenches on its three samples."""
    wrench: Wrench = jnp.concatenate([cross(lever, force), force])
    return shares(u)[:, None] * wrench


def touches(
    cell: Cell, which: Int[Array, ""], other: Counterpart, law: Law
) -> tuple[Touch, Float[Array, "3 6"]]:
    """The Gauss points of a cell, or of one of its strands; and the wrenches on its samples."""
    if cell.section is not None:
        found_strand = lambda cell: strand(cell, which, lambda x: other.near(x).gradient)
        cell = call_when(cell.first < 1, found_strand, cell)
    found = _overlap(*frozen((cell, other)))

    def touch(start: Scalar, end: Scalar, total: Array, node: tuple) -> tuple[Array, Touch]:
        u = start + (end - start) * node[0]
        center, radius = parabola(cell.position, u)[0], parabola(cell.radius, u)[0]
        near = other.near(center)
        slope = norm(near.gradient)
        normal = near.gradient * (1 / jnp.where(slope > 0, slope, 1.0))
        depth = jnp.where(near.counts & (near.distance <= radius), radius - near.distance, 0.0)
        lever, length = -radius * normal, slope * cell.length * (end - start) * node[1]
        point = center + lever
        if cell.offset is not None:
            lever += parabola(cell.offset, u)[0]
        velocity = velocity_at(u, lever, cell.twist) - other.velocity(near, point)
        parting = normal @ velocity
        slip = velocity - parting * normal
        share = law.per_speed(slip) * slip
        force = law.push(length, depth, parting) * (normal - law.friction * share)
        result = Touch(u, length, depth, normal, lever, point, velocity, force, near.place, share)
        return total + wrench_at(u, lever, force), result

    def integrate(ends: Array) -> tuple[Touch, Array]:
        step = functools.partial(touch, *_differentiable(ends, cell, other))
        return jax.lax.scan(step, jnp.zeros((3, 6)), gauss_legendre(3))[::-1]

    return call_when(found[1] > found[0], integrate, found)


def _depth(cell: Cell, other: Counterpart, u: Scalar) -> tuple[Scalar, ...]:
    """At u; and the coefficients of the parabola that it would be against the tangent plane."""
    (x, *path), radius = parabola(cell.position, u), parabola(cell.radius, u)
    near = other.near(x)
    rates = (r - near.gradient @ p for r, p in zip(radius[1:], path, strict=True))
    return radius[0] - near.distance, *rates


def _differentiable(ends: Float[Array, "2"], cell: Cell, other: Counterpart) -> Float[Array, "2"]:
    """The same values. Each end follows the zero of the depth, if that is where it lies."""
    depth, slope, _ = jax.lax.map(functools.partial(_depth, cell, other), ends)
    at_first = jnp.stack([ends[0] <= cell.first, False])
    inside = ~at_first & (ends < 1) & (jnp.abs(depth) < 0.1 * (ends[1] - ends[0]) * jnp.abs(slope))
    give = frozen(jnp.where(inside, -1 / jnp.where(inside, slope, 1.0), 0.0))
    return ends + give * (depth - frozen(depth)) + at_first * (cell.first - frozen(cell.first))


def _overlap(cell: Cell, other: Counterpart) -> Float[Array, "2"]:
    """The values of u between which the cell overlaps; equal if it does not.

    Each end advances as far as the cell stays clear of the counterpart's tangent plane, behind
    which a convex solid lies. Inside a hollow one, the chord of the depth bounds it instead.
    """
    inward = np.array([1, -1], cell.first.dtype)

    probe = functools.partial(_depth, cell, other)

    def narrow(state: tuple[Array, Bool[Array, ""], Any]) -> tuple:
        ends, _, count = state
        # Frozen again, since an obstacle's functions may close over what is being differentiated.
        (depth, slope, bend), width = frozen(jax.lax.map(probe, ends)), ends[1] - ends[0]
        gap, slope, bend = jnp.maximum(-depth, 0), inward * width * slope, width**2 * bend
        rise = (slope + jnp.sqrt(slope**2 + 4 * jnp.maximum(bend, 0) * gap)) / 2
        rise = jnp.maximum(rise, depth[::-1] - depth)
        share = jnp.where(rise > gap, gap / rise, gap > 0)
        left = share.sum() < 1
        ends = jnp.where(left, ends + inward * width * share, ends[0])
        return ends, left & (share.sum() > 1e-3) & (count < _MAX_SEARCHES), count + 1

    possible = (cell.first < 1) & (cell.length > 0)
    ends = jnp.stack([cell.first, jnp.where(possible, 1.0, cell.first)])
    return jax.lax.while_loop(lambda state: state[1], narrow, (ends, possible, 0))[0]
