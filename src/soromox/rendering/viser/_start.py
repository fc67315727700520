"""What a live simulation finds out before it starts."""

from typing import Any

import numpy as np
from jaxtyping import Float

from soromox._base import checks
from soromox.analysis import static_equilibrium
from soromox.environment.loads.interface import as_loads
from soromox.rendering._arguments import finite
from soromox.rendering.shapes._drawable import Drawable
from soromox.rendering.viser._dragging import Spring, slack_spring, tip_of
from soromox.rendering.viser._ranges import GivenRanges, holding_input, slider_ranges
from soromox.rendering.viser._tick import LONGEST_TICK, Ramp, simulate
from soromox.systems import SoftRobot, SystemState
from soromox.systems.interface import size_at, starting_input, starting_state, total_mass

__all__ = ["first_state", "preview", "spring_stiffness"]

_SPRING_OVER_ROBOT = 20.0  # how much stiffer the mouse pulls than is needed to move the tip
_FURTHEST_IN_VIEW = 2.5  # sizes of the robot; a tip that stays attached moves by at most 2


def first_state(
    robot: SoftRobot, given: SystemState | None, input_ranges: GivenRanges, loads: Any
) -> tuple[SystemState, Float[np.ndarray, "m 2"]]:
    """The checked state with its input, and the ends of sliders that hold this input."""
    state = _resting_state(robot, loads) if given is None else given
    checks.check_type("initial_state", state, SystemState)
    y, m = finite("initial_state.y", state.y, (robot.state_size,)), robot.num_actuators
    ranges = slider_ranges(robot, y[: robot.num_dofs], input_ranges)
    u = np.clip(0, *ranges.T) if state.u is None else finite("initial_state.u", state.u, (m,))
    ranges = np.column_stack([np.minimum(ranges[:, 0], u), np.maximum(ranges[:, 1], u)])
    return SystemState(float(finite("initial_state.t", state.t, ())), y, u), ranges


def _resting_state(robot: SoftRobot, loads: Any) -> SystemState:
    """A robot that needs an input to rest starts in its equilibrium under that input."""
    u = starting_input(robot, loads)
    state = starting_state(robot, u)
    y = np.asarray(state.y)
    if np.any(robot.rest_input()):
        rest = static_equilibrium(robot, u, loads=loads or (), throw=False)
        settled = np.asarray(robot.pack_state(rest.q, np.zeros(robot.num_dofs)))
        y = settled if rest.converged else y
    u = u + holding_input(robot, y[: robot.num_dofs])
    return SystemState(state.t, y, u if u.any() else None)


def preview(body: Drawable, state: SystemState, loads: Any) -> Float[np.ndarray, "time n"]:
    """Shapes of the first second, for the camera to hold. This also compiles the simulation.

    They end once a part falls or flies away, since a view that held it would show next to nothing.
    """
    robot, states = body.robot, [np.asarray(state.y)]
    loads = *as_loads(loads, robot), slack_spring(robot)
    first_points = body.backbone(states[0][: robot.num_dofs])
    for k in range(10):
        t = state.t + k * LONGEST_TICK
        y = np.asarray(simulate(robot, t, states[-1], Ramp.at_rest(state.u), LONGEST_TICK, loads))
        if not np.isfinite(y).all():
            break
        moves = body.backbone(y[: robot.num_dofs]) - first_points
        if np.abs(moves).max() > _FURTHEST_IN_VIEW * body.size:
            break
        states.append(y)
    return np.array(states)[:, : robot.num_dofs]


def spring_stiffness(robot: SoftRobot, state: SystemState, loads: tuple) -> float:
    """[N/m], at which the tip follows the mouse closely.

    It tries ever stiffer springs until one moves the tip. Unlike a formula in the stiffness matrix,
    that also works for robots that loops, servos or contact hold.
    """
    n = robot.num_dofs
    size = size_at(robot, np.asarray(state.y)[:n])

    def tip_after(spring: Spring) -> np.ndarray:
        y = simulate(robot, state.t, state.y, Ramp.at_rest(state.u), LONGEST_TICK, (*loads, spring))
        return np.asarray(tip_of(robot, y[:n]))

    free = tip_after(slack_spring(robot))
    pull = 0.02 * size * np.array([0.6, 0.64, 0.48])[: len(free)]  # along no axis of the robot
    softest = float(total_mass(robot)) / LONGEST_TICK**2
    for stiffness in (softest * 3.0 ** np.arange(-4, 12)).tolist():
        moved = np.linalg.norm(tip_after(Spring(free + pull, stiffness)) - free)
        if moved > 0.3 * np.linalg.norm(pull):
            return _SPRING_OVER_ROBOT * stiffness
    return softest  # Nothing moves the tip.
