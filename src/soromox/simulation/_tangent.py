"""The forward derivative of a rollout: the motion and its tangent, stepped together."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from soromox.mechanics._model import StateVector
from soromox.mechanics._spatial import Scalar
from soromox.native._trees import choose
from soromox.simulation import _krylov
from soromox.simulation._errors import Before, error_norm
from soromox.simulation._scale import Scale, norm
from soromox.simulation._sdirk import Stage, Stages, Step, shift
from soromox.simulation._sensitivity import Accuracy, Arguments, Vary, stage_residual
from soromox.simulation._spans import Row
from soromox.simulation._stepping import Leg, March, Trial
from soromox.simulation._tableau import GAMMA

__all__ = ["push_forward"]


class _Tangent(NamedTuple):
    """Of a march."""

    y: StateVector
    stages: Stages
    size: Scalar  # the largest so far


def push_forward(vary: Vary, xs: list, saved: tuple[Scale, Row], dxs: list) -> tuple:
    """The tangents of the final state, of the last step's stages, and of the saved rows."""
    control, equations, start, ts, end = Arguments(*vary(xs))
    control, (scale, rows) = control.for_derivatives(), saved
    accuracy, n = Accuracy(control, equations, scale), equations.n

    def varying(xs: list) -> tuple:
        arguments = Arguments(*vary(xs))
        return arguments.march.y, arguments.march.stages, arguments.ts

    def size_of(dy: StateVector) -> Scalar:
        return norm(accuracy.weights * jnp.concatenate([dy[:n], dy[2 * n :]]))

    def attempt(march: March, tangent: _Tangent, leg: Leg) -> tuple[March, _Tangent]:
        trial = control.try_step(equations, march, leg)
        dy = jax.jvp(equations.rewrap, (march.y,), (tangent.y,))[1]
        wanted = trial.is_accepted
        stages, converged = _stages(
            vary, xs, dxs, accuracy, march.t, trial, dy, tangent.stages[-1], wanted
        )
        change = Step(dy, trial.step.h, stages)
        # Even a rejected step tells how large the tangent is about to become.
        size = jnp.maximum(tangent.size, jnp.where(converged, size_of(change.end()), 0.0))
        if control.adaptive:
            before = Before(tangent.stages[-1], trial.continues)
            error = error_norm(change, before, accuracy.weights, scale.lead_times(change.h))
            allowed = accuracy.tolerance(change.h) * size
            excess = jnp.where(converged & (size > 0), error / allowed, 0.0)
            trial = trial._replace(excess=jnp.maximum(trial.excess, excess))
        trial = trial._replace(solved=trial.solved & (converged | ~wanted))
        march, accepted = control.judge(march, trial, leg)
        moved = choose(accepted, _Tangent(change.end(), stages, size), tangent)
        return march, moved._replace(size=size)

    def to_row(carry: tuple[March, _Tangent], row: tuple[Scalar, Scalar, StateVector]) -> tuple:
        (t, dt, reached), march = row, carry[0].from_now()
        leg = control.leg(equations, march, t, end)
        march, tangent = jax.lax.while_loop(
            lambda both: leg.is_ahead_of(both[0]),
            lambda both: attempt(*both, leg),
            (march, carry[1]),
        )
        if control.adaptive:  # these steps may have wrapped a joint at another time than those
            y, dy = jax.jvp(lambda y: equations.align(y, reached), (march.y,), (tangent.y,))
            march = march._replace(y=y, continues=march.continues & jnp.all(y == march.y))
            tangent = tangent._replace(y=dy)
        change, _ = control.row(march._replace(y=tangent.y, stages=tangent.stages), leg)
        tangent = tangent._replace(y=jnp.where(leg.is_reached_by(march), tangent.y, np.nan))
        return (march, tangent), change + control.row(march, leg)[1] * dt

    dy, stages, dts = jax.jvp(varying, (xs,), (dxs,))[1]
    first = _Tangent(dy, stages, size_of(dy))
    changes: Array
    (_, last), changes = jax.lax.scan(to_row, (start, first), (ts, dts, rows.end))
    return last.y, last.stages, changes


def _stages(
    vary: Vary,
    xs: list,
    dxs: list,
    accuracy: Accuracy,
    t: Scalar,
    trial: Trial,
    dy: StateVector,
    guess: Array,
    wanted: Bool[Array, ""],
) -> tuple[Stages, Bool[Array, ""]]:
    """The tangents of a step's stages, which keep each residual at zero."""
    equations, (y, h, stages) = Arguments(*vary(xs)).equations, trial.step

    def of_stage(carry: tuple, row: tuple[Stage, Array]) -> tuple:
        (changes, converged), (stage, x) = carry, row
        residual = stage_residual(vary, stage.t, h, trial.survey)
        _, slope, matrix = jax.linearize(residual, xs, stage.state(y, h, stages), x, has_aux=True)
        base = stage.state(dy, h, changes)

        def evaluate(dx: Array, share: Scalar) -> tuple[Array, None]:
            state = share * base + shift(dx, GAMMA * h, equations.n)
            return -equations.solve(matrix, slope([share * d for d in dxs], state, dx)), None

        limits = accuracy.solve_tolerance, accuracy.max_iterations(converged)
        found, converged = _krylov.solve(
            evaluate, stage.guess(guess, changes), None, accuracy.stage_weights(h), *limits
        )
        return (stage.put(found.x + found.residual, changes), converged), None

    first = jnp.zeros_like(stages), wanted
    return jax.lax.scan(of_stage, first, (Stage.all(equations, t, h), stages))[0]
