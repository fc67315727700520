"""The reverse derivative of a rollout, in one kernel.

The forward pass saves a `Checkpoint` for each row at most. Going backward, a checkpoint of one step
is transposed at once. A longer one is stepped through again, which cuts it into shorter ones that
wait on a stack. A step that proves too long for the adjoint is cut in the same way. So the memory
grows with the number of rows, and not with that of the steps.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Int

from soromox.mechanics.interface import Scalar, StateVector, Unknowns
from soromox.native.interface import Stack, add, choose
from soromox.simulation.derivatives import _krylov
from soromox.simulation.derivatives._checkpoints import Checkpoint, Recording
from soromox.simulation.derivatives._row_cotangents import PendingRows, RowCotangents
from soromox.simulation.derivatives._sensitivity import (
    Accuracy,
    Arguments,
    Rebuild,
    stage_residual,
    step_end,
    unless_skipped,
)
from soromox.simulation.solver._errors import step_factor
from soromox.simulation.solver._newton import shift
from soromox.simulation.solver._rows import Index, Rows
from soromox.simulation.solver._scale import norm, rounding
from soromox.simulation.solver._sdirk import Stage, Stages, Step, inherited, lookahead
from soromox.simulation.solver._solver_state import Interval, SolverState
from soromox.simulation.solver._tableau import tableau

__all__ = ["pull_back"]

_PIECES = 32  # into which a checkpoint is cut, at most
_CAPACITY = 8 * _PIECES  # enough for 32⁶ steps between two rows, and for shortening some
# The cotangents of so many numbers come with each iteration of a stage's solve. For more, such as a
# neural network's weights, it is quicker to go back through the residual once more at the end.
_FEW_NUMBERS = 128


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
    """The state of the backward pass."""

    cotangent: _Cotangent
    checkpoint: Checkpoint  # the latest that is left; without steps if none is
    stack: Stack  # the pieces before it, of the recorded checkpoint that it was cut from
    recorded: Index  # how many recorded checkpoints lie before those
    pending: PendingRows
    longest: Scalar  # the step that the adjoint allows
    attempts: Int[Array, ""]
    failed: Bool[Array, ""]


def pull_back(rebuild: Rebuild, xs: list, saved: Recording, cotangents: tuple) -> list:
    """The cotangents of `xs`, from those of the final state, the last stages and the rows."""
    y_bar, stages_bar, rows_bar = cotangents
    control, equations, start, ts, end = Arguments(*rebuild(xs)).for_derivatives()
    accuracy = Accuracy(control, equations, saved.scale)
    rows = RowCotangents.of(Rows(control, equations, ts, end), saved, rows_bar)

    def varying(xs: list) -> tuple:
        arguments = Arguments(*rebuild(xs))
        return arguments.solver.y, arguments.solver.stages, arguments.ts

    zero = jnp.zeros((), y_bar.dtype)
    xs_bar, impulse = list(map(jnp.zeros_like, xs)), jnp.zeros_like(stages_bar[0])
    like = Checkpoint.like(start)
    last = _Backward(
        cotangent=_Cotangent(saved.y, y_bar, stages_bar, xs_bar, impulse, zero),
        checkpoint=saved.checkpoint(saved.count - 1, like),
        stack=Stack.empty(_CAPACITY, ravel_pytree(like)[0]),
        recorded=saved.count - 1,
        pending=rows.all_pending(),
        longest=zero + np.inf,
        attempts=jnp.zeros((), np.int32),
        # Rows beyond a failure do no harm as long as nothing depends on them.
        failed=rows.has_lost_rows() | ((saved.reached < len(ts)) & jnp.any(y_bar != 0)),
    )
    done = jax.lax.while_loop(
        lambda backward: (backward.checkpoint.steps > 0) & ~backward.failed,
        lambda backward: _back_one_step(rebuild, xs, accuracy, rows, backward),
        last,
    )
    first = done.cotangent
    pending, (y_bar, stages_bar) = rows.of_step(start, -np.inf, done.pending)
    direct_bar = first.y + y_bar, first.stages + stages_bar, rows.of_times(pending)
    (direct,) = jax.vjp(varying, xs)[1](direct_bar)
    return [jnp.where(done.failed, np.nan, a + b) for a, b in zip(direct, first.xs, strict=True)]


def _back_one_step(
    rebuild: Rebuild, xs: list, accuracy: Accuracy, rows: RowCotangents, backward: _Backward
) -> _Backward:
    """Transpose the latest step, or else find that it has to be shorter."""
    control = accuracy.control
    backward = jax.lax.while_loop(
        lambda backward: _needs_cutting(rows, backward) & ~backward.failed,
        lambda backward: _cut(accuracy, rows, backward),
        backward,
    )
    checkpoint, stack = backward.checkpoint, backward.stack
    cotangent, pending, converged, error = _transpose(rebuild, xs, accuracy, rows, backward)
    # Even a rejected step tells how large the adjoint is about to become.
    size = jnp.where(converged, cotangent.size, backward.cotangent.size)
    growth = rows.expected_growth(pending)
    allowed = accuracy.tolerance(checkpoint.h, checkpoint.scale, growth) * size
    error_ratio = jnp.where(control.adaptive & (size > 0), error / allowed, 0.0)
    accepted = converged & (error_ratio <= 1)
    factor = jnp.where(converged, step_factor(error_ratio), 0.3)
    longest = jnp.where(
        accepted, jnp.maximum(checkpoint.h * factor, backward.longest), checkpoint.h * factor
    )
    is_stuck = ~(longest > rounding(longest) * checkpoint.end) | (not control.adaptive)

    is_on_stack = stack.size > 0
    earlier = choose(
        is_on_stack,
        ravel_pytree(checkpoint)[1](stack.top()),
        rows.saved.checkpoint(backward.recorded - 1, checkpoint),
    )
    gives_up = (~accepted & is_stuck) | (backward.attempts // 2 >= control.max_steps)
    return _Backward(
        cotangent=choose(accepted, cotangent, backward.cotangent)._replace(size=size),
        checkpoint=choose(accepted, earlier, checkpoint.shortened(longest)),
        stack=stack._replace(size=jnp.maximum(stack.size - accepted, 0)),
        recorded=backward.recorded - (accepted & ~is_on_stack),
        pending=pending._replace(
            count=jnp.where(accepted, pending.count, backward.pending.count),
            weight_met=jnp.where(accepted, pending.weight_met, backward.pending.weight_met),
        ),
        longest=longest,
        attempts=backward.attempts + 1,
        failed=backward.failed | gives_up,
    )


def _needs_cutting(rows: RowCotangents, backward: _Backward) -> Bool[Array, ""]:
    checkpoint = backward.checkpoint
    is_long = (checkpoint.steps > 1) | (checkpoint.h > 1.5 * backward.longest)
    stop = rows.next_stop(checkpoint.origin, checkpoint.elapsed, checkpoint.end)
    return is_long | (stop < np.inf)


class _Replay(NamedTuple):
    """The steps of a checkpoint, while they are taken again."""

    solver: SolverState
    bound: Scalar
    piece_start: SolverState  # of the piece that is not yet on the stack
    stack: Stack


def _cut(accuracy: Accuracy, rows: RowCotangents, backward: _Backward) -> _Backward:
    """Cut the latest checkpoint. Its last piece becomes the latest; the others go on the stack."""
    (control, equations, _), checkpoint = accuracy, backward.checkpoint
    is_too_long = (checkpoint.steps == 1) & (checkpoint.h > 1.5 * backward.longest)
    checkpoint = choose(is_too_long, checkpoint.shortened(backward.longest), checkpoint)
    start = checkpoint.start(accuracy.scale)
    interval = Interval(
        checkpoint.end,
        checkpoint.end - rounding(checkpoint.end) / 10 * checkpoint.end,
        checkpoint.bound,
    )
    piece = lambda start, end: Checkpoint.between(start, end, checkpoint.bound, checkpoint.longest)

    def attempt(replay: _Replay) -> _Replay:
        solver, bound, piece_start, stack = replay
        stop = rows.next_stop(solver.origin, solver.elapsed, checkpoint.end)
        bound = jnp.where(stop < np.inf, checkpoint.end, bound)
        trial = control.try_step(
            equations, solver, interval._replace(bound=jnp.minimum(bound, stop))
        )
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
    rebuild: Rebuild, xs: list, accuracy: Accuracy, saved_rows: RowCotangents, backward: _Backward
) -> tuple[_Cotangent, PendingRows, Bool[Array, ""], Scalar]:
    """The cotangent and the rows before the latest step; whether its solves converged; its error.

    Each stage's multiplier λ solves Jᵀ λ = x̄, and −λ is the cotangent of the stage's residual.
    """
    equations, checkpoint, after = accuracy.equations, backward.checkpoint, backward.cotangent
    h = checkpoint.h
    t = checkpoint.origin + checkpoint.elapsed
    y, back_through_wrap = jax.vjp(equations.rewrap, checkpoint.y)
    step = Step(y, h, checkpoint.stages, checkpoint.method)
    ahead, gamma_h, n = lookahead(equations, t, step), step.gamma_h, equations.n
    # A multiplier times the residual is a number, so its weights are the inverse of the unknowns'.
    body = accuracy.scale.body
    per_coordinate = body.mass * body.whole_motion_per_unit * accuracy.scale.displacement / gamma_h
    weights = jnp.concatenate([per_coordinate, accuracy.scale.state_sizes()])

    has_few_xs = sum(x.size for x in xs) <= _FEW_NUMBERS

    def back_through_stage(carry: tuple, stage: Stage, x: Unknowns, error_weight: Scalar) -> tuple:
        cotangent, momenta, _, converged = carry
        state, back_through_state = jax.vjp(lambda y, X: stage.state(y, h, X), y, checkpoint.stages)
        residual = stage_residual(rebuild, stage.t, gamma_h, ahead)
        _, back, matrix = jax.vjp(residual, xs, state, x, has_aux=True)
        _, back_through_solve = jax.vjp(lambda r: equations.solve(matrix, r), x)
        _, back_through_shift = jax.vjp(lambda x: shift(x, gamma_h, n), x)
        x_bar = jax.lax.dynamic_index_in_dim(cotangent.stages, stage.index, keepdims=False)

        def evaluate(multiplier: Unknowns, share: Scalar) -> tuple:
            xs_bar, state_bar, momentum = back(multiplier)
            product = momentum + back_through_shift(state_bar)[0]
            byproduct = xs_bar if has_few_xs else None, state_bar, momentum
            return back_through_solve(share * x_bar - product)[0], byproduct

        (plain,) = back_through_solve(x_bar)
        limits = accuracy.solve_tolerance(h, checkpoint.scale), accuracy.max_iterations(converged)
        like = xs if has_few_xs else None, state, x
        found, converged = _krylov.solve(evaluate, plain, like, weights, *limits)
        xs_bar, state_bar, momentum = found.byproduct
        if not has_few_xs:
            xs_bar = back(found.x)[0]
        y_bar, stages_bar = back_through_state(state_bar)
        change = _Cotangent(0 * y, y_bar, stages_bar, xs_bar, -found.x, 0 * after.size)
        cotangent = jax.tree.map(jnp.subtract, cotangent, change)
        momenta += error_weight * momentum
        estimate = lambda momenta: back_through_solve(momenta)[0]
        error = jax.lax.cond(stage.index == 0, estimate, jnp.zeros_like, momenta)
        return cotangent, momenta, error, converged

    def back_through_row(carry: tuple, row: tuple[Stage, Unknowns, Scalar]) -> tuple:
        return unless_skipped(
            row[0], step, lambda carry: back_through_stage(carry, *row), carry
        ), None

    end_of = lambda xs, y, stages: step_end(rebuild, xs, t, step._replace(y=y, stages=stages))
    end, back_through_end = jax.vjp(end_of, xs, y, checkpoint.stages)
    (end_bar,) = jax.vjp(lambda end: equations.align(end, after.at), end)[1](after.y)
    finish = checkpoint.finish(accuracy.scale, end)
    pending, of_rows = saved_rows.of_step(finish, checkpoint.elapsed, backward.pending)
    xs_bar, y_bar, stages_bar = back_through_end(end_bar + of_rows[0])
    stages_bar += after.stages + of_rows[1]
    last = after._replace(y=y_bar, stages=stages_bar, xs=add(after.xs, xs_bar))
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
    size = norm(weights * first.impulse)
    before = first._replace(
        at=checkpoint.y,
        y=back_through_wrap(first.y)[0],
        stages=jax.vjp(lambda rows: inherited(step.method, rows), first.stages)[1](first.stages)[0],
        size=jnp.maximum(after.size, size),
    )
    # As a displacement of the body, in which the errors of nearly dependent coordinates cancel.
    moved = jnp.sqrt(jnp.abs(error[:n] @ momenta[:n]) / body.mass)
    return before, pending, converged, jnp.hypot(force * moved, norm(weights[n:] * error[n:]))
