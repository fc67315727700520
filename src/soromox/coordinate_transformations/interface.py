"""What the other packages of the library may use of this one. It is not for users."""

from soromox.coordinate_transformations._access import (
    check_sizes,
    desired,
    jacobian_rate,
    task_components,
    task_drift,
    task_error,
    task_mobility,
    transformed_force,
)
from soromox.coordinate_transformations._common import (
    HashableModule,
    actuation_at_rest,
    check_has_no_sliding_rods,
    check_lossless,
    rank_of,
    solve_spd,
    unwrap_static,
    wrap_static,
)
from soromox.coordinate_transformations._held import has_constraints, without_reactions
from soromox.coordinate_transformations._reference import ReferenceTrajectory, as_time

__all__ = [
    "HashableModule",
    "ReferenceTrajectory",
    "actuation_at_rest",
    "as_time",
    "check_has_no_sliding_rods",
    "check_lossless",
    "check_sizes",
    "desired",
    "has_constraints",
    "jacobian_rate",
    "rank_of",
    "solve_spd",
    "task_components",
    "task_drift",
    "task_error",
    "task_mobility",
    "transformed_force",
    "unwrap_static",
    "without_reactions",
    "wrap_static",
]
