"""Poses, twists, wrenches and inertias of rigid bodies. Six-vectors put the angular part first."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from soromox.geometry.interface import Scalar, Twist, Vector, cross, skew

__all__ = [
    "PLANAR",
    "Coordinates",
    "Inertia",
    "Pose",
    "Scalar",
    "Twist",
    "Vector",
    "Wrench",
    "bracket",
    "norm",
    "symmetric",
    "velocity_in_world",
]

Wrench = Float[Array, "6"]
Columns = Float[Array, "6 ..."]  # one six-vector, or several side by side
Coordinates = Float[Array, " dof"]

PLANAR = np.array([2, 3, 4], np.int32)  # the entries of a six-vector that lie in the xy plane


def norm(x: Array) -> Scalar:
    """The Euclidean norm, with a gradient of zero instead of NaN at x = 0."""
    square = jnp.sum(x * x)
    return jnp.where(square > 0, jnp.sqrt(jnp.where(square > 0, square, 1.0)), 0.0)


def symmetric(A: Float[Array, "n n"]) -> Float[Array, "n n"]:
    """The lower triangle, mirrored. A kernel then never computes the upper one.

    In Jᵀ A J the lower one is cheaper, since the last columns of a rod's J have no angular part.
    """
    return jnp.where(np.tri(len(A), dtype=bool), A, A.T)


def bracket(a: Twist, b: Columns) -> Columns:
    """The Lie bracket ad(a) b, which is Featherstone's cross product of motions a × b."""
    return jnp.concatenate([cross(a[:3], b[:3]), cross(a[3:], b[:3]) + cross(a[:3], b[3:])])


class Pose(NamedTuple):
    """A child frame in its parent."""

    rotation: Float[Array, "3 3"]
    position: Vector

    @staticmethod
    def identity() -> "Pose":
        return Pose.shift(np.zeros(3))

    @staticmethod
    def shift(position: Float[ArrayLike, "*stack 3"]) -> "Pose":
        """A translation without a rotation."""
        position = jnp.asarray(position, float)
        return Pose(jnp.broadcast_to(np.eye(3), (*position.shape, 3)), position)

    @staticmethod
    def from_matrix(g: Float[Array, "*stack 4 4"]) -> "Pose":
        return Pose(g[..., :3, :3], g[..., :3, 3])

    @staticmethod
    def from_planar(chi: Float[Array, "3"]) -> "Pose":
        """From [θ, x, y]."""
        c, s = jnp.cos(chi[0]), jnp.sin(chi[0])
        return Pose(jnp.array([[c, -s, 0], [s, c, 0], [0, 0, 1]]), jnp.append(chi[1:], 0.0))

    def matrix(self) -> Float[Array, "*stack 4 4"]:
        top = jnp.concatenate([self.rotation, self.position[..., None]], axis=-1)
        bottom = jnp.broadcast_to(np.eye(4)[3:], (*top.shape[:-2], 1, 4))
        return jnp.concatenate([top, bottom], axis=-2)

    def __matmul__(self, child: "Pose") -> "Pose":
        return Pose(self.rotation @ child.rotation, self.point(child.position))

    def inverse(self) -> "Pose":
        return Pose(self.rotation.T, -self.rotation.T @ self.position)

    def point(self, in_child: Vector) -> Vector:
        return self.position + self.rotation @ in_child

    def twist_to_parent(self, twist: Columns) -> Columns:
        """Ad(g) twist."""
        w = self.rotation @ twist[:3]
        return jnp.concatenate([w, self.rotation @ twist[3:] + cross(self.position, w)])

    def twist_to_child(self, twist: Columns) -> Columns:
        """Ad(g)⁻¹ twist."""
        v = twist[3:] - cross(self.position, twist[:3])
        return jnp.concatenate([self.rotation.T @ twist[:3], self.rotation.T @ v])

    def wrench_to_parent(self, wrench: Columns) -> Columns:
        """Ad(g)⁻ᵀ wrench."""
        f = self.rotation @ wrench[3:]
        return jnp.concatenate([self.rotation @ wrench[:3] + cross(self.position, f), f])

    def wrench_to_child(self, wrench: Columns) -> Columns:
        """Ad(g)ᵀ wrench."""
        moment = wrench[:3] - cross(self.position, wrench[3:])
        return jnp.concatenate([self.rotation.T @ moment, self.rotation.T @ wrench[3:]])

    def inertia_to_parent(self, inertia: Float[Array, "6 6"]) -> Float[Array, "6 6"]:
        """Ad(g)⁻ᵀ I Ad(g)⁻¹, for any symmetric I."""
        R, P = self.rotation, skew(self.position)
        A = symmetric(R @ inertia[:3, :3] @ R.T)
        B = R @ inertia[:3, 3:] @ R.T
        C = symmetric(R @ inertia[3:, 3:] @ R.T)
        shifted = B + P @ C
        return jnp.block([[symmetric(A + P @ B.T - shifted @ P), shifted], [shifted.T, C]])


def velocity_in_world(base: Pose, point: Vector, twists: Columns, mask: np.ndarray) -> Columns:
    """The angular velocity, and the velocity of a point, in the world's axes.

    `twists` and `point` are given in the frame `base`. `mask` is that of the chain.
    """
    spin, velocity = twists[:3], twists[3:] - cross(point, twists[:3])
    in_world = jnp.concatenate([base.rotation @ spin, base.rotation @ velocity])
    return (in_world.T * mask).T


class Inertia(NamedTuple):
    """The inertia of a rigid body about the origin of a frame, in that frame's axes.

    The inertia of two bodies together is the sum of theirs, field by field.
    """

    mass: Scalar
    moment: Vector  # mass × centre of mass
    rotational: Float[Array, "3 3"]

    @staticmethod
    def of_body(mass: Scalar, center: Vector, rotational: Float[Array, "3 3"]) -> "Inertia":
        """From the rotational inertia about the centre of mass."""
        C = skew(center)
        return Inertia(mass, mass * center, symmetric(rotational - (mass * C) @ C))

    @staticmethod
    def of_sections(diagonal: Float[Array, "*stack 6"]) -> "Inertia":
        """From (J_x, J_y, J_z, m, m, m), for bodies centred on their frames."""
        moments = diagonal[..., :3]
        return Inertia(diagonal[..., 3], jnp.zeros_like(moments), moments[..., None] * np.eye(3))

    def to_parent(self, pose: Pose) -> "Inertia":
        """The same body's inertia in the parent's frame, by the parallel-axis theorem."""
        R, P = pose.rotation, skew(pose.position)
        turned = R @ self.moment
        moment = turned + self.mass * pose.position
        rotational = R @ self.rotational @ R.T - P @ skew(moment) - skew(turned) @ P
        return Inertia(self.mass, moment, symmetric(rotational))

    def __matmul__(self, twist: Columns) -> Columns:
        """The momentum of a twist."""
        w, v = twist[:3], twist[3:]
        angular = self.rotational @ w + cross(self.moment, v)
        return jnp.concatenate([angular, self.mass * v - cross(self.moment, w)])

    def matrix(self) -> Float[Array, "6 6"]:
        return self @ jnp.asarray(np.eye(6))

    def wrench(self, twist: Twist, acceleration: Twist) -> Wrench:
        """The wrench I η̇ − ad(η)ᵀ I η that gives the body this motion (Newton and Euler)."""
        w, v, momentum = twist[:3], twist[3:], self @ twist
        turning = cross(w, momentum[:3]) + cross(v, momentum[3:])
        return self @ acceleration + jnp.concatenate([turning, cross(w, momentum[3:])])
