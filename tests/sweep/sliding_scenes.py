"""Scenes of rods that slide in one another."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from robots import concentric

from .scenes import Draw, mounting, scene, spread


class Ramps(NamedTuple):
    """In the place of `Pulses`: each input rises smoothly from zero, between two times."""

    starts: np.ndarray
    ends: np.ndarray

    def is_on(self, t):
        x = jnp.clip((t - self.starts) / (self.ends - self.starts), 0, 1)
        return x**2 * (3 - 2 * x)

    def edges(self):
        return np.sort(np.append(self.starts, self.ends))


@scene
def tips_pass_each_other(rng):
    """The tube leaves the port first. The rod overtakes it, while both turn and a tendon pulls."""
    moduli = spread(rng, 5e7, 2e9) * np.array([1, 0.25])
    values = {
        "base_pose": mounting(rng),
        "rod_0.young_modulus": moduli,
        "rod_0.shear_modulus": moduli / 2.8,
        "rod_0.material_damping_coefficient": moduli * spread(rng, 3e-4, 3e-3),
        "rod_1.reference_strain[1, 2]": rng.uniform(2, 10),
    }
    # This tension bends the rod's last segment by a fifth of a radian.
    tension = 0.2 * moduli[1] * np.pi * 0.002**4 / 4 / (0.06 * 0.0015)
    turns, feeds = rng.uniform(-2, 2, 2), rng.uniform([0.1, 0.055], [0.15, 0.09])
    u = np.array([turns[0], feeds[0], tension * rng.uniform(0.2, 1), turns[1], feeds[1]])
    ramps = Ramps(np.array([0.1, 0.08, 0.15, 0.05, 0.01]), np.array([0.4, 0.38, 0.3, 0.35, 0.2]))
    sizes = np.array([1, 0.05, tension, 1, 0.05])
    robot = concentric().set(values)
    return Draw(robot, u, sizes, "rod_0.young_modulus", duration=0.45, pulses=ramps)
