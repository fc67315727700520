"""The rods under continuous feedback, with the same controller on either side."""

from dataclasses import astuple, dataclass
from functools import cached_property

import jax.numpy as jnp
import numpy as np

from .robots import DURATION, Robot
from .rollouts import UpstreamSetting

STROKE = 0.02  # m
# Kp, Ki and Kd, on tendon lengths. With an integral in its state, upstream's solver could not be
# given the looser tolerance on velocities that makes it fastest.
GAINS = 2e3, 0.0, 50.0

# What `python -m benchmarks --search` found.
UPSTREAM_BEST = {
    "pcs2": UpstreamSetting("Kvaerno4", 1.0, 1e4, 0.03),
}


@dataclass(frozen=True)
class Controlled(Robot):
    """PD feedback winds each tendon at its own pace, and a model cancels weight and springs."""

    @classmethod
    def of(cls, robot: Robot) -> "Controlled":
        controlled = cls(*astuple(robot))
        _ = controlled.controller  # built here, since it cannot be under tracing
        return controlled

    @cached_property
    def controller(self):
        from soromox import control
        from soromox.coordinate_transformations import ActuationSpaceDynamics

        space, m = ActuationSpaceDynamics(self.model), len(self.u)
        rest = space.actuated_unactuated_coordinates(jnp.zeros(self.dofs))
        pace = np.pad(1.0 + np.arange(m), (0, self.dofs - m))
        reference = control.ReferenceTrajectory(
            jnp.array([0.0, DURATION]), x_des_fn=lambda t: rest + STROKE * jnp.sin(pace * t) ** 2
        )
        pid = control.PIDControl(*(jnp.full(m, gain) for gain in GAINS))
        return control.ActuationSpacePotentialCancellationRegulator(
            space, reference, pid, reference_in_configuration_space=False
        )

    def rollout(self, u, **options):
        """`u` is fed forward."""
        from soromox.systems import SystemState

        start = SystemState(t=0.0, y=np.zeros(2 * self.dofs), u=u)
        return self.model.rollout_closed_loop_to(start, self.controller, **options)
