"""The reverse derivative of a rollout, in one kernel.

The forward pass saves a `Span` for each row. Going backward, a span of one step is transposed at
once. A longer one is stepped through again, which cuts it into shorter spans that wait on a stack.
So is a step that proves too long for the adjoint. Memory thus follows the rows, not the steps.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Int

from soromox.mechanics._forces import Unknowns
from soromox.mechanics._model import StateVector
from soromox.mechanics._spatial import Scalar
from soromox.native._stack import Stack
from soromox.native._trees import choose
from soromox.simulation import _krylov
from soromox.simulation._equations import Equations
from soromox.simulation._errors import growth
from soromox.simulation._scale import Scale, norm, rounding
from soromox.simulation._sdirk import Stage, Stages, Step, interpolate, shift, survey
from soromox.simulation._sensitivity import Accuracy, Arguments, Vary, stage_residual
from soromox.simulation._spans import Row, Span
from soromox.simulation._stepping import Leg, March
from soromox.simulation._tableau import GAMMA, tableau

__all__ = ["pull_back"]

_PIECES = 32  # into which a span is cut, at most
_CAPACITY = 8 * _PIECES  # enough for 32⁶ steps between two rows, and for shortening some


class _Cotangent(NamedTuple):
    at: StateVector  # the state to which it belongs
    y: StateVector
    stages: Stages  # of the step that led to y
    xs: list
    # The derivative by a constant term in the residual, and the largest norm that it has had.
    # Errors are relative to that.
    impulse: Unknowns
    size: Scalar


class _Descent(NamedTuple):
    """The way back through one row's span."""

    cotangent: _Cotangent
    span: Span  # the latest that is left; without steps if none is
    stack: Stack
    longest: Scalar  # the step that the adjoint allows
    attempts: Int[Array, ""]
    failed: Bool[Array, ""]


def pull_back(vary: Vary, xs: list, saved: tuple[Scale, Row], cotangents: tuple) -> list:
    """From the cotangents of the final state, of the last step's stages, and of the saved rows."""
    (scale, rows), (y_bar, stages_bar, rows_bar) = saved, cotangents
    control, equations, *_ = Arguments(*vary(xs))
    accuracy = Accuracy(control.for_derivatives(), equations, scale)

    def back_through_row(carry: tuple, item: tuple[Row, StateVector]) -> tuple:
        (cotangent, longest, attempts, failed), (row, row_bar) = carry, item
        lost = jnp.isnan(row.fraction)
        fraction = jnp.nan_to_num(row.fraction)
        at_row = lambda y, stages: interpolate(y, row.span.h, stages, fraction)[0]
        y_bar, stages_bar = row_bar, jnp.zeros_like(cotangent.stages)
        if not control.adaptive:
            y_bar, stages_bar = jax.vjp(at_row, cotangent.y, cotangent.stages)[1](row_bar)
        y_bar, stages_bar = cotangent.y + y_bar, cotangent.stages + stages_bar
        cotangent = cotangent._replace(at=row.end, y=y_bar, stages=stages_bar)
        # Rows beyond a failure do no harm as long as nothing depends on them.
        failed |= lost & jnp.any(cotangent.y != 0)
        span = row.span._replace(steps=jnp.where(lost, 0.0, row.span.steps))
        stack = Stack.empty(_CAPACITY, ravel_pytree(span)[0])
        done = jax.lax.while_loop(
            lambda descent: (descent.span.steps > 0) & ~descent.failed,
            lambda descent: _back_one_step(vary, xs, accuracy, descent),
            _Descent(cotangent, span, stack, longest, attempts, failed),
        )
        t_bar = jnp.where(lost, 0.0, row.rate @ row_bar)
        return (done.cotangent, done.longest, done.attempts, done.failed), t_bar

    def varying(xs: list) -> tuple:
        arguments = Arguments(*vary(xs))
        return arguments.march.y, arguments.march.stages, arguments.ts

    zero = jnp.zeros((), y_bar.dtype)
    xs_bar, impulse = list(map(jnp.zeros_like, xs)), jnp.zeros_like(stages_bar[0])
    last = _Cotangent(rows.end[-1], y_bar, stages_bar, xs_bar, impulse, zero)
    carry = last, zero + np.inf, jnp.zeros((), np.int32), jnp.array(False)
    ts_bar: Array
    (first, *_, failed), ts_bar = jax.lax.scan(
        back_through_row, carry, (rows, rows_bar), reverse=True
    )
    (direct,) = jax.vjp(varying, xs)[1]((first.y, first.stages, ts_bar))
    return [jnp.where(failed, np.nan, a + b) for a, b in zip(direct, first.xs, strict=True)]


def _back_one_step(vary: Vary, xs: list, accuracy: Accuracy, descent: _Descent) -> _Descent:
    """Transpose the latest step, or else find that it has to be shorter."""
    control, equations = accuracy.control, Arguments(*vary(xs)).equations
    descent = jax.lax.while_loop(
        lambda descent: _needs_cutting(descent) & ~descent.failed,
        lambda descent: _cut(equations, accuracy, descent),
        descent,
    )
    span, stack = descent.span, descent.stack
    cotangent, converged, error = _transpose(vary, xs, accuracy, span, descent)
    # Even a rejected step tells how large the adjoint is about to become.
    size = jnp.where(converged, cotangent.size, descent.cotangent.size)
    allowed = accuracy.tolerance(span.h) * size
    excess = jnp.where(control.adaptive & (size > 0), error / allowed, 0.0)
    accepted = converged & (excess <= 1)
    factor = jnp.where(converged, growth(excess), 0.3)
    longest = jnp.where(accepted, jnp.maximum(span.h * factor, descent.longest), span.h * factor)
    is_stuck = ~(longest > rounding(longest) * span.end) | (not control.adaptive)

    earlier = ravel_pytree(span)[1](stack.top())
    earlier = earlier._replace(steps=jnp.where(stack.size > 0, earlier.steps, 0.0))
    return _Descent(
        choose(accepted, cotangent, descent.cotangent)._replace(size=size),
        choose(accepted, earlier, span.shortened(longest)),
        stack._replace(size=jnp.maximum(stack.size - accepted, 0)),
        longest,
        descent.attempts + 1,
        descent.failed | (~accepted & is_stuck) | (descent.attempts // 2 >= control.max_steps),
    )


def _needs_cutting(descent: _Descent) -> Bool[Array, ""]:
    return (descent.span.steps > 1) | (descent.span.h > 1.5 * descent.longest)


class _Replay(NamedTuple):
    """A span, being taken again."""

    march: March
    bound: Scalar
    piece_start: March  # of the piece that is not yet on the stack
    stack: Stack


def _cut(equations: Equations, accuracy: Accuracy, descent: _Descent) -> _Descent:
    """Put all pieces of the latest span on the stack but the last, which becomes the latest."""
    control, span = accuracy.control, descent.span
    span = choose(span.steps > 1, span, span.shortened(descent.longest))
    start = span.start(accuracy.scale)
    leg = Leg(span.end, span.end - rounding(span.end) / 10 * span.end, span.bound)
    piece = lambda start, end: Span.between(start, end, span.bound, span.longest)

    def attempt(replay: _Replay) -> _Replay:
        march, bound, piece_start, stack = replay
        trial = control.try_step(equations, march, leg._replace(bound=bound))
        # Rounding can change a decision, after which the steps no longer land on the span's end.
        passes = trial.is_accepted & (trial.elapsed - span.end > span.end - leg.goal)
        march = choose(passes, march, control.judge(march, trial, leg)[0])
        march = march._replace(proposal=jnp.minimum(march.proposal, span.longest))
        # Pieces grow if the steps prove more than expected, so that the stack keeps room.
        stride = jnp.ceil(jnp.maximum(span.steps, 2 * march.steps - span.steps) / _PIECES)
        complete = (march.steps - piece_start.steps >= stride) & leg.is_ahead_of(march)
        pushed = stack.push(ravel_pytree(piece(piece_start, march))[0])
        stack = pushed._replace(size=jnp.where(complete, pushed.size, stack.size))
        bound = jnp.where(passes, span.end, bound)
        return _Replay(march, bound, choose(complete, march, piece_start), stack)

    first = _Replay(start, span.bound, start, descent.stack)
    done = jax.lax.while_loop(lambda replay: leg.is_ahead_of(replay.march), attempt, first)
    failed = ~leg.is_reached_by(done.march) | (done.stack.size >= _CAPACITY)
    return descent._replace(
        span=piece(done.piece_start, done.march),
        stack=done.stack,
        attempts=descent.attempts + 1,
        failed=descent.failed | failed | (descent.attempts // 2 >= control.max_steps),
    )


def _transpose(
    vary: Vary, xs: list, accuracy: Accuracy, span: Span, descent: _Descent
) -> tuple[_Cotangent, Bool[Array, ""], Scalar]:
    """The cotangent before a step, whether its solves converged, and its error.

    Each stage's multiplier λ solves Jᵀ λ = x̄, and −λ is the cotangent of the stage's residual.
    """
    equations, h, after = Arguments(*vary(xs)).equations, span.h, descent.cotangent
    t = span.origin + span.elapsed
    y, back_through_wrap = jax.vjp(equations.rewrap, span.y)
    surveyed, n = survey(equations, t, y, h), equations.n
    # A multiplier times the residual is a number, so its weights are the inverse of the unknowns'.
    body = accuracy.scale.body
    per_coordinate = body.mass * body.whole_reach * accuracy.scale.displacement / (GAMMA * h)
    weights = jnp.concatenate([per_coordinate, accuracy.scale.state_sizes()])

    def back_through_stage(carry: tuple, row: tuple[Stage, Unknowns, Scalar]) -> tuple:
        (cotangent, momenta, _, converged), (stage, x, error_weight) = carry, row
        state, back_through_state = jax.vjp(lambda y, X: stage.state(y, h, X), y, span.stages)
        residual = stage_residual(vary, stage.t, h, surveyed)
        _, back, matrix = jax.vjp(residual, xs, state, x, has_aux=True)
        _, back_through_solve = jax.vjp(lambda r: equations.solve(matrix, r), x)
        _, back_through_shift = jax.vjp(lambda x: shift(x, GAMMA * h, n), x)
        x_bar = jax.lax.dynamic_index_in_dim(cotangent.stages, stage.index, keepdims=False)

        def evaluate(multiplier: Unknowns, share: Scalar) -> tuple:
            xs_bar, state_bar, momentum = byproduct = back(multiplier)
            product = momentum + back_through_shift(state_bar)[0]
            return back_through_solve(share * x_bar - product)[0], byproduct

        (plain,) = back_through_solve(x_bar)
        limits = accuracy.solve_tolerance, accuracy.max_iterations(converged)
        found, converged = _krylov.solve(evaluate, plain, (xs, state, x), weights, *limits)
        xs_bar, state_bar, momentum = found.byproduct
        y_bar, stages_bar = back_through_state(state_bar)
        change = _Cotangent(0 * y, y_bar, stages_bar, xs_bar, -found.x, 0 * h)
        cotangent = jax.tree.map(jnp.subtract, cotangent, change)
        momenta += error_weight * momentum
        estimate = lambda momenta: back_through_solve(momenta)[0]
        error = jax.lax.cond(stage.index == 0, estimate, jnp.zeros_like, momenta)
        return (cotangent, momenta, error, converged), None

    end = lambda y, stages: equations.align(Step(y, h, stages).end(), after.at)
    y_bar, stages_bar = jax.vjp(end, y, span.stages)[1](after.y)
    last = after._replace(y=y_bar, stages=after.stages + stages_bar)
    none = jnp.zeros_like(after.impulse)
    rows = Stage.all(equations, t, h), span.stages, jnp.asarray(tableau().adjoint_error)
    (first, momenta, error, converged), _ = jax.lax.scan(
        back_through_stage, (last, none, none, ~descent.failed), rows, reverse=True
    )
    # These weights must not change with h, since sizes are compared across steps.
    force = body.mass * accuracy.scale.displacement / accuracy.scale.duration
    weights = jnp.concatenate([force * body.whole_reach, weights[n:]])
    before = first._replace(
        at=span.y,
        y=back_through_wrap(first.y)[0],
        stages=jnp.zeros_like(first.stages),
        size=jnp.maximum(after.size, norm(weights * first.impulse)),
    )
    # As a displacement of the body, in which the errors of nearly dependent coordinates cancel.
    moved = jnp.sqrt(jnp.abs(error[:n] @ momenta[:n]) / body.mass)
    return before, converged, jnp.hypot(force * moved, norm(weights[n:] * error[n:]))
