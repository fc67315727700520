"""The input under which a live simulation starts, and the ends of its sliders."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Float

from soromox.analysis import static_equilibrium
from soromox.mechanics.interface import body_of
from soromox.rendering._arguments import finite
from soromox.rendering.viser._dragging import tip_of
from soromox.systems import Assembly, SoftRobot
from soromox.systems.assembly.interface import Members
from soromox.systems.interface import actuation_of, appearance_of, as_bounds, channel_names

__all__ = ["GivenRanges", "holding_input", "slider_ranges"]

Ranges = Float[np.ndarray, "m 2"]
GivenRanges = ArrayLike | Mapping[int | str, ArrayLike] | None

# An input is strong if it moves the end of a segment by either of these.
_STRONG_TURN = 1.5  # [rad]
_STRONG_SHIFT = 0.4  # of the robot's size
_FULL_TURN = 6.3  # [rad], rounded up to a notch of the slider
_FRACTIONS_OF_REST = (0.0, 0.05, 0.1, 0.2, 0.5)  # of the resting input, at which a slider may end


def holding_input(robot: SoftRobot, q: Float[np.ndarray, " dof"]) -> Float[np.ndarray, " m"]:
    """The weight on each joint that is driven by force, such as a drone's; zero for the rest."""
    u = np.zeros(robot.num_actuators)
    members = Members(robot) if isinstance(robot, Assembly) else ()
    if driven := [member for member in members if member.part.drive == "force"]:
        weight = np.asarray(robot.gravitational_force(jnp.asarray(q)))
        for member in driven:
            u[member.joint_inputs] = weight[member.joint_coordinates]
    return np.where(np.abs(u) > 1e-12 * np.abs(u).max(initial=0), u, 0.0)  # without round-off


def slider_ranges(robot: SoftRobot, q: Float[np.ndarray, " dof"], given: GivenRanges) -> Ranges:
    """Those that are given, for all inputs or by index or label for some, and else the default."""
    m, labels = robot.num_actuators, channel_names(robot)[0]
    if given is not None and not isinstance(given, Mapping):
        return np.broadcast_to(_checked(given, (m, 2)), (m, 2))
    ranges = _default_ranges(robot, q)
    for key, ends in (given or {}).items():
        if not (named := [k for k, label in enumerate(labels) if key in (k, label)]):
            raise ValueError(
                f"A key of `input_ranges` must be the index of an input, or one of the labels "
                f"{labels}; got {key!r}."
            )
        ranges[named] = _checked(ends, (2,))
    return ranges


def _checked(given: Any, shape: tuple[int, ...]) -> np.ndarray:
    ranges = finite("input_ranges", given)
    if ranges.shape not in ((2,), shape) or (ranges[..., 0] >= ranges[..., 1]).any():
        raise ValueError(
            "`input_ranges` must be (low, high) with low < high, such a row for each input, or a "
            f"dictionary of such rows; got {ranges.tolist()}."
        )
    return ranges


def _default_ranges(robot: SoftRobot, q: Float[np.ndarray, " dof"]) -> Ranges:
    """Each channel's bounds. An infinite one gives way to an input that bends the robot well."""
    if (sliding := appearance_of(robot).sliding) is not None:
        return np.concatenate(list(map(_sliding_ranges, sliding.rods)))
    if (own := appearance_of(robot).input_ranges) is not None:
        return _where_it_rests(robot, np.array(own, float))
    low, high = np.array(as_bounds("bounds", None, robot), float)
    # A slider is centred on the weight that it holds, so that one of its notches is that weight.
    center = holding_input(robot, q)
    strong = np.maximum(_strong_inputs(robot, q), _one_digit(1.5 * np.abs(center)))
    high = np.where(np.isfinite(high), high, np.maximum(low, center) + strong)
    low = np.where(np.isfinite(low), low, np.minimum(high, center) - strong)
    return np.column_stack([low, np.where(high > low, high, low + strong)])


def _sliding_ranges(rod: SoftRobot) -> Ranges:
    """A full turn either way, its whole length, and the ranges that it has on its own."""
    servos = [[-_FULL_TURN, _FULL_TURN], [0.0, np.asarray(rod.segment_length).sum()]]
    own = _default_ranges(rod, np.zeros(rod.num_dofs)) if rod.num_actuators else np.zeros((0, 2))
    return np.vstack([servos, own])


def _where_it_rests(robot: SoftRobot, ranges: Ranges) -> Ranges:
    """Without the inputs near zero at which a robot that needs an input to rest would run away."""
    rest_u = np.asarray(robot.rest_input())
    if not rest_u.any():
        return ranges
    rest_under = lambda u: static_equilibrium(robot, u, throw=False)
    home = np.asarray(tip_of(robot, rest_under(rest_u).q))

    def rests(fraction: float) -> bool:
        rest = rest_under(fraction * rest_u)
        shift = np.linalg.norm(np.asarray(tip_of(robot, rest.q)) - home)
        return bool(rest.converged and rest.stable and shift < _STRONG_SHIFT * body_of(robot).size)

    fraction = next(filter(rests, _FRACTIONS_OF_REST), 1.0)
    least = np.array([float(f"{u:.2g}") for u in fraction * rest_u])
    return np.where(ranges == 0, least[:, None], ranges)


def _strong_inputs(robot: SoftRobot, q: Any) -> Float[np.ndarray, " m"]:
    """For each channel, a round input that is strong by the linearised model.

    The trial of `usual_range` does not suit a slider. It judges by the motion of the whole body,
    and so would coil a catheter's short tip twice over.
    """
    size, gravity = float(body_of(robot).size) or 1.0, np.linalg.norm(robot.params.gravity) or 1.0
    # Swinging like a pendulum stands in for the stiffness that gravity gives.
    swinging = gravity / size * np.asarray(robot.inertia_matrix(q))
    A = np.asarray(robot.actuation_matrix(q))
    deflection = np.linalg.lstsq(np.asarray(robot.stiffness_matrix()) + swinging, A)[0]
    motion = np.asarray(robot.jacobian_tips(q)) @ deflection  # per unit of effort
    # Unlike a largest component, a norm is the same for fingers that point in different directions.
    parts = np.split(motion, [1 if robot.is_planar else 3], axis=1)
    turn, shift = (np.linalg.norm(part, axis=1).max(axis=0) for part in parts)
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
    return _one_digit(strong)


def _one_digit(values: Float[np.ndarray, " m"]) -> Float[np.ndarray, " m"]:
    return np.array([float(f"{value:.0e}") for value in values])
