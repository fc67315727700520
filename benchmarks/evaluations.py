"""Forward dynamics inside a `lax.scan`, which leaves out the cost of a call from Python."""

import jax
import jax.numpy as jnp
import numpy as np

from .timing import measure


def bent_state(robot, *batch):
    """A bent, moving state."""
    return np.random.default_rng(0).uniform(-0.1, 0.1, (*batch, 2 * robot.dofs))


def mean_rate(model, y, u, steps):
    """The mean of ẏ over Euler steps that are small enough to be stable on every robot."""

    def step(carry, _):
        y, total = carry
        yd = model.forward_dynamics(0.0, y, None if u is None else (u,))
        return (y + 1e-8 * yd, total + yd), None

    return jax.lax.scan(step, (y, jnp.zeros_like(y)), length=steps)[0][1] / steps


def time_one(robot):
    steps = 2000 // robot.segments
    scan = lambda y, u: mean_rate(robot.model, y, u, steps)
    return measure(scan, bent_state(robot), robot.u, evaluations=steps)
