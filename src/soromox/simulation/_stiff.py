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

from soromox.mechanics._model import StateVector
from soromox.mechanics._spatial import Scalar
from soromox.native._custom import Derivatives, call_with_derivatives
from soromox.native._program import Check
from soromox.native._trees import frozen
from soromox.simulation._adjoint import pull_back
from soromox.simulation._checkpoints import Checkpoint, SavedRow
from soromox.simulation._equations import Equations, Input, System
from soromox.simulation._solver_state import SolverState
from soromox.simulation._stepping import StepControl
from soromox.simulation._tangent import push_forward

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
        arguments = self.control, equations, solver, ts, end
        (y, stages, rows), solver = call_with_derivatives(rollout, _RULES, arguments, check)
        return solver._replace(y=y, stages=stages), equations.closed(rows)


def rollout(*arguments: Any) -> tuple:
    return _integrate(*arguments)[0]


def _integrate(
    control: StepControl,
    equations: Equations,
    solver: SolverState,
    ts: Array,
    end: Scalar,
    checkpointed: bool = False,
) -> tuple:
    """((What has derivatives, the rest of the state), what the derivatives need to know)."""
    loop: Callable = jax.lax.while_loop
    if checkpointed:
        loop = functools.partial(eqxi.while_loop, kind="checkpointed", checkpoints=_CHECKPOINTS)

    def to_row(solver: SolverState, t: Scalar) -> tuple[SolverState, tuple[StateVector, SavedRow]]:
        start = solver.from_now()
        interval = control.interval(equations, start, t, end)
        solver = control.integrate(equations, start, interval, loop)
        y, rate = control.row(solver, interval)
        fraction = jnp.where(
            interval.is_reached_by(solver), control.fraction(solver, interval), np.nan
        )
        saved = SavedRow(
            Checkpoint.between(start, solver, interval.bound, solver.last + np.inf),
            solver.y,
            fraction,
            rate,
        )
        return solver, (y + rate * (t - frozen(t)), saved)

    body: Callable = jax.checkpoint(to_row) if checkpointed else to_row
    solver, (ys, rows) = jax.lax.scan(body, solver, ts)
    rest = solver._replace(y=None, stages=None)  # type: ignore[arg-type]
    return ((solver.y, solver.stages, ys), rest), (solver.scale, rows)


def _record(control: StepControl, equations: Equations, *arguments: Any, **options: Any) -> tuple:
    return _integrate(control.for_derivatives(), equations, *arguments, **options)


_RULES = Derivatives(
    record=_record,
    push_forward=push_forward,
    pull_back=pull_back,
    reverse=lambda *arguments: _record(*arguments, checkpointed=True)[0],
)
