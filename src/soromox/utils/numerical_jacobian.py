"""Jacobians by finite differences, for functions that JAX cannot differentiate."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from soromox._base import checks

__all__ = ["approx_derivative"]

Point = Float[Array, " n"]

# The order p of each method's error. With the rounding error ε, the best step is ε^(1/(p + 1)).
_ORDERS = {"2-point": 1, "3-point": 2}


def approx_derivative(
    fun: Callable[..., ArrayLike],
    x0: ArrayLike,
    method: str = "3-point",
    rel_step: ArrayLike | None = None,
    abs_step: ArrayLike | None = None,
    f0: ArrayLike | None = None,
    bounds: tuple[ArrayLike, ArrayLike] = (-jnp.inf, jnp.inf),
    args: tuple = (),
    kwargs: dict[str, Any] | None = None,
) -> Float[Array, "*m n"]:
    """The Jacobian (m, n) of `fun(x, *args, **kwargs)` at `x0`, or (n,) if it has one output.

    Args:
        method: `"2-point"` for one-sided differences, or `"3-point"` for central ones, which
            become one-sided and of the same order next to a bound.
        rel_step: The step as a fraction of each entry of `x0`. By default it suits the precision.
        abs_step: The step itself, in place of `rel_step`.
        f0: `fun(x0)`, if it is known already.
        bounds: The lowest and the highest x at which `fun` may be called.
    """
    if method not in _ORDERS:
        raise ValueError(f"`method` must be one of {list(_ORDERS)}; got {method!r}.")
    x = jnp.atleast_1d(checks.as_float("x0", x0))
    checks.check_shape("x0", x, ("n",))
    checks.check_finite("x0", x)
    low, high = (checks.broadcast("bounds", bound, len(x), "entry of `x0`") for bound in bounds)
    if not checks.is_traced(x, low, high):
        checks.check_entries("bounds", low, low < high, "(low, high) with low < high")
        checks.check_entries("x0", x, (low <= x) & (x <= high), "within `bounds`")

    def evaluate(point: Point) -> Float[Array, " m"]:
        value = jnp.atleast_1d(jnp.asarray(fun(point, *args, **(kwargs or {}))))
        checks.check_shape("fun(x)", value, ("m",), "or be a scalar")
        return value

    center = evaluate(x) if f0 is None else jnp.atleast_1d(checks.as_float("f0", f0))
    order = _ORDERS[method]
    precision = center.dtype if jnp.issubdtype(center.dtype, jnp.floating) else x.dtype
    rounding = max(float(jnp.finfo(dtype).eps) for dtype in (x.dtype, precision))
    wanted = _steps(x, rounding ** (1 / (order + 1)), rel_step, abs_step)
    is_central = jnp.abs(wanted) <= jnp.minimum(x - low, high - x)
    one_sided = _within_bounds(wanted, (x - low) / order, (high - x) / order)

    def column(i: int) -> Float[Array, " m"]:
        def change(step: Array) -> Float[Array, " m"]:
            return evaluate(x.at[i].set(jnp.clip(x[i] + step, low[i], high[i]))) - center

        if order == 1:
            return change(one_sided[i]) / one_sided[i]
        # This is the slope at x of the parabola through the steps 0, a and b.
        a = jnp.where(is_central[i], wanted[i], one_sided[i])
        b = jnp.where(is_central[i], -a, 2 * a)
        return (change(a) * b / a - change(b) * a / b) / (b - a)

    jacobian = jnp.stack([column(i) for i in range(len(x))], axis=1)
    return jacobian[0] if len(jacobian) == 1 else jacobian


def _steps(
    x: Point, default_fraction: float, rel_step: ArrayLike | None, abs_step: ArrayLike | None
) -> Point:
    """A step for each entry. One that would be lost in rounding gives way to the default."""
    default = default_fraction * jnp.where(x < 0, -1, 1) * jnp.maximum(1, jnp.abs(x))
    if abs_step is not None:
        steps = checks.broadcast("abs_step", abs_step, len(x), "entry of `x0`")
    elif rel_step is not None:
        steps = x * checks.broadcast("rel_step", rel_step, len(x), "entry of `x0`")
    else:
        return default
    return jnp.where(x + steps == x, default, steps)


def _within_bounds(steps: Point, room_below: Point, room_above: Point) -> Point:
    """The steps as they are where they fit. The others go to the roomier side, as far as fits."""
    fits = (-room_below <= steps) & (steps <= room_above)
    size = jnp.minimum(jnp.abs(steps), jnp.maximum(room_below, room_above))
    return jnp.where(fits, steps, jnp.where(room_above >= room_below, size, -size))
