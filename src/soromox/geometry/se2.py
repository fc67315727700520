"""The group of rigid motions in a plane: 3 × 3 transforms and twists `[ω, v_x, v_y]`.

Each formula is the spatial one, restricted to the xy plane.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from soromox._base.checks import as_shaped
from soromox.geometry import poses, se3
from soromox.geometry._boundary import checked_jit
from soromox.geometry._transforms import twist_to

__all__ = ["adjoint", "coadjoint", "exp", "hat", "inverse", "log", "small_adjoint", "tangent"]

Twist = Float[Array, "3"]
Matrix = Float[Array, "3 3"]

# Planar homogeneous points among spatial ones.
_POINTS: Any = np.eye(4, dtype=np.int8)[:, [0, 1, 3]]


@checked_jit
def hat(twist: Twist) -> Matrix:
    """[[0, −ω, v_x], [ω, 0, v_y], [0, 0, 0]]."""
    return _POINTS.T @ se3.hat(_spatial_twist(twist)) @ _POINTS


@checked_jit
def exp(twist: Twist) -> Matrix:
    """The motion along a twist for unit time."""
    return _POINTS.T @ se3.exp(_spatial_twist(twist)) @ _POINTS


@checked_jit
def log(transform: Matrix) -> Twist:
    """The twist that leads to a transform with a turn of at most π."""
    return _twist_to(poses.transform_to_planar_pose(transform))


@checked_jit
def inverse(transform: Matrix) -> Matrix:
    """[[Rᵀ, −Rᵀp], [0, 1]]."""
    return _POINTS.T @ se3.inverse(_spatial_transform(transform)) @ _POINTS


@checked_jit
def adjoint(transform: Matrix) -> Matrix:
    """Ad(g), which takes twists from the frame g to its parent."""
    return se3.adjoint(_spatial_transform(transform))[2:5, 2:5]


@checked_jit
def small_adjoint(twist: Twist) -> Matrix:
    """ad(ξ), the matrix of the Lie bracket."""
    return se3.small_adjoint(_spatial_twist(twist))[2:5, 2:5]


@checked_jit
def coadjoint(twist: Twist) -> Matrix:
    """−ad(ξ)ᵀ, which acts on wrenches and momenta."""
    return -small_adjoint(twist).T


@checked_jit
def tangent(twist: Twist) -> Matrix:
    """∫₀¹ exp(σ ad ξ) dσ, which takes ξ̇ to the twist ġ g⁻¹ of g = exp(ξ̂)."""
    return se3.tangent(_spatial_twist(twist))[2:5, 2:5]


def _twist_to(pose: Float[Array, "3"]) -> Twist:
    """The twist that leads to [θ, x, y] with a turn of θ itself, which may be anything under 2π."""
    spatial = jnp.pad(pose, (2, 1))
    return twist_to(spatial[:3], spatial[3:])[2:5]


def twist_between(start: Float[Array, "3"], end: Float[Array, "3"]) -> Twist:
    """The twist from one [θ, x, y] to another, which turns by the difference of their angles."""
    R = poses.planar_pose_to_transform(start)[:2, :2]
    return _twist_to(jnp.append(end[0] - start[0], R.T @ (end[1:] - start[1:])))


def _spatial_twist(twist: Twist) -> Float[Array, "6"]:
    return jnp.pad(as_shaped("twist", twist, (3,), "[omega, v_x, v_y]"), (2, 1))


def _spatial_transform(transform: Matrix) -> Float[Array, "4 4"]:
    g = as_shaped("transform", transform, (3, 3))
    return jnp.diag(np.eye(4)[2]) + _POINTS @ g @ _POINTS.T
