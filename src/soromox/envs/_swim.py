"""Swim as far as possible."""

from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from soromox._base import checks
from soromox.environment import Fluid
from soromox.envs._scenes import Senses, check_spatial, functions_of
from soromox.envs._task import Task, as_range
from soromox.mechanics.interface import Scalar
from soromox.simulation import SystemState
from soromox.systems import (
    GVS,
    Assembly,
    GVSSegment,
    JointSpec,
    LinkSpec,
    SoftRobot,
    StrainBasisSpec,
)

__all__ = ["swim_task"]

_STIR = 0.01  # how far each coordinate is off its rest at a reset, in units of the observation
_EEL_RANGE = -0.006, 0.006  # generalized forces [N·m²], which bend a segment by about 0.6 rad


def swim_task(
    robot: SoftRobot | None = None,
    *,
    fluid: Fluid | None = None,
    dt: float = 0.02,
    substeps: int | None = None,
    input_range: Any = None,
    randomize: Mapping[str, Any] | None = None,
) -> Task:
    """The robot floats in the `fluid`, by default water, and must swim toward −x.

    An assembly must bring its own free joint. The default robot is an eel of four segments, 0.4 m
    long and as dense as water. Its head points that way, and each input bends one segment.

    The reward is the speed in lengths a second, and `info` has the `travel` [m]. The swimmer does
    not observe where it is. The other keywords are those of `reach_task`.
    """
    if robot is None:
        robot, input_range = _eel(), _EEL_RANGE if input_range is None else input_range
    fluid = Fluid() if fluid is None else fluid
    checks.check_type("fluid", fluid, Fluid)
    check_spatial(robot)
    inputs = as_range(robot, input_range)
    robot = robot if isinstance(robot, Assembly) else robot.floating()
    free = [part.name for part in robot.parts if part.joint.type == "free"]
    if not free:
        raise ValueError(
            "`robot` must have a part on a free joint to swim; this assembly has none."
        )
    y, first = robot.rest_state().y, robot.coordinates(free[0]).start
    home = robot.center_of_mass(y[: robot.num_dofs])
    scene = _Swim(Senses.of(robot, y, robot.length), y, home, robot.length, first + 3)
    model = robot.discretize(dt, substeps=substeps, loads=fluid)
    return Task(model, **functions_of(scene), input_range=inputs, randomize=randomize)


def _eel() -> GVS:
    link = LinkSpec.elliptical(E=5e5, nu=0.5, rho=1000, eta=1e4, L=0.1, a=0.011, b=0.018)
    segment = GVSSegment(link, JointSpec.fixed(), StrainBasisSpec("legendre", ["kappa_z"], 0), 5)
    return GVS.from_segments([segment] * 4, base_pose=np.eye(7)[0])


class _Swim(eqx.Module):
    senses: Senses
    start: Float[Array, " state"]
    home: Float[Array, "3"]  # where the centre of mass starts
    length: Scalar
    translation: int = eqx.field(static=True)  # the first of the free joint's three entries of q

    def reset(self, robot: SoftRobot, key: PRNGKeyArray) -> SystemState:
        scales = self.senses.of_state[: robot.num_dofs]
        stir = jnp.where(scales > 0, _STIR * jax.random.normal(key, scales.shape) / scales, 0.0)
        return SystemState(0.0, self.start + jnp.pad(stir, (0, len(self.start) - len(stir))))

    def observe(self, robot: SoftRobot, state: SystemState) -> Array:
        """Where it is does not matter."""
        everything, first = self.senses.observation(state), self.translation
        return jnp.concatenate([everything[:first], everything[first + 3 :]])

    def reward(self, robot: SoftRobot, state: SystemState, action: Array) -> Scalar:
        """The speed of the centre of mass, in lengths a second."""
        q, qd, _ = robot.split_state(state.y)
        return -jax.jvp(robot.center_of_mass, (q,), (qd,))[1][0] / self.length

    def info(self, robot: SoftRobot, state: SystemState) -> dict[str, Array]:
        return {"travel": self.home[0] - robot.center_of_mass(state.y[: robot.num_dofs])[0]}
