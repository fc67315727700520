"""The saved rows of a rollout, and the loop that steps through them.

The loop goes over the steps, and each step writes the rows that it has passed. So the members of a
batch step side by side, however many rows each of their steps holds.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from soromox.mechanics.interface import Scalar, StateVector
from soromox.native.interface import ResultTable, choose, row
from soromox.simulation.solver._equations import Equations
from soromox.simulation.solver._solver_state import Interval, SolverState
from soromox.simulation.solver._stepping import StepControl

__all__ = ["Index", "Progress", "Rows"]

Index = Int[Array, ""]


class Progress(NamedTuple):
    """What the loop carries."""

    solver: SolverState
    reached: Index  # the number of rows that the steps have passed
    own: PyTree  # whatever else the caller steps along


class Rows(NamedTuple):
    """The rows at the times `ts`, in a rollout whose steps do not pass `end`."""

    control: StepControl
    equations: Equations
    ts: Float[Array, " times"]
    end: Scalar

    def interval(self, solver: SolverState, index: Index) -> Interval:
        """The interval up to a row. An index past the last row stands for that one."""
        t = row(self.ts, jnp.minimum(index, len(self.ts) - 1))
        return self.control.interval(self.equations, solver, t, self.end)

    def is_reached(self, solver: SolverState, index: Index) -> Bool[Array, ""]:
        return (index < len(self.ts)) & self.interval(solver, index).is_reached_by(solver)

    def step_through(
        self,
        solver: SolverState,
        own: PyTree,
        attempt: Callable[[SolverState, PyTree, Interval], tuple[SolverState, PyTree]],
        value: Callable[[Progress, Interval], StateVector],
        settle: Callable[[Progress, Progress], Progress] | None = None,
    ) -> tuple[Progress, Float[Array, "times state"]]:
        """Repeat `attempt` until the last row. The rows are NaN from a failure on.

        `value` gives the row with the index `reached`, which lies in the solver's last step.
        `settle(before, after)` follows each attempt and its rows, and may set the clock back.
        """
        first = Progress(solver.from_now(), jnp.zeros((), np.int32), own)
        is_reached = lambda index: self.is_reached(first.solver, index)
        leading = jax.lax.while_loop(is_reached, lambda index: index + 1, first.reached)
        value_at = lambda progress, index: value(
            progress._replace(reached=index), self.interval(progress.solver, index)
        )

        def is_running(carry: tuple[Progress, ResultTable]) -> Bool[Array, ""]:
            solver, reached, _ = carry[0]
            runs = (reached < len(self.ts)) & self.interval(solver, reached).is_ahead_of(solver)
            return self.control.posting(self.equations, solver, runs)

        def one_attempt(carry: tuple[Progress, ResultTable]) -> tuple[Progress, ResultTable]:
            before, table = carry
            interval = self.interval(before.solver, before.reached)
            solver, own = attempt(before.solver, before.own, interval)
            after = Progress(solver, before.reached, own)
            reached, table = jax.lax.while_loop(
                lambda both: self.is_reached(solver, both[0]),
                lambda both: (both[0] + 1, both[1].write(both[0], value_at(after, both[0]))),
                (before.reached, table),
            )
            return (settle or _set_clock_back)(before, after._replace(reached=reached)), table

        carry = first._replace(reached=leading), ResultTable.empty(len(self.ts), solver.y)
        last, table = jax.lax.while_loop(is_running, one_attempt, carry)

        # What is left are the rows that needed no step, and those that no step has reached.
        skipping = lambda index: jnp.where(index == leading, last.reached, index)

        def write_another(carry: tuple[Index, ResultTable]) -> tuple[Index, ResultTable]:
            index, table = carry
            found = jnp.where(index < leading, value_at(first, index), np.nan)
            return skipping(index + 1), table.write(index, found)

        is_left = lambda carry: carry[0] < len(self.ts)
        _, table = jax.lax.while_loop(is_left, write_another, (skipping(first.reached), table))
        return last, table.finished()


def _set_clock_back(before: Progress, after: Progress) -> Progress:
    has_rows = after.reached > before.reached
    return after._replace(solver=choose(has_rows, after.solver.from_now(), after.solver))
