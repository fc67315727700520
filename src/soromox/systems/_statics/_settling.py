"""An Optimistix root finder that follows a robot to the equilibrium that it would settle into.

With the imbalance r and its derivative J in the coordinates of `Scales`, each step solves

    (J + σ I) δ = −(r + min(σ, ν) x)

for about the least shift σ ≥ 0 that keeps δ inside a trust region and leading downhill. Since
r + ν x = 0 is the equilibrium under the share 1 / (1 + ν) of all loads, a shift below ν raises the
load, and becomes the next ν. A shift above ν is an implicit Euler step of creep under the present
load, which carries the robot through buckling and snapping. With σ = 0 it is Newton's method.
"""

import inspect
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optimistix as optx
from jaxtyping import Array, Bool, Float, Int

from soromox.mechanics._breakdown import Breakdown, breakdown_at
from soromox.mechanics._host import body_of
from soromox.mechanics._spatial import Coordinates, Scalar
from soromox.native._fuse import filtered_jit, fuse
from soromox.native._trees import frozen
from soromox.systems._statics._balance import (
    Balance,
    Matrix,
    Scales,
    Tangent,
    diagonal,
    imbalance,
    precision,
    scales,
    tangent,
    updated_tangent,
)

__all__ = ["breakdown_in", "settle"]

_MAX_STEPS = 2000
_NUDGE = 0.01  # by `Scales.size`
_LONGEST_STEP = 0.5  # by `Scales.size`
_LONGEST_SHARE = 0.1  # of the way so far, where that is more: a coil may have any number of turns
_TIP_OVER_MEAN = 2.0  # a bound, in practice, on the largest displacement per unit of that size


@filtered_jit
def settle(balance: Balance, q0: Coordinates, ramped: Any) -> tuple[Coordinates, Bool[Array, ""]]:
    """The equilibrium, and whether it was found within the range of the model."""
    units = scales(balance.robot)

    def search(_: Any, q0: Coordinates) -> tuple[Coordinates, Scalar]:
        residual = lambda q, balance: imbalance(balance, units, q)
        options: dict[str, Any] = dict(scales=units, ramped=jnp.asarray(ramped, bool))
        if balance.model.has_loops:  # Loads cannot be raised from a shape whose loops are open.
            q0, is_open = _off_symmetry(balance, units, q0)
            options["ramped"] &= ~is_open
        # The `jit` round this function would keep every trace alive, long after ours is freed.
        found: Any = inspect.unwrap(optx.root_find)(
            residual, Settling(), q0, balance, options, max_steps=_MAX_STEPS, throw=False
        )
        converged = found.state.converged
        if balance.model.constraints:  # A gap that nothing can narrow leaves no imbalance.
            converged &= _are_constraints_met(balance, found.value)
        return found.value, converged.astype(float)

    def respond(linearised: Any, force: Coordinates) -> Coordinates:
        return units.solve(units.reduced(jax.jacfwd(linearised)(jnp.zeros_like(force))), force)

    residual = lambda q: imbalance(balance, units, q)
    q, converged = jax.lax.custom_root(residual, q0, search, respond, has_aux=True)
    return q, (converged > 0) & (breakdown_in(balance, frozen(q)) == Breakdown.NONE)


@fuse
def breakdown_in(balance: Balance, q: Coordinates) -> Int[Array, ""]:
    return breakdown_at(balance.model.chain, q)


@fuse
def _are_constraints_met(balance: Balance, q: Coordinates) -> Bool[Array, ""]:
    held = balance.held(q)
    unit = jnp.where(held.is_loop, body_of(balance.robot).size, 1.0)
    return jnp.all(jnp.abs(held.gaps.value) <= precision(7 / 16) * unit)


@fuse
def _off_symmetry(balance: Balance, units: Scales, q: Coordinates) -> tuple[Coordinates, Array]:
    """q, off any symmetry if a loop is open; and whether one is.

    A straight rod would not know which way to bend.
    """
    held = balance.held(q)
    is_open = jnp.any(
        held.is_loop & (jnp.abs(held.gaps.value) > 1e-3 * body_of(balance.robot).size)
    )
    steps = diagonal(units.basis) / jnp.sqrt(diagonal(units.motion))
    effects = jnp.abs(held.gaps.force(held.is_loop * _fixed_random(len(held.is_loop)))) * steps
    is_in_a_loop = effects > precision(1 / 2) * effects.max()
    return q + jnp.where(
        is_open & is_in_a_loop, _NUDGE * steps * _fixed_random(len(q)), 0.0
    ), is_open


def _fixed_random(count: int) -> np.ndarray:
    return np.random.default_rng(0).uniform(-1, 1, count)


class _Path(NamedTuple):
    x: Coordinates  # from the start
    step: Coordinates  # the last one
    withheld: Scalar  # ν
    shift: Scalar  # the last σ above zero
    radius: Scalar
    converged: Bool[Array, ""]
    stuck: Bool[Array, ""]
    local: Tangent  # from which the last step was taken
    is_close: Bool[Array, ""]  # whether that step was so short that its tangent still serves


class Settling(optx.AbstractRootFinder):
    """For `args` a `Balance`. Options: its `scales`, and whether the loads are to be `ramped`."""

    rtol: float = 0.0
    atol: float = 0.0
    norm: Any = optx.max_norm

    def init(self, fn: Any, q: Coordinates, args: Balance, options: dict, *_: Any) -> _Path:
        number = lambda x: jnp.asarray(x, q.dtype)
        withheld = number(jnp.where(options["ramped"], np.inf, 0.0))
        zero, no = jnp.zeros_like(q), jnp.array(False)
        shapes = jax.eval_shape(lambda q: tangent(args, options["scales"], q), q)
        none = jax.tree.map(jnp.zeros_like, shapes)
        return _Path(zero, zero, withheld, number(0.1), number(_LONGEST_STEP), no, no, none, no)

    def step(  # type: ignore[override]
        self, fn: Any, q: Coordinates, args: Balance, options: dict, path: _Path, tags: Any
    ) -> tuple[Coordinates, _Path, None]:
        local = updated_tangent(
            args, options["scales"], q, path.local, path.is_close, ~(path.converged | path.stuck)
        )
        q, path = _advance(options["scales"], local, q, path)
        return q, path, None

    def terminate(  # type: ignore[override]
        self, fn: Any, q: Coordinates, args: Balance, options: dict, path: _Path, tags: Any
    ) -> tuple[Array, Any]:
        return path.converged | path.stuck, optx.RESULTS.successful

    def postprocess(self, fn: Any, q: Coordinates, aux: None, *_: Any) -> tuple:  # type: ignore[override]
        return q, aux, {}


@fuse
def _advance(scales: Scales, local: Tangent, q: Coordinates, path: _Path) -> tuple:
    def advance(local: Tangent) -> tuple[Coordinates, _Path]:
        r, J = local.force, local.stiffness
        radius = jnp.minimum(path.radius, local.longest_step / _TIP_OVER_MEAN)
        # Constraints hold under any share of the load.
        x = path.x if local.blocked is None else path.x - local.blocked @ path.x
        step, shift = _least_shift(scales, r, J, path._replace(x=x), radius)
        size, last = scales.size(step), scales.size(path.step)
        settled = (size < precision(1 / 2)) | (scales.size(r) < precision(3 / 4))
        # A step that undoes the last one has overshot. One that carries on may be longer.
        turned = step @ scales.motion @ path.step < -0.3 * size * last
        longest = jnp.maximum(_LONGEST_STEP, _LONGEST_SHARE * scales.size(path.x))
        onward = _Path(
            path.x + step,
            step,
            # A short step was held back by a loss of stability, which more load must overcome.
            jnp.minimum(shift, path.withheld) * jnp.where(size < radius / 2, 0.75, 1.0),
            jnp.where(shift > 0, shift, path.shift),
            jnp.where(turned, size / 2, jnp.minimum(1.5 * path.radius, longest)),
            (shift == 0) & settled & ((last > 0) | (size == 0)),
            jnp.array(False),
            local,
            (shift == 0) & (size < precision(1 / 4)) & ~path.is_close,
        )
        # Where the forces are not finite, go back half way.
        back = path._replace(x=path.x - path.step / 2, step=path.step / 2, radius=last / 4)
        back = back._replace(stuck=~(last > precision(1 / 2)))
        new = jax.tree.map(lambda a, b: jnp.where(jnp.isfinite(size), a, b), onward, back)
        return q + scales.basis @ jnp.where(jnp.isfinite(size), step, -path.step / 2), new

    return jax.lax.cond(path.converged | path.stuck, lambda _: (q, path), advance, local)


class _Bisection(NamedTuple):
    low: Scalar  # the greatest shift that has failed
    high: Scalar  # the least that has served
    shift: Scalar  # the next to try
    step: Coordinates  # that of `high`
    is_done: Array | bool
    attempts: Array | int


def _least_shift(
    scales: Scales, r: Coordinates, J: Matrix, path: _Path, radius: Scalar
) -> tuple[Coordinates, Scalar]:
    """The step and its shift, by bisection. The step is NaN if no shift serves."""
    eye = np.eye(len(r))
    conservative = jnp.sum((J - J.T) ** 2) <= 0.04 * jnp.sum((J - eye) ** 2)

    def attempt(search: _Bisection) -> _Bisection:
        low, high, shift, best, _, count = search
        # The floor keeps neutral directions, as round a buckled rod, from blowing up the step.
        matrix = J + (shift + precision(3 / 8)) * eye
        step, pivots, parts = _eliminate(matrix, -r - jnp.minimum(shift, path.withheld) * path.x)
        # A negative pivot sends the step uphill, unless symmetry leaves it without a force. Other
        # loads than conservative ones make pairs of such pivots that mean nothing.
        excited = parts**2 * diagonal(scales.motion) > precision(3 / 2)
        uphill = jnp.sum((pivots < 0) & excited)
        size = scales.size(step)
        good = (size <= radius) & (jnp.where(conservative, uphill, uphill % 2) == 0)
        low, high = jnp.where(good, low, shift), jnp.where(good, shift, high)
        enough = (shift == 0) | (size > radius / 2) | (shift < precision(3 / 8))
        done = (good & enough) | (high < 1.01 * low)
        between = jnp.where(low > 0, jnp.sqrt(low * high), high / 4)
        following = jnp.where(high < np.inf, between, jnp.where(low > 0, 4 * low, path.shift))
        return _Bisection(low, high, following, jnp.where(good, step, best), done, count + 1)

    zero = jnp.zeros_like(radius)
    start = _Bisection(zero, zero + np.inf, zero, jnp.full_like(r, np.nan), False, 0)
    found = jax.lax.while_loop(lambda s: ~s.is_done & (s.attempts < 60), attempt, start)
    return found.step, found.high


def _eliminate(A: Matrix, b: Coordinates) -> tuple[Coordinates, Coordinates, Coordinates]:
    """A⁻¹ b by Gauss–Jordan without row swaps; the pivots; and the part of b that each one takes.

    A symmetric A has as many negative pivots as negative eigenvalues.
    """

    def step(rows: Float[Array, "dof dof+1"], k: Any) -> tuple[Array, Any]:
        pivot = rows[k, k]
        row = rows[k] * (1 / pivot)
        reduce = lambda _, x: (None, jnp.where(x[1] == k, row, x[0] - x[0][k] * row))
        return jax.lax.scan(reduce, None, (rows, index), unroll=small)[1], (pivot, row[-1])

    index: Any = np.arange(len(b), dtype=np.int32)
    small = len(b) <= 16
    rows, (pivots, parts) = jax.lax.scan(step, jnp.column_stack([A, b]), index, unroll=small)
    return rows[:, -1], pivots, parts
