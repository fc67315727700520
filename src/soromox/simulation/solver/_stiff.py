"""The stiff solver as rollouts use it: one kernel that gives the states at the saved times."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar

import equinox as eqx
import equinox.internal as eqxi
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from soromox.mechanics.interface import Scalar, StateVector
from soromox.native.interface import Check, Derivatives, call_fused, call_with_derivatives, frozen
from soromox.simulation.derivatives._adjoint import pull_back
from soromox.simulation.derivatives._checkpoints import Recorder, Recording, record_step
from soromox.simulation.derivatives._sensitivity import Arguments
from soromox.simulation.derivatives._tangent import push_forward
from soromox.simulation.solver._equations import Equations, Input, System
from soromox.simulation.solver._rows import Rows
from soromox.simulation.solver._solver_state import Interval, SolverState
from soromox.simulation.solver._stepping import StepControl

__all__ = ["StiffStepper"]

_CHECKPOINTS = 16  # between two saved times, for second derivatives


class StiffStepper(eqx.Module):
    control: StepControl
    # Whether it takes the methods of a model with contact even without any, to try their accuracy.
    imitates_contact: bool = eqx.field(static=True, default=False)

    fits_in_a_kernel: ClassVar[bool] = True

    def equations(self, system: System, t: Scalar, y: StateVector, u: Input) -> Equations:
        return Equations.of(system, t, y, u, not self.control.adaptive, self.imitates_contact)

    def start(self, equations: Equations, y: StateVector) -> SolverState:
        return self.control.start(equations, y)

    def restart(self, equations: Equations, solver: SolverState) -> SolverState:
        """Set the clock to zero. Constant steps remember nothing, so only y carries over."""
        if self.control.adaptive:
            return solver._replace(
                origin=0 * solver.origin, elapsed=0 * solver.elapsed, continues=jnp.array(False)
            )
        fresh = self.start(equations, solver.y)
        return fresh._replace(attempts=solver.attempts, status=solver.status)

    def advance(
        self,
        equations: Equations,
        solver: SolverState,
        ts: Float[Array, " times"],
        end: Scalar,
        check: Check | None = None,
    ) -> tuple[SolverState, Float[Array, "times state"]]:
        """The states at `ts`, which are NaN from a failure on. No step passes `end`."""
        # The adjoint may shorten the last step, so no row of a later call may lie in that.
        end = ts[-1] if self.control.adaptive else end
        arguments = self.control, equations, solver, ts, end
        (y, stages, rows), solver = call_with_derivatives(rollout, _RULES, arguments, check)
        return solver._replace(y=y, stages=stages), equations.closed(ts, rows)

    def resume(
        self, equations: Equations, solver: SolverState, ts: Float[Array, " times"], end: Scalar
    ) -> tuple[SolverState, Float[Array, "times state"]]:
        """Like `advance`, for a rollout that is not differentiated. Its loops are not yet closed.

        The steps may pass the last of `ts`, so they do not depend on how the rows are divided.
        """
        arguments = self.control, equations, solver, ts, end
        (y, stages, rows), solver = call_fused(rollout, arguments, {}, is_rollout=True)
        return solver._replace(y=y, stages=stages), rows


def rollout(
    control: StepControl, equations: Equations, solver: SolverState, ts: Array, end: Scalar
) -> tuple:
    """(What has derivatives, the rest of the solver's state)."""
    if len(ts) == 1:
        return _row_by_row(control, equations, solver, ts, end)
    attempt = lambda solver, _, interval: (control.attempt(equations, solver, interval), None)
    value = lambda progress, interval: _state_at(control, equations, progress.solver, interval)
    last, ys = Rows(control, equations, ts, end).step_through(solver, None, attempt, value)
    return _result(last.solver, ys)


def _record(*arguments: Any) -> tuple[tuple, Recording]:
    """The same, and what the derivatives need to know."""
    control, equations, solver, ts, end = Arguments(*arguments).for_derivatives()
    rows = Rows(control, equations, ts, end)
    attempt = lambda solver, own, interval: (control.attempt(equations, solver, interval), own)
    value = lambda progress, interval: _state_at(control, equations, progress.solver, interval)
    recorder, settle = Recorder.empty(rows, solver), functools.partial(record_step, rows)
    last, ys = rows.step_through(solver, recorder, attempt, value, settle)
    return _result(last.solver, ys), Recording.of(last, ys if equations.tumbles else None)


def _row_by_row(
    control: StepControl,
    equations: Equations,
    solver: SolverState,
    ts: Array,
    end: Scalar,
    *,
    checkpointed: bool = False,
) -> tuple:
    """The same steps in a scan over the rows, which JAX itself can differentiate."""
    loop: Callable = jax.lax.while_loop
    if checkpointed:
        loop = functools.partial(eqxi.while_loop, kind="checkpointed", checkpoints=_CHECKPOINTS)

    def to_row(solver: SolverState, t: Scalar) -> tuple[SolverState, StateVector]:
        solver = solver.from_now()
        interval = control.interval(equations, solver, t, end)
        is_ahead = lambda solver: control.posting(equations, solver, interval.is_ahead_of(solver))
        solver = loop(is_ahead, lambda solver: control.attempt(equations, solver, interval), solver)
        y = _state_at(control, equations, solver, interval, t - frozen(t))
        return solver, jnp.where(interval.is_reached_by(solver), y, np.nan)

    body: Callable = jax.checkpoint(to_row) if checkpointed else to_row
    return _result(*jax.lax.scan(body, solver, ts))


def _state_at(
    control: StepControl,
    equations: Equations,
    solver: SolverState,
    interval: Interval,
    delay: Scalar | None = None,
) -> StateVector:
    """A saved row. The `delay` is zero, and has the derivative of the row's time."""
    y, rate = control.row(equations, solver, interval)
    y = y if delay is None else y + rate * delay
    return equations.rewrap(y) if control.takes_free_steps(equations) else y


def _result(solver: SolverState, ys: Array) -> tuple:
    return (solver.y, solver.stages, ys), solver._replace(y=None, stages=None)  # type: ignore[arg-type]


_RULES = Derivatives(
    record=_record,
    push_forward=push_forward,
    pull_back=pull_back,
    reverse=lambda *xs: _row_by_row(*Arguments(*xs).for_derivatives(), checkpointed=True),
    forward=lambda *xs: _row_by_row(*Arguments(*xs).for_derivatives()),
)
