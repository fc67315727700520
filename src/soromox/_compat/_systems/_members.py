"""Methods and properties that upstream's robots have, written in terms of our own."""

import inspect
from collections.abc import Callable
from typing import Any

from jaxtyping import Array, ArrayLike, Float

from soromox import _checks
from soromox.mechanics._spatial import Coordinates
from soromox.simulation._options import save_times
from soromox.systems import GVS, PCSParams, PlanarPCSParams, SoftRobot

__all__ = [
    "BATCHED_METHODS",
    "abscissa_batched",
    "compute_save_times",
    "num_padded_dofs",
    "poses_and_jacobians",
    "radius",
    "segment_lengths",
]

# Upstream 0.5 ends each of these in `_abscissa_batched`, where we end it in `_batched`.
BATCHED_METHODS = (
    "forward_kinematics",
    "jacobian",
    "jacobian_bodyframe",
    "jacobian_inertialframe",
    "jacobian_and_time_derivative",
    "jacobian_and_time_derivative_bodyframe",
    "jacobian_and_time_derivative_inertialframe",
)


def abscissa_batched(stem: str) -> Callable:
    """A method that calls `stem_batched`, and so follows a subclass that overrides it."""
    ours = f"{stem}_batched"

    def method(self: SoftRobot, *args: Any, **kwargs: Any) -> Any:
        return getattr(self, ours)(*args, **kwargs)

    method.__name__ = method.__qualname__ = f"{stem}_abscissa_batched"
    method.__doc__ = f"Another name for `{ours}`."
    method.__signature__ = inspect.signature(getattr(SoftRobot, ours))  # type: ignore[attr-defined]
    return method


def poses_and_jacobians(
    self: SoftRobot, q: Coordinates, s_ps: Float[ArrayLike, " points"]
) -> tuple[Float[Array, "points *pose"], Float[Array, "points d dof"]]:
    """The pose and the inertial Jacobian at each of the arc lengths `s_ps`."""
    return self.forward_kinematics_batched(q, s_ps), self.jacobian_inertialframe_batched(q, s_ps)


def compute_save_times(
    t0: ArrayLike,
    t1: ArrayLike,
    solver_dt: ArrayLike,
    save_dt: ArrayLike | None,
    save_ts: ArrayLike | None = None,
) -> Float[Array, " times"]:
    """The times that a rollout saves. They do not depend on `solver_dt`."""
    return _checks.as_float("save_ts", save_times(t0, t1, save_dt, save_ts, row_size=1))


def num_padded_dofs(self: GVS) -> int:
    """The number of coordinates if every joint and every link had `max_dof` of them."""
    return 2 * self.num_segments * self.max_dof


def segment_lengths(self: SoftRobot) -> Float[Array, " segment"]:
    """Another name for `segment_length`."""
    return self.segment_length


def radius(self: PCSParams | PlanarPCSParams) -> Float[Array, " segment"]:
    """Another name for `radius`."""
    return self.radius
