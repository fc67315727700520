"""Poses as vectors, `[θ, x, y]` and `[qw, qx, qy, qz, x, y, z]`, and as homogeneous matrices."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from soromox._base.checks import as_shaped
from soromox.geometry import rotations
from soromox.geometry._boundary import checked_jit
from soromox.geometry._transforms import rotation_and_position, transform_of

__all__ = [
    "planar_pose_to_transform",
    "quaternion_pose_to_transform",
    "transform_to_planar_pose",
    "transform_to_quaternion_pose",
]


@checked_jit
def planar_pose_to_transform(pose: Float[Array, "3"]) -> Float[Array, "3 3"]:
    """From `[θ, x, y]`."""
    theta, x, y = as_shaped("pose", pose, (3,), "[theta, x, y]")
    c, s = jnp.cos(theta), jnp.sin(theta)
    return jnp.array([[c, -s, x], [s, c, y], [0, 0, 1]])


@checked_jit
def transform_to_planar_pose(transform: Float[Array, "3 3"]) -> Float[Array, "3"]:
    """To `[θ, x, y]`, with θ in [−π, π]."""
    g = as_shaped("transform", transform, (3, 3))
    return jnp.append(jnp.arctan2(g[1, 0], g[0, 0]), g[:2, 2])


@checked_jit
def quaternion_pose_to_transform(pose: Float[Array, "7"]) -> Float[Array, "4 4"]:
    """From `[qw, qx, qy, qz, x, y, z]`. The quaternion is normalised; zero means no rotation."""
    pose = as_shaped("pose", pose, (7,), "[qw, qx, qy, qz, x, y, z]")
    return transform_of(rotations.quaternion_to_matrix(pose[:4]), pose[4:])


@checked_jit
def transform_to_quaternion_pose(transform: Float[Array, "4 4"]) -> Float[Array, "7"]:
    """To `[qw, qx, qy, qz, x, y, z]`, with qw ≥ 0."""
    R, p = rotation_and_position(transform)
    return jnp.concatenate([rotations.matrix_to_quaternion(R), p])
