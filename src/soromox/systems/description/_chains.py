"""What several families need to describe their chains: the mounting, and constant-strain runs."""

from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from soromox.geometry import poses
from soromox.mechanics.interface import ABSENT, Chain, ConstantStrain, Inertia, Pose, Run

if TYPE_CHECKING:
    from soromox.systems.base._robot import SoftRobot

__all__ = ["constant_strain_run", "mounted_chain", "rotational_scale", "scatter", "spatial"]


def mounted_chain(
    robot: "SoftRobot",
    *runs: Run,
    base_pose: Array | None = None,
    first: Pose | None = None,
    **options: Any,
) -> Chain:
    """The chain of these runs, under the robot's gravity.

    Args:
        base_pose: In place of the robot's own.
        first: Leads from the base to the first element.
        options: Further fields of the `Chain`.
    """
    gravity, pose = robot.params.gravity, robot.base_pose if base_pose is None else base_pose
    if robot.is_planar:
        base, gravity = Pose.from_planar(pose), jnp.append(gravity, 0.0)
        options["base_angle"] = pose[0]
    else:
        base = Pose.from_matrix(poses.quaternion_pose_to_transform(pose))
    base = base if first is None else base @ first
    return Chain(runs, base, gravity, robot.segment_length, **options)


def spatial(planar: Float[Array, "*stack 3"]) -> Float[Array, "*stack 6"]:
    """Planar strains among the six spatial ones."""
    return jnp.pad(planar, [(0, 0)] * (planar.ndim - 1) + [(2, 1)])


def rotational_scale(length: Float[Array, " count"], enabled: bool) -> Float[Array, "count 6"]:
    """Strain per unit coordinate: 1, or 1/L where a coordinate is the angle over a segment."""
    ones = jnp.ones((len(length), 3))
    return jnp.hstack([ones / length[:, None] if enabled else ones, ones])


def constant_strain_run(
    active: Bool[np.ndarray, "count 6"],
    *,
    length: Float[Array, " count"],
    reference: Float[Array, "count 6"],
    scale: Float[Array, "count 6"],
    num_nodes: int,
    inertia: Inertia,
    stiffness: Float[Array, "count 6 6"],
    damping: Float[Array, "count 6 6"],
    exit_shift: Float[Array, "count 3"] | None = None,
) -> Run:
    """All segments of a robot as one run, with a slot for each strain that is active in any.

    The coordinates are the active strains in order; `stiffness` and `damping` act on strains.
    """
    slots, count = np.flatnonzero(active.any(axis=0)), len(active)
    coordinates = np.where(active, np.cumsum(active).reshape(active.shape) - 1, ABSENT)[:, slots]
    matrix = scale[:, :, None] * np.eye(6)[:, slots]
    project = lambda A: (A * scale[:, :, None] * scale[:, None, :])[:, slots][:, :, slots]
    return Run(
        ConstantStrain(length, reference, matrix=matrix, num_nodes=num_nodes),
        Pose.shift(np.zeros((count, 3)) if exit_shift is None else exit_shift),
        inertia,
        project(stiffness),
        project(damping),
        coordinates=tuple(map(tuple, coordinates.tolist())),
        segments=tuple(range(count)),
    )


def scatter(
    q: Float[Array, " dof"], active: Bool[np.ndarray, "count d"]
) -> Float[Array, "count d"]:
    """Each coordinate in the place of its strain, and zeros in the others."""
    return jnp.append(0.0, q)[np.cumsum(active).reshape(active.shape) * active]
