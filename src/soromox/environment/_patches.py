"""Where a cell touches something, and with what force.

The force is an integral along the backbone. Where the cell is δ deep, and slides at the velocity v,
the force per length is

    k δ max(1 + c δ̇, 0) (n − μ v / √(|v|² + v₀²)),

with the normal n and the k, c, μ and v₀ of the `ContactLaw`.

Each cell first finds the interval of u in which it overlaps, however short, and puts three Gauss
points there. Derivatives do not go through that search: the ends of the interval move as the
implicit function theorem says.
"""

import abc
import functools
from collections.abc import Callable
from typing import NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from soromox.environment._cells import Cell, norm, parabola, sample_weights
from soromox.environment._obstacles import Obstacle
from soromox.environment._strands import strand
from soromox.geometry._screw import cross
from soromox.mechanics._shapes import gauss_legendre
from soromox.mechanics._spatial import Pose, Scalar, Twist, Vector, Wrench
from soromox.native._fuse import call_when
from soromox.native._trees import frozen

__all__ = [
    "BodyShape",
    "ContactLaw",
    "Counterpart",
    "FrictionEstimate",
    "PlacedObstacle",
    "Proximity",
    "Touch",
    "cell_touches",
    "velocity_at",
    "wrench_at",
]

_MAX_SEARCHES = 20


class ContactLaw(NamedTuple):
    """The numbers k, c, μ and v₀ of the force law."""

    stiffness: Scalar
    damping: Scalar
    friction: Scalar
    creep_speed: Scalar

    def normal_force(self, length: Scalar, depth: Scalar, separation_speed: Scalar) -> Scalar:
        """The force of Hunt and Crossley (1975) on a length of backbone. It never pulls."""
        return (
            self.stiffness * length * depth * jnp.maximum(1 - self.damping * separation_speed, 0.0)
        )

    def inverse_speed(self, slip: Vector) -> Scalar:
        """1 / √(|v|² + v₀²). Times the slip v, it is a smooth stand-in for Coulomb's v / |v|."""
        return jax.lax.rsqrt(slip @ slip + self.creep_speed**2)


class FrictionEstimate(NamedTuple):
    """What Newton's method remembers of a touch from one iteration to the next."""

    slip: Vector
    friction_ratio: Vector  # as in `Touch`, but as an unknown of its own
    is_touching: Bool[Array, ""]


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


def cell_touches(
    cell: Cell, strand_index: Int[Array, ""], other: Counterpart, law: ContactLaw
) -> tuple[Touch, Float[Array, "3 6"]]:
    """The three Gauss points at which a cell touches `other`, and the wrenches on its samples.

    A cell whose section is not round touches with its strand of that index.
    """
    if cell.section is not None:
        to_strand = lambda cell: strand(cell, strand_index, lambda x: other.proximity(x).gradient)
        cell = call_when(cell.exposed_from < 1, to_strand, cell)
    overlap = _overlap(*frozen((cell, other)))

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

    def integrate(ends: Array) -> tuple[Touch, Array]:
        step = functools.partial(touch, *_with_implicit_derivative(ends, cell, other))
        return jax.lax.scan(step, jnp.zeros((3, 6)), gauss_legendre(3))[::-1]

    return call_when(overlap[1] > overlap[0], integrate, overlap)


def _depth_parabola(cell: Cell, other: Counterpart, u: Scalar) -> tuple[Scalar, ...]:
    """The depth at u, its slope by u, and half its curvature against the tangent plane there."""
    (x, *path), radius = parabola(cell.position, u), parabola(cell.radius, u)
    near = other.proximity(x)
    rates = (r - near.gradient @ p for r, p in zip(radius[1:], path, strict=True))
    return radius[0] - near.distance, *rates


def _with_implicit_derivative(
    ends: Float[Array, "2"], cell: Cell, other: Counterpart
) -> Float[Array, "2"]:
    """The same ends of the overlap, with their derivatives attached.

    An end at which the depth is zero moves by −δ(depth) / slope. One that lies where the cell
    starts to be exposed moves with that place. Any other stays.
    """
    depth, slope, _ = jax.lax.map(functools.partial(_depth_parabola, cell, other), ends)
    at_exposure = jnp.stack([ends[0] <= cell.exposed_from, False])
    is_shallow = jnp.abs(depth) < 0.1 * (ends[1] - ends[0]) * jnp.abs(slope)
    at_zero = ~at_exposure & (ends < 1) & is_shallow
    end_by_depth = frozen(jnp.where(at_zero, -1 / jnp.where(at_zero, slope, 1.0), 0.0))
    # Each x − frozen(x) is zero, but has the derivative of x.
    moved = ends + end_by_depth * (depth - frozen(depth))
    return moved + at_exposure * (cell.exposed_from - frozen(cell.exposed_from))


def _overlap(cell: Cell, other: Counterpart) -> Float[Array, "2"]:
    """The values of u between which the cell overlaps. They are equal if it does not.

    The two ends move toward each other by conservative advancement. Each goes as far as the cell
    stays clear of the counterpart's tangent plane, behind which a convex solid lies. Inside a
    hollow solid, the chord of the depth between the ends limits it instead.
    """
    inward = np.array([1, -1], cell.exposed_from.dtype)
    probe = functools.partial(_depth_parabola, cell, other)

    def narrow(state: tuple[Array, Bool[Array, ""], Array | int]) -> tuple:
        ends, _, count = state
        # Frozen again, since an obstacle's functions may close over what is being differentiated.
        depth, slope, bend = frozen(jax.lax.map(probe, ends))
        width, gap = ends[1] - ends[0], jnp.maximum(-depth, 0)
        # At the fraction f of the width inward, the depth is −gap + slope f + bend f². That is zero
        # at f = gap / closing_rate.
        slope, bend = inward * width * slope, width**2 * bend
        closing_rate = (slope + jnp.sqrt(slope**2 + 4 * jnp.maximum(bend, 0) * gap)) / 2
        closing_rate = jnp.maximum(closing_rate, depth[::-1] - depth)
        advance = jnp.where(closing_rate > gap, gap / closing_rate, gap > 0)
        may_overlap = advance.sum() < 1
        ends = jnp.where(may_overlap, ends + inward * width * advance, ends[0])
        return ends, may_overlap & (advance.sum() > 1e-3) & (count < _MAX_SEARCHES), count + 1

    is_exposed = (cell.exposed_from < 1) & (cell.length > 0)
    ends = jnp.stack([cell.exposed_from, jnp.where(is_exposed, 1.0, cell.exposed_from)])
    return jax.lax.while_loop(lambda state: state[1], narrow, (ends, is_exposed, 0))[0]
