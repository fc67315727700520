"""The search that follows a robot to the equilibrium that it would settle into, as one kernel.

With the imbalance r and its derivative H in the coordinates of `Units`, each step solves

    (H + σ I) δ = −(r + min(σ, ν) x)

for about the least shift σ ≥ 0 that keeps δ inside a trust region and leading downhill. Since
r + ν x = 0 is the equilibrium under the fraction 1 / (1 + ν) of all loads, a shift below ν raises
the load, and becomes the next ν. A shift above ν is an implicit Euler step of creep under the
present load, which carries the robot through buckling and snapping. With σ = 0 it is Newton's
method. Constraints hold under any load: the step also closes 1 / (1 + σ) of their gaps.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from soromox._base.numerics import diagonal, precision
from soromox.mechanics.interface import (
    Breakdown,
    ConstraintSet,
    Coordinates,
    Probed,
    Scalar,
    breakdown_at,
)
from soromox.native import fuse
from soromox.native.interface import call_when, choose
from soromox.systems.statics._balance import Balance
from soromox.systems.statics._feeding import advanced, started
from soromox.systems.statics._linear_model import Stiffness
from soromox.systems.statics._resting import Resting, Tangent
from soromox.systems.statics._units import Units

__all__ = ["Outcome", "Path", "advanced_path", "search"]

_MAX_STEPS = 2000
_MORE_FOR_FEEDING = 3  # Between walls, a rod advances by half its radius at a time.
_NUDGE = 0.01  # by `Units.size`
_LONGEST_STEP = 0.5  # by `Units.size`
_LONGEST_SHARE = 0.1  # of the way so far, where that is more: a coil may have any number of turns
_TIP_OVER_MEAN = 2.0  # a bound, in practice, on the largest displacement per unit of that size
# A load is light while each step is under this fraction of the one before. The first few steps are
# exempt, since the trust region may cut them short.
_LIGHT, _FIRST_STEPS = 0.3, 3
_OPEN_GAP = 1e-3  # of the robot's length; a loop with a wider gap counts as open


class Outcome(NamedTuple):
    """A search gives the first two. Only a judgement gives the others."""

    q: Coordinates
    converged: Bool[Array, ""]  # whether q was found, and lies within the range of the model
    residual: Scalar  # the norm of the imbalance
    is_clearly_stable: Bool[Array, ""]  # as in `Resting`


class Path(NamedTuple):
    """Where a search stands."""

    q: Coordinates
    x: Coordinates  # from the start
    step: Coordinates  # the last one
    last: Scalar  # its size
    withheld: Scalar  # ν
    shift: Scalar  # the last σ above zero
    radius: Scalar
    converged: Bool[Array, ""]
    stuck: Bool[Array, ""]
    is_newton: Bool[Array, ""]  # whether the last step had no shift
    is_close: Bool[Array, ""]  # whether the last step was so short that its tangent still serves

    @staticmethod
    def start(q: Coordinates, ramped: Bool[Array, ""]) -> "Path":
        number, no = lambda x: jnp.asarray(x, q.dtype), jnp.array(False)
        return Path(
            q=q,
            x=jnp.zeros_like(q),
            step=jnp.zeros_like(q),
            last=number(0.0),
            withheld=number(jnp.where(ramped, np.inf, 0.0)),
            shift=number(0.1),
            radius=number(_LONGEST_STEP),
            converged=no,
            stuck=no,
            is_newton=no,
            is_close=no,
        )


class _Iterate(NamedTuple):
    path: Path
    probed: Probed  # as in the last `Tangent`
    steps: Int[Array, ""]
    gap: Scalar  # the widest that the last step left; that of a loop in lengths of the robot
    residual: Scalar
    is_clearly_stable: Bool[Array, ""]
    is_light: Bool[Array, ""]  # as in `Resting.tangent`


@fuse
def search(
    balance: Balance, q0: Coordinates, ramped: Bool[Array, ""], judges: Bool[Array, ""] | None
) -> Outcome:
    """Search from q0, with the loads `ramped` or not; or if it `judges`, look only at q0 itself.

    One kernel does both, since they share nearly all their code. With None, it can only search.
    """
    resting = Resting.of(balance)
    units, limbs, slides = resting.units, resting.units.limbs, resting.model.chain.slides
    if slides:
        begun = started(resting.model, balance.u, q0, ramped)
        q0 = begun if judges is None else jnp.where(judges, q0, begun)
    most_steps = _MAX_STEPS * (_MORE_FOR_FEEDING if slides else 1)

    def iterate(old: _Iterate) -> _Iterate:
        path, (r, held) = old.path, resting.forces(old.path.q)
        if held is not None and slides:  # `_feed` closes the gaps of their servos.
            held = held._replace(gaps=held.gaps._replace(value=jnp.zeros_like(held.gaps.value)))
        local = resting.tangent(path.q, r, held, old.probed, path.is_close, old.is_light)
        new = old._replace(probed=local.probed, steps=old.steps + 1)
        advance = lambda: advanced_path(units, local, path)
        if held is not None and local.reactions is not None:
            unit = jnp.where(held.is_loop, units.length, 1.0)
            new = new._replace(gap=jnp.max(jnp.abs(local.reactions.unmet) / unit))
            if held.is_loop.any():
                is_wide = held.is_loop & (jnp.abs(held.gaps.value) > _OPEN_GAP * unit)
                is_open = (old.steps == 0) & is_wide.any()
                nudge = lambda: _off_symmetry(units, held, path)
                advance = functools.partial(jax.lax.cond, is_open, nudge, advance)
        if slides:
            advance = lambda: _feed(resting, local, path)
        if judges is not None:
            stop = lambda: path._replace(stuck=jnp.array(True))
            advance = functools.partial(jax.lax.cond, judges, stop, advance)
        path = advance()
        if resting.may_be_light:
            is_slow = (old.steps >= _FIRST_STEPS) & ~(path.last < _LIGHT * old.path.last)
            new = new._replace(is_light=old.is_light & ~is_slow)
        if judges is None:
            return new._replace(path=path)
        is_stable = call_when(judges, resting.is_clearly_stable, old.path.q, local)
        return new._replace(path=path, residual=local.residual, is_clearly_stable=is_stable)

    def goes_on(iterate: _Iterate) -> Bool[Array, ""]:
        return ~(iterate.path.converged | iterate.path.stuck) & (iterate.steps < most_steps)

    number, no = lambda x: jnp.asarray(x, q0.dtype), jnp.array(False)
    start = Path.start(q0, ramped)
    none = jnp.zeros(limbs.directions().T.shape, q0.dtype)
    is_light = ~no if judges is None else ~judges
    first = _Iterate(start, none, jnp.zeros((), np.int32), number(0.0), number(0.0), no, is_light)
    last = jax.lax.while_loop(goes_on, iterate, first)
    q = last.path.q
    converged = last.path.converged & (breakdown_at(resting.model.chain, q) == Breakdown.NONE)
    converged &= last.gap <= precision(7 / 16)  # A gap that nothing can close leaves no imbalance.
    return Outcome(q, converged, last.residual, last.is_clearly_stable)


def _off_symmetry(units: Units, held: ConstraintSet, path: Path) -> Path:
    """The start, moved off any symmetry. A straight rod would not know which way to bend.

    Loads cannot be raised from a shape whose loops are open, so none are withheld.
    """
    random = lambda count: np.random.default_rng(0).uniform(-1, 1, count)
    steps = units.limbs.merged(diagonal(units.basis)) / jnp.sqrt(units.motion_diagonal)
    effects = jnp.abs(held.gaps.force(held.is_loop * random(len(held.is_loop)))) * steps
    is_in_a_loop = effects > precision(1 / 2) * effects.max()
    nudge = _NUDGE * steps * random(len(steps))
    return path._replace(q=path.q + jnp.where(is_in_a_loop, nudge, 0.0), withheld=0 * path.shift)


def _feed(resting: Resting, local: Tangent, before: Path) -> Path:
    """A step of sliding rods. Where it nearly reaches an equilibrium, their servos move on."""
    path, room = (
        advanced_path(resting.units, local, before),
        local.longest_step * resting.reach(before.q),
    )
    q, has_arrived = advanced(resting.model, resting.balance.u, path.q, room / _TIP_OVER_MEAN)
    radius = jnp.minimum(before.radius, local.longest_step / _TIP_OVER_MEAN)
    moves = ~has_arrived & (path.last < radius / 2)
    # After such a move, the next step neither continues this one nor undoes it.
    moved = path._replace(q=q, step=0 * path.step, radius=before.radius, is_close=jnp.array(False))
    return choose(moves, moved, path)._replace(converged=path.converged & has_arrived)


def advanced_path(units: Units, local: Tangent, path: Path) -> Path:
    """After one step, from the `local` tangent at its q."""
    radius = jnp.minimum(path.radius, local.longest_step / _TIP_OVER_MEAN)
    step, size, shift = _least_shift(units, local, path, radius)
    pairs = jnp.stack([local.force, path.x, step]), jnp.stack([local.force, path.x, path.step])
    of_force, of_way, overlap = jax.lax.map(lambda pair: units.inner(*pair), pairs)
    settled = (size < precision(1 / 2)) | (jnp.abs(of_force) < precision(3 / 2))
    # A step that undoes the last one has overshot. One that carries on may be longer.
    turned = overlap < -0.3 * size * path.last
    longest = jnp.maximum(_LONGEST_STEP, _LONGEST_SHARE * jnp.sqrt(jnp.abs(of_way)))
    onward = path._replace(
        x=path.x + step,
        step=step,
        last=size,
        # A short step was held back by a loss of stability, which more load must overcome.
        withheld=jnp.minimum(shift, path.withheld) * jnp.where(size < radius / 2, 0.75, 1.0),
        shift=jnp.where(shift > 0, shift, path.shift),
        radius=jnp.where(turned, size / 2, jnp.minimum(1.5 * path.radius, longest)),
        converged=(shift == 0) & settled & ((path.last > 0) | (size == 0)),
        is_newton=shift == 0,
        is_close=(shift == 0) & (size < precision(1 / 4)) & ~path.is_close,
    )
    # Where the forces are not finite, go back half way.
    back = path._replace(
        x=path.x - path.step / 2,
        step=path.step / 2,
        last=path.last / 2,
        radius=path.last / 4,
        stuck=~(path.last > precision(1 / 2)),
        is_newton=jnp.array(False),
    )
    change = units.change(jnp.where(jnp.isfinite(size), step, -path.step / 2))
    return choose(jnp.isfinite(size), onward, back)._replace(q=path.q + change)


class _Bisection(NamedTuple):
    low: Scalar  # the greatest shift that has failed
    high: Scalar  # the least that has served
    shift: Scalar  # the next to try
    step: Coordinates  # that of `high`
    size: Scalar  # of that step
    is_done: Array | bool
    attempts: Int[Array, ""] | int


def _least_shift(
    units: Units, local: Tangent, path: Path, radius: Scalar
) -> tuple[Coordinates, Scalar, Scalar]:
    """The step, its size and its shift, by bisection. The step is NaN if no shift serves."""
    limbs, r, opening = units.limbs, local.force, local.reactions and local.reactions.opening
    stiffness = Stiffness.of(local.stiffness, local.reactions)
    conservative = stiffness.is_nearly_symmetric(limbs)
    if opening is not None:  # The force allows for the step that shuts the gaps, if that is short.
        r -= limbs.times(local.stiffness, opening) / jnp.maximum(1.0, 2 * units.size(opening))

    def attempt(old: _Bisection) -> _Bisection:
        low, high, shift = old.low, old.high, old.shift
        # The floor keeps neutral directions, as round a buckled rod, from blowing up the step.
        b = -r - jnp.minimum(shift, path.withheld) * path.x
        step, pivots, parts = stiffness.solve(limbs, shift + precision(3 / 8), b)
        step = step if opening is None else step - opening / (1 + shift)
        # A negative pivot sends the step uphill, unless symmetry leaves it without a force. Other
        # loads than conservative ones make pairs of such pivots that mean nothing.
        excited = parts**2 * units.motion_diagonal > precision(3 / 2)
        uphill = jnp.sum((pivots < 0) & excited)
        size = units.size(step)
        good = (size <= radius) & (jnp.where(conservative, uphill, uphill % 2) == 0)
        low, high = jnp.where(good, low, shift), jnp.where(good, shift, high)
        enough = (shift == 0) | (size > radius / 2) | (shift < precision(3 / 8))
        done = (good & enough) | (high < 1.01 * low)
        between = jnp.where(low > 0, jnp.sqrt(low * high), high / 4)
        following = jnp.where(high < np.inf, between, jnp.where(low > 0, 4 * low, path.shift))
        best = choose(good, (step, size), (old.step, old.size))
        return _Bisection(low, high, following, *best, done, old.attempts + 1)

    zero = jnp.zeros_like(radius)
    none: Float[Array, " dof"] = jnp.full_like(r, np.nan)
    start = _Bisection(zero, zero + np.inf, zero, none, zero + np.nan, False, 0)
    found = jax.lax.while_loop(lambda s: ~s.is_done & (s.attempts < 60), attempt, start)
    return found.step, found.size, found.high
