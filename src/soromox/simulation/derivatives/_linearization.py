"""The derivatives of a few constant steps by the state and the input, as whole matrices.

Each stage's equations are differentiated once and factorised once. All columns then pass through
them side by side, on the SIMD lanes.

Rough derivatives take those of the stage in the middle of a step for all of its stages. That is
the exact step of the equations as linearised there, so its error is of second order in the step.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Bool, Float

from soromox.mechanics.interface import Instant, Scalar, State, StateVector, Unknowns, placed
from soromox.native.interface import call_when, choose, map_over, row
from soromox.simulation.derivatives._sensitivity import unless_skipped
from soromox.simulation.solver._equations import Equations, Input, System
from soromox.simulation.solver._sdirk import Stage, Stages, inherited
from soromox.simulation.solver._solver_state import SolverState
from soromox.simulation.solver._stepping import StepControl
from soromox.simulation.solver._tableau import STAGES

__all__ = ["linearize_steps"]

Columns = Float[Array, "columns state"]  # row i is the derivative of a state by entry i of [y, u]


_MIDDLE = 3  # the stage of the method of order 4 that lies half way through the step


class _Slopes(NamedTuple):
    """The derivatives of a stage's unknowns, with a row for each entry that is varied."""

    by_state: Float[Array, "state unknowns"]
    by_input: Float[Array, "channels unknowns"]


def linearize_steps(
    control: StepControl,
    system: System,
    t: Scalar,
    y: StateVector,
    u: Input,
    duration: Scalar,
    is_rough: Bool[Array, ""] | None = None,
) -> tuple[StateVector, Float[Array, "state state"], Float[Array, "state channels"]]:
    """The state after `duration`, and its derivatives. All are NaN if the steps fail.

    `is_rough` has no effect where a force has kinks, or there are constraints.
    """
    equations = Equations.of(system, t, y, u, has_constant_steps=True)
    start, model = control.start(equations, y), system(t, u)[0]
    used = None  # the first and the last stage whose derivatives are found, unless all are
    if is_rough is not None and equations.is_smooth and not model.constraints:
        used = jnp.where(is_rough, np.int32(_MIDDLE), np.array([0, STAGES - 1], np.int32))
    source = lambda stage: stage.index if used is None else jnp.clip(stage.index, *used)
    interval, seeds = (
        control.interval(equations, start, duration, duration),
        np.eye(len(y) + len(u)),
    )
    inputs = jnp.asarray(seeds[:, len(y) :])

    def attempt(carry: tuple[SolverState, Columns, Array | None]) -> tuple:
        solver, *changes = carry
        trial = control.try_step(equations, solver, interval)
        step = y, h, stages, method = trial.step

        def slopes_of(row: tuple[Stage, Unknowns]) -> _Slopes:
            stage, x = row
            find = lambda x: _slopes(
                system, t + stage.t, stage.state(y, h, stages), u, x, step.gamma_h
            )
            if used is not None:
                return call_when(source(stage) == stage.index, find, x)
            return find(x) if method is None else call_when(stage.is_stage, find, x)

        rows = Stage.all(equations, solver.t, h, method)
        slopes = jax.lax.map(slopes_of, (rows, stages[-len(rows.t) :]))

        def end_of(y: StateVector, stages: Stages) -> StateVector:
            return step._replace(y=y, stages=stages).corrected_end(equations, solver.t)

        through_end = jax.linearize(end_of, y, stages)[1]

        def through_step(column: tuple[StateVector, Stages | None, Input]) -> list:
            dy, last_changes, du = column
            dy = jax.jvp(equations.rewrap, (solver.y,), (dy,))[1]

            def through_stage(changes: Stages, stage: Stage, own: _Slopes) -> Stages:
                by_state, by_input = own if used is None else row(slopes, source(stage))
                return stage.put(stage.state(dy, h, changes) @ by_state + du @ by_input, changes)

            def through_row(changes: Stages, row: tuple[Stage, _Slopes]) -> tuple[Stages, None]:
                return unless_skipped(row[0], step, lambda x: through_stage(x, *row), changes), None

            first = (
                jnp.zeros_like(stages) if last_changes is None else inherited(method, last_changes)
            )
            changes, _ = jax.lax.scan(through_row, first, (rows, slopes))
            return [through_end(dy, changes), None if last_changes is None else changes]

        following, accepted = control.accept_or_reject(solver, trial, interval)
        return following, *choose(accepted, map_over(through_step, (*changes, inputs)), changes)

    # A step of BDF2 also depends on the stages of the one before.
    of_stages = None if start.method is None else jnp.zeros((len(seeds), *start.stages.shape))
    first = start, jnp.asarray(seeds[:, : len(y)]), of_stages
    solver, columns, _ = jax.lax.while_loop(
        lambda carry: interval.is_ahead_of(carry[0]), attempt, first
    )
    end = solver.y
    if model.has_loops:
        end, through_closing = jax.linearize(lambda y: equations.closed_state(duration, y), end)
        columns = map_over(through_closing, columns)
    end, columns = (jnp.where(solver.elapsed < interval.goal, np.nan, x) for x in (end, columns))
    return end, columns[: len(y)].T, columns[len(y) :].T


def _slopes(
    system: System, t: Scalar, y: StateVector, u: Input, x: Unknowns, gamma_h: Scalar
) -> _Slopes:
    model, _ = system(t, u)
    (q, qd, z), n = model.split(y), model.chain.num_dofs

    def residual(q: Array, others: Array) -> Unknowns:
        qd, z, held = jnp.split(others, [n, len(x)])
        model, u = system(t, held)
        return model.residual(State(q, qd, x[:n]), Instant(t, u, z), x[n:])

    def derivatives(f: Callable, at: Array) -> Array:
        if not len(at):
            return jnp.zeros((0, len(x)))
        return map_over(lambda change: jax.jvp(f, (at,), (change,))[1], jnp.eye(len(at)))

    # Apart from those by q, the derivatives leave the poses alone, and are much cheaper.
    others = jnp.concatenate([qd, z, u])
    by_q = derivatives(lambda q: residual(q, others), q)
    by_rest, by_input = jnp.split(derivatives(lambda v: residual(q, v), others), [len(x)])
    direct = placed(jnp.eye(len(z)), n, len(x))
    if n:
        direct = jnp.vstack([placed(model.mass_matrix(q), 0, len(x)) + gamma_h**2 * by_q, direct])
    lu, _, order = jax.lax.linalg.lu((direct + gamma_h * by_rest).T)

    def response(b: Unknowns) -> Unknowns:
        lower = solve_triangular(lu, b[order], lower=True, unit_diagonal=True)
        return -solve_triangular(lu, lower)

    return _Slopes(*jnp.split(map_over(response, jnp.vstack([by_q, by_rest, by_input])), [len(y)]))
