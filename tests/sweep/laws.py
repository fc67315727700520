"""What a motion must obey, whatever solver has found it. Each gives the fraction that is amiss."""

import jax
import numpy as np


def momentum(draw, path):
    """A weightless robot that starts at rest has no momentum, and its centre stays."""
    robot, (q, qd, _) = draw.robot, draw.robot.split_state(path.y)
    momenta = lambda qd: np.abs(jax.vmap(robot.momentum)(q, qd)).max(axis=0).reshape(2, 3).max(1)
    centres = np.asarray(jax.vmap(robot.center_of_mass)(q))
    drift = np.abs(centres - centres[0]).max() / float(robot.length)
    return max(drift, *momenta(qd) / momenta(qd.at[:, :6].set(0)))


def energy(draw, path):
    """Under constant forces as inputs, the energy less their work never rises."""
    robot, (q, qd, _) = draw.robot, draw.robot.split_state(path.y)
    work = np.asarray(jax.vmap(robot.actuator_coordinates)(q) @ draw.u) if len(draw.u) else 0.0
    left = np.asarray(jax.vmap(robot.total_energy)(q, qd)) - work
    exchanged = max(np.ptp(work), np.ptp(jax.vmap(robot.kinetic_energy)(q, qd)), np.ptp(left))
    return (left - np.minimum.accumulate(left)).max() / max(exchanged, 1e-300)


def parallel_cranks(draw, path):
    """The first two coordinates are the angles of a parallelogram's cranks."""
    return max(np.abs(path.y[:, 0] - path.y[:, 1]).max(), energy(draw, path))
