"""A linear system whose optimal controllers and filters are known in closed form."""

import jax.numpy as jnp
import numpy as np

from soromox.systems import DynamicalSystem, SystemState


class Oscillator(DynamicalSystem):
    """A mass on a spring, with two forces of which the second also feeds the position."""

    def forward_dynamics(self, t, y, actuation_args=None):
        u = actuation_args[0]
        return jnp.array([y[1] + 0.2 * u[1], -4 * y[0] - 0.1 * y[1] + u[0] + 0.5 * u[1]])


SYSTEM = Oscillator(1, 2)
MODEL = SYSTEM.discretize(0.1)
START = SystemState(0.0, np.array([1.0, -0.5]))


def matrices():
    """A and B, from steps alone."""
    after = lambda z: np.asarray(MODEL.step(SystemState(0.0, z[:2]), z[2:]).y)
    return np.split(np.column_stack(list(map(after, np.eye(4)))), 2, axis=1)
