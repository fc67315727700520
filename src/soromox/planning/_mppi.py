"""Model-predictive path integral control (Williams, Aldrich and Theodorou 2017).

Many variations of a plan are simulated, and the next plan is their mean with the weights
exp(−cost / temperature). It needs no derivative.
"""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt32

from soromox.mechanics.interface import Scalar, StateVector
from soromox.native.interface import map_over
from soromox.planning._problem import Inputs, Policy, Problem

__all__ = ["Sampler"]

_KNOTS = 4  # A variation runs in straight lines between so many random inputs.
_FINEST = 0.03  # The variations' sizes range from `noise` down to this share of it.


class Sampler(eqx.Module):
    """`temperature` is a share of the amount by which a typical sample exceeds the best one."""

    samples: int = eqx.field(static=True)
    noise: Float[Array, " channels"]
    temperature: Scalar
    seed: Int[Array, ""]

    def improve(
        self, problem: Problem, t: Scalar, y: StateVector, us: Inputs, draw: Int[Array, ""]
    ) -> tuple[Inputs, Scalar]:
        """The next plan, and the least cost of any sample. Each `draw` gives other samples."""
        knots = min(_KNOTS, len(us))
        places = np.linspace(0, knots - 1, len(us))
        spline = np.maximum(1 - np.abs(places[:, None] - np.arange(knots)), 0)
        key = _scrambled(_scrambled(self.seed.astype(np.uint32)) + draw.astype(np.uint32))

        def simulate(sample: tuple[Array, Scalar]) -> tuple[Inputs, Scalar]:
            index, size = sample
            numbers = _normal(_scrambled(key + index), knots * len(self.noise))
            variation = spline @ numbers.reshape(knots, -1) * (size * self.noise)
            path = problem.follow(t, y, Policy(us + variation))
            return path.us, path.cost

        # Coarse variations explore and fine ones refine. The first sample is the plan itself.
        sizes = np.append(0.0, np.geomspace(1, _FINEST, self.samples - 1))
        plans, costs = map_over(simulate, (np.arange(self.samples, dtype=np.uint32), sizes))
        weights = self._weights(costs)
        return jnp.tensordot(weights, plans, 1), costs.min()

    def _weights(self, costs: Float[Array, " samples"]) -> Float[Array, " samples"]:
        """Samples that failed have none."""
        is_valid = jnp.isfinite(costs)
        excess = jnp.where(is_valid, costs - costs.min(), 0.0)
        # Unlike the plain mean, the geometric one is not ruled by a few samples with a huge cost.
        is_worse = excess > 0
        logarithms = jnp.log(jnp.where(is_worse, excess, 1.0))
        typical = jnp.exp(logarithms.sum() / jnp.maximum(is_worse.sum(), 1))
        weights = jnp.where(is_valid, jnp.exp(-excess / (self.temperature * typical)), 0.0)
        return weights / weights.sum()


def _normal(key: UInt32[Array, ""], count: int) -> Float[Array, " count"]:
    """Standard normal numbers by Box and Muller's method. `jax.random` cannot run in a kernel."""
    bits = _scrambled(key + np.arange(2 * count, dtype=np.uint32))
    radial, angular = jnp.split(((bits >> 9).astype(float) + 0.5) / 2**23, 2)
    return jnp.sqrt(-2 * jnp.log(radial)) * jnp.cos(2 * np.pi * angular)


def _scrambled(x: UInt32[Array, "..."]) -> UInt32[Array, "..."]:
    """The finaliser of MurmurHash3, in which each bit of x flips half the bits of the result."""
    x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
    return x ^ (x >> 16)
