"""The constraints of an assembly: its loops, and joints that follow a target or another joint.

They allow only the motions with J_c q̇ = 0, and their reactions are the forces J_cᵀ λ.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from soromox.mechanics.interface import Coordinates, Mobility, body_of
from soromox.native import fuse
from soromox.native.interface import map_over
from soromox.systems import SoftRobot
from soromox.systems.interface import model_of
from soromox.systems.statics.interface import Balance

__all__ = ["constraint_jacobian", "has_constraints", "multipliers", "without_reactions"]


def has_constraints(robot: SoftRobot) -> bool:
    body = body_of(robot)
    return (body.has_parts or body.has_sliding_rods) and bool(model_of(robot).constraints)


@fuse
def constraint_jacobian(robot: SoftRobot, q: Coordinates) -> Float[Array, "rows dof"]:
    """J_c, whose rows may be redundant."""
    return Balance(robot, jnp.zeros(robot.num_actuators), ()).held(q).jacobian()


def multipliers(
    gram: Float[Array, "rows rows"], right_sides: Float[Array, "count rows"]
) -> Float[Array, "count rows"]:
    """For each right side b, a λ with `gram` λ = b. Redundant rows may make `gram` singular."""
    typical = gram[np.diag_indices(len(gram))].max()
    return map_over(Mobility.of(gram, typical).solve, right_sides)


def without_reactions(
    robot: SoftRobot, q: Coordinates, forces: Float[Array, "count dof"]
) -> Float[Array, "count dof"]:
    """What is left of each force once the reactions have carried as much of it as they can."""
    J_c = constraint_jacobian(robot, q)
    return forces - multipliers(J_c @ J_c.T, forces @ J_c.T) @ J_c
