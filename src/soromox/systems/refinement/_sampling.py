"""What a robot's shape is at places that mean the same on every mesh."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from soromox.mechanics.interface import Coordinates, Pose, Site, body_of
from soromox.native.interface import filtered_jit
from soromox.systems.base._robot import SoftRobot
from soromox.systems.gvs import GVS
from soromox.systems.refinement._robots import members_of
from soromox.systems.refinement._rods import Rod, joint_dofs, mesh_of
from soromox.systems.refinement._transfer import strain_per_coordinate

__all__ = ["poses_along", "section_stiffness", "strains_at", "undeformed"]

# A mesh is most accurate at its borders. With a prime number of intervals, no place falls on one.
_PLACES = 200
_SECTIONS = 17  # of a segment


def poses_along(robot: SoftRobot, q: Coordinates) -> dict[str, Pose]:
    """For each part, the poses at even steps along its backbone, or the one of its rigid body."""
    body = body_of(robot)
    backbone: Any = body.backbone(q, _PLACES)
    if not body.has_parts:
        return {"": jax.vmap(Pose.from_planar if robot.is_planar else Pose.from_matrix)(backbone)}
    poses = {name: jax.vmap(Pose.from_matrix)(matrices) for name, matrices in backbone.items()}
    if names := [x.name for x in members_of(robot) if x.part._is_rigid and x.part.name]:
        of_bodies = body.locate(q, [Site(name) for name in names]).poses()
        for k, name in enumerate(names):
            poses[name] = jax.tree.map(lambda x, k=k: x[k : k + 1], of_bodies)
    return poses


def undeformed(robot: SoftRobot, q: Coordinates) -> Coordinates:
    """From where its displacements count. Sliding rods stay fed and turned as they are in q."""
    if not body_of(robot).has_sliding_rods:
        return body_of(robot).initial_guess()
    is_servo = np.arange(robot.num_dofs) < robot._modes.servo_slots.stop  # type: ignore[attr-defined]
    return jnp.where(is_servo, q, 0.0)


def strains_at(
    rod: Rod, qs: Float[np.ndarray, "row dof"], s: Float[np.ndarray, " place"]
) -> Float[np.ndarray, "row place 6"]:
    """How far the strains at these arc lengths are from those at rest. Nothing may be traced."""
    lengths = np.asarray(rod.segment_length, float)
    ends = np.cumsum(lengths)
    segments, strains, first = np.searchsorted(ends[:-1], s), np.zeros((len(qs), len(s), 6)), 0
    for k, (piece, of_joint) in enumerate(zip(mesh_of(rod), joint_dofs(rod), strict=True)):
        own = slice(first + of_joint, first := first + of_joint + piece.num_dofs)
        basis = piece.functions(1 + (s[segments == k] - ends[k]) / lengths[k])
        basis = basis * strain_per_coordinate(rod, lengths[k])
        strains[:, segments == k] = np.einsum("pik,rk->rpi", basis, qs[:, own])
    return strains


@filtered_jit
def section_stiffness(rod: Rod) -> Float[Array, "segment section 6"]:
    """Against each strain, at even steps from the start of each segment to its end."""
    if isinstance(rod, GVS):
        return rod._diagonals(range(rod.num_segments), np.linspace(0, 1, _SECTIONS))[1]
    return jnp.tile(rod._stiffness()[:, None], (1, _SECTIONS, 1))
