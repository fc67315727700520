"""A function of time that is given by a table."""

from collections.abc import Callable
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PyTree

from soromox._base import checks
from soromox.mechanics.interface import Scalar

__all__ = ["Samples", "as_uniform_field", "neighbours", "sample_times"]

Value = Float[Array, "..."]


@final
class Samples(eqx.Module):
    """A function of time that has the values `u` at the rising times `t` [s].

    It serves as an input, and wherever a load, an obstacle or a drive takes a function of time. A
    rollout lands a step on each of its times. Before the first and after the last, it is constant.
    Only a Diffrax solver with constant steps passes over those times.

    As a magnetic field, a flow or a distributed load, it is the same everywhere. Between two
    rotation matrices, an obstacle or a site turns about one axis.

    Args:
        u: One value for each time, along the first axis.
        hold: Whether each value holds until the next time. Otherwise straight lines join them.
    """

    t: Float[Array, " sample"]
    u: Float[Array, "sample ..."]
    hold: bool = eqx.field(static=True)

    def __init__(self, t: ArrayLike, u: ArrayLike, hold: bool = False) -> None:
        self.hold = checks.as_switch("hold", hold)
        self.t, self.u = checks.as_finite("t", t, ("samples",)), checks.as_float("u", u)
        if not len(self.t):
            raise ValueError("`t` must hold at least one time; got none.")
        checks.check_shape("u", self.u, (len(self.t), *self.u.shape[1:]), "one row per time")
        checks.check_finite("u", self.u)
        if not checks.is_traced(self.t):
            is_rising = np.diff(np.asarray(self.t), prepend=-np.inf) > 0
            checks.check_entries("t", self.t, is_rising, "rising")

    def __call__(self, t: ArrayLike) -> Value:
        """The value at one time."""
        before, after, fraction = neighbours(self, checks.as_shaped("t", t, (), "one time"))
        return before if self.hold else before + fraction * (after - before)


@jax.jit
def neighbours(samples: Samples, t: Scalar) -> tuple[Value, Value, Scalar]:
    """The values before and after t, and the fraction of the way between them. Holding gives 0."""
    ts, values, last = samples.t, samples.u, len(samples.t) - 1
    if not last:
        return values[0], values[0], jnp.zeros_like(t)
    k = _interval(ts, t)
    fraction = (t - ts[k]) / (ts[k + 1] - ts[k])
    if not samples.hold:
        return values[k], values[k + 1], jnp.where(t < ts[0], 0, jnp.where(t < ts[-1], fraction, 1))
    # The solver's derivatives follow a jump that moves, if it comes from rounding a continuous
    # function of time. So the row is found in that way. Just before a jump the sum may be rounded
    # up, which k itself corrects.
    place = jnp.where(t < ts[0], 0, jnp.where(t > ts[-1], last, k + fraction))
    held = values[jnp.minimum(jnp.floor(place).astype(np.int32), k + (t >= ts[-1]))]
    return held, held, jnp.zeros_like(t)


def _interval(ts: Float[Array, " sample"], t: Scalar) -> Int[Array, ""]:
    """The k with ts[k] ≤ t < ts[k + 1], or else the nearest one, by bisection."""

    def halve(_: Any, ends: tuple[Scalar, Scalar]) -> tuple[Scalar, Scalar]:
        low, high = ends
        middle = jnp.floor((low + high) / 2)
        is_past = ts[middle.astype(np.int32)] <= t
        return jnp.where(is_past, middle, low), jnp.where(is_past, high, middle)

    ends = jnp.zeros(()), jnp.zeros(()) + len(ts) - 1
    return jax.lax.fori_loop(0, len(ts).bit_length(), halve, ends)[0].astype(np.int32)


def as_uniform_field(field: Any) -> Callable | Array:
    """`Samples` as a `function(point, t)` that is the same everywhere. Other fields stay."""
    return (lambda point, t: field(t)) if isinstance(field, Samples) else field


def sample_times(tree: PyTree) -> list[Float[Array, " sample"]]:
    """The times of each `Samples` in it."""
    is_samples = lambda node: isinstance(node, Samples)
    return [node.t for node in jax.tree.leaves(tree, is_leaf=is_samples) if is_samples(node)]
