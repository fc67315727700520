"""What inverse statics asks of a robot, and how a pose measures up to it."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from soromox._base import checks
from soromox._base.numerics import precision
from soromox.analysis.statics._feeding import with_servo_efforts
from soromox.analysis.statics._targets import Targets, as_targets
from soromox.analysis.statics._winding import taut_tensions, wound_channels
from soromox.environment.contact.interface import Clearance
from soromox.mechanics.interface import Coordinates, body_of
from soromox.systems import SoftRobot
from soromox.systems.interface import actuation_of
from soromox.systems.statics.interface import Balance, Channels

__all__ = ["Goal", "Measures", "tolerance"]


def tolerance() -> float:
    """A miss below this fraction of the robot's length, or of a radian, counts as none."""
    return precision(3 / 8)


class Measures(NamedTuple):
    """Of one pose. Their derivatives have a leading axis over the inputs."""

    misses: Float[Array, "*input miss"]  # as in `Misses.flat`
    efforts: Float[Array, "*input channels"]
    # By how much each limit is kept: first those of the efforts, and then the clearances.
    margins: Float[Array, "*input limits"]


class Goal(NamedTuple):
    balance: Balance
    targets: Targets
    places: Any
    min_effort: Channels | None
    clearance: Clearance | None
    servo_start: Channels | None = None  # the input at which the search starts, for sliding rods

    @staticmethod
    def of(
        robot: SoftRobot,
        loads: Any,
        *,
        s: Any,
        target: Any,
        avoid: Any,
        clearance: Any,
        direction: Any = None,
        orientation: Any = None,
        min_effort: Any = None,
        along_path: bool = False,
    ) -> "Goal":
        """From the arguments of `inverse_statics`. The targets of a path keep their rows."""
        balance = Balance.of(robot, None, loads)
        if not robot.num_actuators:
            raise ValueError("`robot` must have an actuator to reach with; it has none.")
        places, targets = as_targets(robot, s, target, direction, orientation, along_path)
        return Goal(
            balance=balance,
            targets=targets,
            places=places,
            min_effort=_as_min_effort(robot, min_effort),
            clearance=Clearance.of(robot, avoid, clearance),
        )

    def ignoring_obstacles(self) -> "Goal":
        """It has the same structure, so it needs no kernel of its own."""
        if self.clearance is None:
            return self
        distance = jnp.full_like(self.clearance.distance, -np.inf)
        return self._replace(clearance=self.clearance._replace(distance=distance))

    def measure(self, q: Coordinates, u: Channels) -> Measures:
        robot, margins = self.balance.robot, [q[:0]]
        efforts = robot.actuator_efforts(q, u) if robot.actuator_input_metadata else u
        if self._limits_efforts:
            least, taut = self.min_effort, taut_tensions(robot)
            margins.append(
                efforts - (taut if least is None else jnp.where(least > taut, least, taut))
            )
        if self.clearance is not None:
            # The search aims a little wide, so that what it leaves over cannot undercut the gap.
            gaps = self.clearance.gaps(robot, q) / body_of(robot).size
            margins.append(gaps - tolerance() / 2)
        if self.servo_start is not None:
            efforts = with_servo_efforts(robot, efforts, u - self.servo_start)
        misses = self.targets.misses(robot, q, self.places).flat()
        return Measures(misses, efforts, jnp.concatenate(margins))

    def allows(self, measures: Measures) -> Bool[Array, ""]:
        """Whether the pose keeps the least efforts and the clearance that were asked for."""
        is_allowed, efforts = jnp.array(True), measures.efforts
        if self.min_effort is not None:
            rounding = tolerance() * jnp.abs(efforts).max()
            is_allowed &= jnp.all(measures.margins[: len(efforts)] >= -rounding)
        if self.clearance is not None:
            is_allowed &= measures.margins[len(efforts) * self._limits_efforts :].min() >= (
                -tolerance() / 2
            )
        return is_allowed

    @property
    def _limits_efforts(self) -> bool:
        return self.min_effort is not None or bool(wound_channels(self.balance.robot).any())


def _as_min_effort(robot: SoftRobot, given: Any) -> Channels | None:
    """With −∞ for the channels that have none. One number is for the tendons alone."""
    if given is None:
        return None
    least = checks.broadcast("min_effort", given, robot.num_actuators)
    if not checks.is_traced(least):
        checks.check_entries("min_effort", least, np.asarray(least) < np.inf, "a number or -inf")
    if np.ndim(given):
        return least
    is_tendon = np.zeros(robot.num_actuators, bool)
    for _, actuator, own in actuation_of(robot).every_actuator():
        is_tendon[own] = actuator.metadata.kind == "tendon"
    if not is_tendon.any():
        raise ValueError(
            "One number as `min_effort` is the least tension of the tendons, and this robot has "
            f"none. Give one for each of its {robot.num_actuators} channels, with -inf for none."
        )
    checks.check_nonnegative("min_effort", checks.as_numbers("min_effort", given))
    return jnp.where(is_tendon, least, -np.inf)
