"""The stiff solver's step control.

The loop is our own, not Diffrax's, so that a whole rollout is one kernel, a batch of them runs on
SIMD lanes, and both modes of differentiation work with the same arguments.
"""

import enum
import functools
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import equinox.internal as eqxi
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from soromox.mechanics._spatial import Coordinates, Scalar
from soromox.native._fuse import fuse, fuse_with_reverse
from soromox.simulation._equations import Equations, StateVector, Unknowns
from soromox.simulation._sdirk import interpolate, norm, step

__all__ = ["DEFAULT_TOLERANCE", "Scale", "Status", "StiffStepper"]

DEFAULT_TOLERANCE = 1e-4
_NEWTON_SHARE = 0.003  # of the error that a step may make
_CHECKPOINTS = 16  # between two saved times, in reverse mode


class Status(enum.IntEnum):
    RUNNING = 0
    DIVERGED = 1
    OUT_OF_STEPS = 2


class Scale(NamedTuple):
    """The size of the motion so far, to which errors are relative.

    That of q is a displacement of the body. A plain norm of [q, v] would chase shear waves that
    move nothing. Each first-order state has a size of its own.
    """

    reach: Coordinates
    length: Scalar
    origin: Coordinates
    displacement: Scalar
    states: Float[Array, " z"]

    @staticmethod
    def at(equations: Equations, y: StateVector) -> "Scale":
        (reach, length), n = equations.measures(y), equations.n
        return jax.lax.stop_gradient(
            Scale(reach, length, y[:n], 1e-6 * length, jnp.abs(y[2 * n :]))
        )

    def including(self, y: StateVector) -> "Scale":
        n = len(self.reach)
        moved = jnp.minimum(norm(self.reach * (y[:n] - self.origin)), self.length)
        states = jnp.maximum(self.states, jnp.abs(y[2 * n :]))
        return self._replace(displacement=jnp.maximum(self.displacement, moved), states=states)

    def weights(self, y: StateVector, tolerance: Scalar) -> Unknowns:
        """For errors in [q, z], such that a `norm` of 1 is the tolerance, or else rounding."""
        rounding = 50 * jnp.finfo(y.dtype).eps
        metres = tolerance * self.displacement + rounding * (
            norm(self.reach * y[: len(self.reach)]) + self.displacement
        )
        sizes = self.states + 1e-3 * jnp.max(self.states, initial=1e-3)
        return jnp.concatenate([self.reach * (1 / metres), 1 / ((tolerance + rounding) * sizes)])


class _March(NamedTuple):
    start: Scalar
    elapsed: Scalar  # since `start`
    y: StateVector
    x: Unknowns
    proposal: Scalar  # for the next step
    last: Scalar  # the last step's size
    polynomial: Float[Array, "4 state"]
    scale: Scale
    steps: Int[Array, ""]
    status: Int[Array, ""]

    @property
    def t(self) -> Scalar:
        return self.start + self.elapsed


class StiffStepper(eqx.Module):
    """Steps land on the multiples of `spacing` and on `jumps`.

    Between those they follow the tolerance if `adaptive`, and otherwise shrink only where Newton's
    method fails.
    """

    spacing: Scalar
    jumps: Float[Array, " jumps"]
    tolerance: Scalar
    max_steps: ArrayLike
    adaptive: ArrayLike

    def start(self, equations: Equations, t: Scalar, y: StateVector) -> _March:
        zero, none = jnp.zeros((), y.dtype), jnp.zeros((), jnp.int32)
        scale, polynomial = Scale.at(equations, y), jnp.zeros((4, len(y)), y.dtype)
        return _March(
            t,
            zero,
            y,
            jnp.zeros_like(y[equations.n :]),
            zero + self.spacing,
            zero + 1,
            polynomial,
            scale,
            none,
            none,
        )

    def restart(self, march: _March, t: Scalar) -> _March:
        return march._replace(start=t, elapsed=jnp.zeros_like(t))

    def advance(
        self, equations: Equations, march: _March, ts: Float[Array, " times"], end: Scalar
    ) -> tuple[_March, Float[Array, "times state"]]:
        """The states at `ts`, which are NaN from a failure on. No step passes `end`."""
        return _advance_natively(self, equations, march, ts, end)


def _advance(
    stepper: StiffStepper,
    equations: Equations,
    march: _March,
    ts: Array,
    end: Scalar,
    reverse: bool = False,
) -> tuple[_March, Array]:
    """In `reverse`, the loops keep checkpoints, from which reverse mode can take them again."""
    loop: Callable = jax.lax.while_loop
    if reverse:
        loop = functools.partial(eqxi.while_loop, kind="checkpointed", checkpoints=_CHECKPOINTS)
    duration = jax.lax.stop_gradient(end - march.start)

    def reach(march: _March, t: Scalar) -> tuple[_March, StateVector]:
        target = t - march.start
        short = lambda m: m.elapsed < target - _slack(m.start, target)
        going = lambda m: short(m) & (m.status == Status.RUNNING)
        march = loop(going, lambda m: _attempt(stepper, equations, m, duration), march)
        y = interpolate(march.y, march.polynomial, 1 + (target - march.elapsed) / march.last)
        return march, jnp.where(short(march), jnp.nan, y)

    return jax.lax.scan(jax.checkpoint(reach) if reverse else reach, march, ts)


_advance_natively = fuse_with_reverse(_advance, functools.partial(_advance, reverse=True))


def _slack(start: Scalar, elapsed: Scalar) -> Scalar:
    """Times that differ by less are the same."""
    return 4 * jnp.finfo(elapsed.dtype).eps * (jnp.abs(start) + jnp.abs(elapsed))


@fuse
def _attempt(
    stepper: StiffStepper, equations: Equations, march: _March, duration: Scalar
) -> _March:
    """Try one step, and propose the next."""
    frozen = jax.lax.stop_gradient
    stepper, old, n = frozen(stepper), frozen(march), equations.n
    slack = _slack(old.start, old.elapsed + jnp.minimum(stepper.spacing, duration))
    events = jnp.append(stepper.jumps - old.start, duration)
    event = jnp.min(jnp.where(events > old.elapsed + slack, events, duration))
    mark = (jnp.floor((old.elapsed + slack) / stepper.spacing) + 1) * stepper.spacing
    stop = jnp.where(mark < event - slack, mark, event)
    pieces = jnp.maximum(jnp.ceil((stop - old.elapsed) / old.proposal - 0.01), 1)
    h = (stop - old.elapsed) / pieces

    # What Newton's method leaves adds up over the steps, so it is relative to this step's motion.
    ahead = old.y + h * equations.implicit_rate(old.y, h / 2, old.x)
    pace = jnp.clip(norm(old.scale.reach * (ahead - old.y)[:n]) / old.scale.displacement, 1e-3, 1)
    weights = old.scale.weights(old.y, _NEWTON_SHARE * stepper.tolerance * pace)
    result = step(equations, march.t, march.y, h, old.x, weights)

    y, error = frozen(result.y), frozen(result.error)
    solved = result.converged & jnp.all(jnp.isfinite(y))
    scale = old.scale.including(jnp.where(solved, y, old.y))
    excess = norm(
        scale.weights(old.y, stepper.tolerance) * jnp.concatenate([error[:n], error[2 * n :]])
    )
    excess = jnp.where(stepper.adaptive, excess, 0.0)
    accepted = solved & (excess <= 1)
    growth = jnp.where(solved, jnp.clip(0.9 * jax.lax.rsqrt(jnp.sqrt(excess)), 0.2, 4.0), 0.3)
    # A step that a stop has cut short is no reason to shorten the next one.
    proposal = jnp.where(growth >= 4, jnp.maximum(h * growth, old.proposal), h * growth)

    elapsed = jnp.where(pieces == 1, stop, old.elapsed + h)
    moved = march._replace(
        elapsed=elapsed, y=result.y, x=frozen(result.x), last=h, polynomial=result.polynomial
    )
    march = jax.tree.map(lambda new, kept: jnp.where(accepted, new, kept), moved, march)
    status = jnp.where(old.steps + 1 >= stepper.max_steps, Status.OUT_OF_STEPS, Status.RUNNING)
    stuck = ~accepted & ~(proposal > 2 * _slack(old.start, old.elapsed) + 1e-15 * duration)
    status = jnp.where(stuck, Status.DIVERGED, status).astype(jnp.int32)
    return march._replace(proposal=proposal, scale=scale, steps=old.steps + 1, status=status)
