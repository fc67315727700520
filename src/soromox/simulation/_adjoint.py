"""The reverse derivative of a rollout, in one kernel.

The forward pass saves a `Checkpoint` for each row. Going backward, a checkpoint of one step is
transposed at once. A longer one is stepped through again, which cuts it into shorter ones that wait
on a stack. A step that proves too long for the adjoint is cut in the same way. So the memory grows
with the number of rows, and not with that of the steps.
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
from soromox.native._trees import add, choose
from soromox.simulation import _krylov
from soromox.simulation._checkpoints import Checkpoint, SavedRow
from soromox.simulation._equations import Equations
from soromox.simulation._errors import step_factor
from soromox.simulation._newton import shift
from soromox.simulation._scale import Scale, norm, rounding
from soromox.simulation._sdirk import Stage, Stages, Step, inherited, interpolate, lookahead
from soromox.simulation._sensitivity import (
    Accuracy,
    Arguments,
    Rebuild,
    stage_residual,
    step_end,
    unless_skipped,
)
from soromox.simulation._solver_state import Interval, SolverState
from soromox.simulation._tableau import tableau

__all__ = ["pull_back"]

_PIECES = 32  # into which a checkpoint is cut, at most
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


class _Backward(NamedTuple):
    """The state of the backward pass through one row's steps."""

    cotangent: _Cotangent
    checkpoint: Checkpoint  # the latest that is left; without steps if none is
    stack: Stack
    longest: Scalar  # the step that the adjoint allows
    attempts: Int[Array, ""]
    failed: Bool[Array, ""]


def pull_back(rebuild: Rebuild, xs: list, saved: tuple[Scale, SavedRow], cotangents: tuple) -> list:
    """The cotangents of `xs`, from those of the final state, the last stages and the rows."""
    (scale, rows), (y_bar, stages_bar, rows_bar) = saved, cotangents
    control, equations, *_ = Arguments(*rebuild(xs))
    accuracy = Accuracy(control.for_derivatives(), equations, scale)

    def back_through_row(carry: tuple, item: tuple[SavedRow, StateVector]) -> tuple:
        (cotangent, longest, attempts, failed), (row, row_bar) = carry, item
        lost = jnp.isnan(row.fraction)
        fraction = jnp.nan_to_num(row.fraction)
        at_row = lambda y, stages: interpolate(
            y, row.checkpoint.h, stages, row.checkpoint.method, fraction
        )[0]
        y_bar, stages_bar = row_bar, jnp.zeros_like(cotangent.stages)
        if not control.adaptive:
            y_bar, stages_bar = jax.vjp(at_row, cotangent.y, cotangent.stages)[1](row_bar)
        y_bar, stages_bar = cotangent.y + y_bar, cotangent.stages + stages_bar
        cotangent = cotangent._replace(at=row.end, y=y_bar, stages=stages_bar)
        # Rows beyond a failure do no harm as long as nothing depends on them.
        failed |= lost & jnp.any(cotangent.y != 0)
        checkpoint = row.checkpoint._replace(steps=jnp.where(lost, 0.0, row.checkpoint.steps))
        stack = Stack.empty(_CAPACITY, ravel_pytree(checkpoint)[0])
        done = jax.lax.while_loop(
            lambda backward: (backward.checkpoint.steps > 0) & ~backward.failed,
            lambda backward: _back_one_step(rebuild, xs, accuracy, backward),
            _Backward(cotangent, checkpoint, stack, longest, attempts, failed),
        )
        t_bar = jnp.where(lost, 0.0, row.rate @ row_bar)
        return (done.cotangent, done.longest, done.attempts, done.failed), t_bar

    def varying(xs: list) -> tuple:
        arguments = Arguments(*rebuild(xs))
        return arguments.solver.y, arguments.solver.stages, arguments.ts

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


def _back_one_step(
    rebuild: Rebuild, xs: list, accuracy: Accuracy, backward: _Backward
) -> _Backward:
    """Transpose the latest step, or else find that it has to be shorter."""
    control, equations = accuracy.control, Arguments(*rebuild(xs)).equations
    backward = jax.lax.while_loop(
        lambda backward: _needs_cutting(backward) & ~backward.failed,
        lambda backward: _cut(equations, accuracy, backward),
        backward,
    )
    checkpoint, stack = backward.checkpoint, backward.stack
    cotangent, converged, error = _transpose(rebuild, xs, accuracy, checkpoint, backward)
    # Even a rejected step tells how large the adjoint is about to become.
    size = jnp.where(converged, cotangent.size, backward.cotangent.size)
    allowed = accuracy.tolerance(checkpoint.h) * size
    error_ratio = jnp.where(control.adaptive & (size > 0), error / allowed, 0.0)
    accepted = converged & (error_ratio <= 1)
    factor = jnp.where(converged, step_factor(error_ratio), 0.3)
    longest = jnp.where(
        accepted, jnp.maximum(checkpoint.h * factor, backward.longest), checkpoint.h * factor
    )
    is_stuck = ~(longest > rounding(longest) * checkpoint.end) | (not control.adaptive)

    earlier = ravel_pytree(checkpoint)[1](stack.top())
    earlier = earlier._replace(steps=jnp.where(stack.size > 0, earlier.steps, 0.0))
    return _Backward(
        choose(accepted, cotangent, backward.cotangent)._replace(size=size),
        choose(accepted, earlier, checkpoint.shortened(longest)),
        stack._replace(size=jnp.maximum(stack.size - accepted, 0)),
        longest,
        backward.attempts + 1,
        backward.failed | (~accepted & is_stuck) | (backward.attempts // 2 >= control.max_steps),
    )


def _needs_cutting(backward: _Backward) -> Bool[Array, ""]:
    return (backward.checkpoint.steps > 1) | (backward.checkpoint.h > 1.5 * backward.longest)


class _Replay(NamedTuple):
    """The steps of a checkpoint, while they are taken again."""

    solver: SolverState
    bound: Scalar
    piece_start: SolverState  # of the piece that is not yet on the stack
    stack: Stack


def _cut(equations: Equations, accuracy: Accuracy, backward: _Backward) -> _Backward:
    """Cut the latest checkpoint. Its last piece becomes the latest; the others go on the stack."""
    control, checkpoint = accuracy.control, backward.checkpoint
    checkpoint = choose(checkpoint.steps > 1, checkpoint, checkpoint.shortened(backward.longest))
    start = checkpoint.start(accuracy.scale)
    interval = Interval(
        checkpoint.end,
        checkpoint.end - rounding(checkpoint.end) / 10 * checkpoint.end,
        checkpoint.bound,
    )
    piece = lambda start, end: Checkpoint.between(start, end, checkpoint.bound, checkpoint.longest)

    def attempt(replay: _Replay) -> _Replay:
        solver, bound, piece_start, stack = replay
        trial = control.try_step(equations, solver, interval._replace(bound=bound))
        # Rounding can change a decision, after which the steps miss the checkpoint's end.
        passes = trial.is_accepted & (
            trial.elapsed - checkpoint.end > checkpoint.end - interval.goal
        )
        solver = choose(passes, solver, control.accept_or_reject(solver, trial, interval)[0])
        solver = solver._replace(proposal=jnp.minimum(solver.proposal, checkpoint.longest))
        # Pieces grow if the steps prove more than expected, so that the stack keeps room.
        stride = jnp.ceil(
            jnp.maximum(checkpoint.steps, 2 * solver.steps - checkpoint.steps) / _PIECES
        )
        complete = (solver.steps - piece_start.steps >= stride) & interval.is_ahead_of(solver)
        pushed = stack.push(ravel_pytree(piece(piece_start, solver))[0])
        stack = pushed._replace(size=jnp.where(complete, pushed.size, stack.size))
        bound = jnp.where(passes, checkpoint.end, bound)
        return _Replay(solver, bound, choose(complete, solver, piece_start), stack)

    first = _Replay(start, checkpoint.bound, start, backward.stack)
    done = jax.lax.while_loop(lambda replay: interval.is_ahead_of(replay.solver), attempt, first)
    failed = ~interval.is_reached_by(done.solver) | (done.stack.size >= _CAPACITY)
    return backward._replace(
        checkpoint=piece(done.piece_start, done.solver),
        stack=done.stack,
        attempts=backward.attempts + 1,
        failed=backward.failed | failed | (backward.attempts // 2 >= control.max_steps),
    )


def _transpose(
    rebuild: Rebuild, xs: list, accuracy: Accuracy, checkpoint: Checkpoint, backward: _Backward
) -> tuple[_Cotangent, Bool[Array, ""], Scalar]:
    """The cotangent before a step, whether its solves converged, and its error.

    Each stage's multiplier λ solves Jᵀ λ = x̄, and −λ is the cotangent of the stage's residual.
    """
    equations, h, after = Arguments(*rebuild(xs)).equations, checkpoint.h, backward.cotangent
    t = checkpoint.origin + checkpoint.elapsed
    y, back_through_wrap = jax.vjp(equations.rewrap, checkpoint.y)
    step = Step(y, h, checkpoint.stages, checkpoint.method)
    ahead, gamma_h, n = lookahead(equations, t, step), step.gamma_h, equations.n
    # A multiplier times the residual is a number, so its weights are the inverse of the unknowns'.
    body = accuracy.scale.body
    per_coordinate = body.mass * body.whole_motion_per_unit * accuracy.scale.displacement / gamma_h
    weights = jnp.concatenate([per_coordinate, accuracy.scale.state_sizes()])

    def back_through_stage(carry: tuple, stage: Stage, x: Unknowns, error_weight: Scalar) -> tuple:
        cotangent, momenta, _, converged = carry
        state, back_through_state = jax.vjp(lambda y, X: stage.state(y, h, X), y, checkpoint.stages)
        residual = stage_residual(rebuild, stage.t, gamma_h, ahead)
        _, back, matrix = jax.vjp(residual, xs, state, x, has_aux=True)
        _, back_through_solve = jax.vjp(lambda r: equations.solve(matrix, r), x)
        _, back_through_shift = jax.vjp(lambda x: shift(x, gamma_h, n), x)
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
        return cotangent, momenta, error, converged

    def back_through_row(carry: tuple, row: tuple[Stage, Unknowns, Scalar]) -> tuple:
        return unless_skipped(
            row[0], step, lambda carry: back_through_stage(carry, *row), carry
        ), None

    def end(xs: list, y: StateVector, stages: Stages) -> StateVector:
        return equations.align(
            step_end(rebuild, xs, t, step._replace(y=y, stages=stages)), after.at
        )

    xs_bar, y_bar, stages_bar = jax.vjp(end, xs, y, checkpoint.stages)[1](after.y)
    last = after._replace(y=y_bar, stages=after.stages + stages_bar, xs=add(after.xs, xs_bar))
    none = jnp.zeros_like(after.impulse)
    stages = Stage.all(equations, t, h, step.method)
    solved = slice(-len(stages.t), None)
    rows = stages, step.stages[solved], jnp.asarray(tableau(step.method).adjoint_error)[solved]
    (first, momenta, error, converged), _ = jax.lax.scan(
        back_through_row, (last, none, none, ~backward.failed), rows, reverse=True
    )
    # These weights must not change with h, since sizes are compared across steps.
    force = body.mass * accuracy.scale.displacement / accuracy.scale.duration
    weights = jnp.concatenate([force * body.whole_motion_per_unit, weights[n:]])
    before = first._replace(
        at=checkpoint.y,
        y=back_through_wrap(first.y)[0],
        stages=jax.vjp(lambda rows: inherited(step.method, rows), first.stages)[1](first.stages)[0],
        size=jnp.maximum(after.size, norm(weights * first.impulse)),
    )
    # As a displacement of the body, in which the errors of nearly dependent coordinates cancel.
    moved = jnp.sqrt(jnp.abs(error[:n] @ momenta[:n]) / body.mass)
    return before, converged, jnp.hypot(force * moved, norm(weights[n:] * error[n:]))
