"""The forward derivative of a rollout: the motion and its tangent, stepped together."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from soromox.mechanics.interface import Scalar, StateVector
from soromox.native.interface import choose, row
from soromox.simulation.derivatives import _krylov
from soromox.simulation.derivatives._checkpoints import Recording
from soromox.simulation.derivatives._sensitivity import (
    Accuracy,
    Arguments,
    Rebuild,
    stage_residual,
    step_end,
    unless_skipped,
)
from soromox.simulation.solver._errors import StepStart, error_norm
from soromox.simulation.solver._newton import shift
from soromox.simulation.solver._rows import Progress, Rows
from soromox.simulation.solver._scale import norm
from soromox.simulation.solver._sdirk import Stage, Stages, inherited
from soromox.simulation.solver._solver_state import Interval, SolverState, Trial

__all__ = ["push_forward"]


class _Tangent(NamedTuple):
    """The tangent of the solver's state."""

    y: StateVector
    stages: Stages
    size: Scalar  # the largest so far


def push_forward(rebuild: Rebuild, xs: list, saved: Recording, dxs: list) -> tuple:
    """The tangents of the final state, of the last step's stages, and of the saved rows."""
    control, equations, start, ts, end = Arguments(*rebuild(xs)).for_derivatives()
    scale = saved.scale
    accuracy, n = Accuracy(control, equations, scale), equations.n

    def varying(xs: list) -> tuple:
        arguments = Arguments(*rebuild(xs))
        return arguments.solver.y, arguments.solver.stages, arguments.ts

    def size_of(dy: StateVector) -> Scalar:
        return norm(accuracy.weights * jnp.concatenate([dy[:n], dy[2 * n :]]))

    def attempt(
        solver: SolverState, tangent: _Tangent, interval: Interval
    ) -> tuple[SolverState, _Tangent]:
        trial = control.try_step(equations, solver, interval)
        dy = jax.jvp(equations.rewrap, (solver.y,), (tangent.y,))[1]
        is_needed = trial.is_accepted
        stages, converged = _stages(
            rebuild, xs, dxs, accuracy, solver.t, trial, dy, tangent.stages, is_needed
        )
        change = trial.step._replace(y=dy, stages=stages)
        d_end = jax.jvp(
            lambda xs, y, stages: step_end(
                rebuild, xs, solver.t, change._replace(y=y, stages=stages)
            ),
            (xs, trial.step.y, trial.step.stages),
            (dxs, dy, stages),
        )[1]
        # Even a rejected step tells how large the tangent is about to become.
        size = jnp.maximum(tangent.size, jnp.where(converged, size_of(d_end), 0.0))
        if control.adaptive:
            before = StepStart(tangent.stages[-1], trial.continues)
            error = error_norm(change, before, accuracy.weights, scale.error_lifetimes(change.h))
            allowed = accuracy.tolerance(change.h, trial.scale) * size
            error_ratio = jnp.where(converged & (size > 0), error / allowed, 0.0)
            trial = trial._replace(error_ratio=jnp.maximum(trial.error_ratio, error_ratio))
        trial = trial._replace(solved=trial.solved & (converged | ~is_needed))
        solver, accepted = control.accept_or_reject(solver, trial, interval)
        moved = choose(accepted, _Tangent(d_end, stages, size), tangent)
        return solver, moved._replace(size=size)

    def change_of_row(progress: Progress, interval: Interval) -> StateVector:
        solver, index, tangent = progress
        y, rate = control.row(equations, solver, interval)
        of_tangent = solver._replace(y=tangent.y, stages=tangent.stages)
        change = control.row(equations, of_tangent, interval)[0] + rate * row(dts, index)
        if not control.adaptive:
            return change
        return jax.jvp(lambda y: saved.aligned(equations, y, index), (y,), (change,))[1]

    dy, stages, dts = jax.jvp(varying, (xs,), (dxs,))[1]
    first, rows = _Tangent(dy, stages, size_of(dy)), Rows(control, equations, ts, end)
    (solver, reached, last), changes = rows.step_through(start, first, attempt, change_of_row)
    dy = last.y
    if control.adaptive:  # These steps may have wrapped a joint at another time than those.
        dy = jax.jvp(lambda y: equations.align(y, saved.y), (solver.y,), (dy,))[1]
    return jnp.where(reached == len(ts), dy, np.nan), last.stages, changes


def _stages(
    rebuild: Rebuild,
    xs: list,
    dxs: list,
    accuracy: Accuracy,
    t: Scalar,
    trial: Trial,
    dy: StateVector,
    last_changes: Stages,
    is_needed: Bool[Array, ""],
) -> tuple[Stages, Bool[Array, ""]]:
    """The tangents of a step's stages, which keep each residual at zero."""
    equations, (y, h, stages, method) = Arguments(*rebuild(xs)).equations, trial.step
    gamma_h, guess = trial.step.gamma_h, last_changes[-1]

    def of_stage(carry: tuple, stage: Stage, x: Array) -> tuple:
        changes, converged = carry
        residual = stage_residual(rebuild, stage.t, gamma_h, trial.lookahead)
        _, slope, matrix = jax.linearize(residual, xs, stage.state(y, h, stages), x, has_aux=True)
        base = stage.state(dy, h, changes)

        def evaluate(dx: Array, share: Scalar) -> tuple[Array, None]:
            state = share * base + shift(dx, gamma_h, equations.n)
            return -equations.solve(matrix, slope([share * d for d in dxs], state, dx)), None

        limits = accuracy.solve_tolerance(h, trial.scale), accuracy.max_iterations(converged)
        found, converged = _krylov.solve(
            evaluate, stage.guess(guess, changes), None, accuracy.stage_weights(gamma_h), *limits
        )
        return stage.put(found.x + found.residual, changes), converged

    def of_row(carry: tuple, row: tuple[Stage, Array]) -> tuple:
        return unless_skipped(row[0], trial.step, lambda carry: of_stage(carry, *row), carry), None

    rows, first = Stage.all(equations, t, h, method), (inherited(method, last_changes), is_needed)
    return jax.lax.scan(of_row, first, (rows, stages[-len(rows.t) :]))[0]
