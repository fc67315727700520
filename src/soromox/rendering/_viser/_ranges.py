"""The ends of the sliders of a live simulation."""

from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Float

from soromox.mechanics._host import body_of
from soromox.rendering._arguments import finite
from soromox.systems import SoftRobot
from soromox.systems._appearance import appearance_of
from soromox.systems._models import actuation_of
from soromox.systems._readouts import channel_names

__all__ = ["slider_ranges"]

# An input is strong if it moves the end of a segment by either of these.
_STRONG_TURN = 1.5  # [rad]
_STRONG_SHIFT = 0.4  # of the robot's size


def slider_ranges(
    robot: SoftRobot, q: np.ndarray, given: ArrayLike | None
) -> Float[np.ndarray, "m 2"]:
    """Each channel's bounds. An infinite one gives way to an input that bends the robot well."""
    m = robot.num_actuators
    if given is not None:
        ranges = finite("input_ranges", given)
        if ranges.shape not in ((2,), (m, 2)) or (ranges[..., 0] >= ranges[..., 1]).any():
            raise ValueError(
                f"`input_ranges` must be (low, high) with low < high, or {m} such rows, one per "
                f"channel; got {ranges.tolist()}."
            )
        return np.broadcast_to(ranges, (m, 2))
    if (own := appearance_of(robot).input_ranges) is not None:
        return own
    bounds = [
        np.column_stack([a.lower_bounds, a.upper_bounds]) for a in robot.actuator_input_metadata
    ]
    low, high = np.concatenate(bounds or [np.full((m, 2), [-np.inf, np.inf])]).T.astype(float)
    strong = _strong_inputs(robot, q)
    high = np.where(np.isfinite(high), high, np.maximum(low, 0) + strong)
    low = np.where(np.isfinite(low), low, np.minimum(high, 0) - strong)
    return np.column_stack([low, np.where(high > low, high, low + strong)])


def _strong_inputs(robot: SoftRobot, q: Any) -> Float[np.ndarray, " m"]:
    """For each channel, a round input that is strong by the linearised model."""
    size, gravity = float(body_of(robot).size) or 1.0, np.linalg.norm(robot.params.gravity) or 1.0
    # Swinging like a pendulum stands in for the stiffness that gravity gives.
    swinging = gravity / size * np.asarray(robot.inertia_matrix(q))
    A = np.asarray(robot.actuation_matrix(q))
    deflection = np.linalg.lstsq(np.asarray(robot.stiffness_matrix()) + swinging, A)[0]
    motion = np.abs(np.asarray(robot.jacobian_tips(q)) @ deflection)  # per unit of effort
    turn, shift = (x.max(axis=(0, 1)) for x in np.split(motion, [1 if robot.is_planar else 3], 1))
    share = np.maximum(turn / _STRONG_TURN, shift / (_STRONG_SHIFT * size))
    strong = 1 / np.where(share > 1e-12, share, 1.0)

    # The input of a winch is no effort, but the length that it takes in under that effort.
    is_length = np.array(channel_names(robot)[1]) == "m"
    strong = np.where(is_length, strong * np.sum(A * deflection, axis=0), strong)
    # A drive that is told where to be has no column in A.
    travel = np.where(is_length, _STRONG_SHIFT * size, _STRONG_TURN)
    strong = np.where(A.any(axis=0), strong, travel)
    for _, actuator, own in actuation_of(robot).every_actuator():
        if actuator.metadata.kind != "generic" and actuator.num_channels:
            strong[own] = strong[own].max()  # Like channels get like sliders.
    return np.array([float(f"{u:.0e}") for u in strong])
