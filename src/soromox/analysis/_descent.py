"""Levenberg–Marquardt within bounds. That of Optimistix has none."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from soromox._base.numerics import least_in_box, precision
from soromox.mechanics.interface import Scalar

__all__: list[str] = []

Vector = Float[Array, " n"]
Square = Float[Array, "n n"]

# A trial is rejected if it brings less than this fraction of the fall in cost that was predicted.
# The robot may then have snapped to another equilibrium.
LEAST_GAIN = 0.1


class Quadratic(NamedTuple):
    """The Gauss–Newton model of a cost ½‖r‖² near one point."""

    gradient: Vector  # Jᵀr
    hessian: Square  # JᵀJ
    weights: Vector  # the square of the effect of each unknown, which scales its damping

    @staticmethod
    def of(r: Any, J: Any, weights: Any) -> "Quadratic":
        return Quadratic(r @ J, J.T @ J, weights)


class Search(NamedTuple):
    best: Vector
    cost: Scalar
    model: Quadratic
    predicted_fall: Scalar  # the fall in cost that the model predicts for the trial
    damping: Scalar
    growth: Scalar  # of the damping, at the next failure
    done: Bool[Array, ""]


def started(y: Vector, damping: float) -> Search:
    """A search whose first trial is y."""
    number, zero = lambda x: jnp.asarray(x, y.dtype), jnp.zeros_like(y)
    model = Quadratic(zero, jnp.zeros(2 * y.shape), zero)
    return Search(y, number(np.inf), model, number(1), number(damping), number(2), jnp.array(False))


@jax.jit
def advanced(
    old: Search, y: Vector, cost: Scalar, model: Quadratic, options: dict, rtol: float, atol: float
) -> tuple[Vector, Search]:
    """Judge the trial y, and propose the next. A cost that is not finite rejects it.

    The `options` are the bounds `lower` and `upper`, and the `max_step` of each unknown. The search
    is done when the model promises less than `rtol` of the cost plus `atol`.
    """
    gain = jnp.minimum((old.cost - cost) / old.predicted_fall, 1.0)
    better = (gain > LEAST_GAIN) & jnp.isfinite(cost + model.hessian.sum())
    damping, growth = adapted_damping(old.damping, old.growth, gain, better)
    model = model._replace(weights=jnp.maximum(model.weights, old.model.weights))
    keep = lambda new, old: jnp.where(better, new, old)
    y, cost, model = jax.tree.map(keep, (y, cost, model), (old.best, old.cost, old.model))

    lower, upper, max_step = options["lower"], options["upper"], options["max_step"]
    damped = model.hessian + damping * jnp.diag(model.weights)
    box = jnp.maximum(lower - y, -max_step), jnp.minimum(upper - y, max_step)
    step = least_in_box(damped, model.gradient, *box)
    predicted_fall = -step @ (model.gradient + model.hessian @ step / 2)
    # A small promise ends the search only if less damping would not make it larger.
    held_back = better & (gain > 0.75) & (damping * model.weights @ step**2 > predicted_fall / 4)
    done = ~(predicted_fall > rtol * cost + atol) & ~held_back
    return jnp.clip(y + step, lower, upper), Search(
        y, cost, model, predicted_fall, damping, growth, done
    )


def adapted_damping(
    damping: Scalar, growth: Scalar, gain: Scalar, is_accepted: Bool[Array, ""]
) -> tuple[Scalar, Scalar]:
    """The damping, and its growth at the next failure, by the rule of Nielsen (1999).

    The `gain` is the fall in cost that a trial has brought, over that which was predicted.
    """
    damping *= jnp.where(is_accepted, jnp.maximum(0.1, 1 - (2 * gain - 1) ** 3), growth)
    return jnp.maximum(damping, 10 * precision(1)), jnp.where(is_accepted, 2.0, 2 * growth)
