"""What a differentiated rollout saves on its way forward."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from soromox.mechanics.interface import Scalar, StateVector
from soromox.native.interface import ResultTable, choose, row
from soromox.simulation.solver._equations import Equations
from soromox.simulation.solver._methods import Plan
from soromox.simulation.solver._rows import Index, Progress, Rows
from soromox.simulation.solver._scale import Scale
from soromox.simulation.solver._sdirk import Stages
from soromox.simulation.solver._solver_state import SolverState
from soromox.simulation.solver._tableau import STAGES, Method

__all__ = ["Checkpoint", "Recorder", "Recording", "record_step"]

_ROWS_PER_CHECKPOINT = 2  # A usual step of a smooth motion passes more rows than that.


class Checkpoint(NamedTuple):
    """Some steps, and all that is needed to take just the same ones again.

    Near an impact the derivative changes so quickly with the state that other steps would not do.
    """

    # The solver's state at its start. All are floats, so that a checkpoint fits on a `Stack`.
    origin: Scalar
    elapsed: Scalar
    y: StateVector
    before: Float[Array, "rows unknowns"]  # the last stage before it, or for BDF2 all the rows
    last: Scalar
    continues: Scalar
    contraction: Scalar
    proposal: Scalar
    scale: Scale  # without the parts that never change
    method_before: Method | None
    plan: Plan
    # Where its steps lead, and what they obey.
    end: Scalar
    bound: Scalar
    longest: Scalar
    steps: Scalar
    # Its last step.
    h: Scalar
    stages: Stages
    method: Method | None

    @staticmethod
    def between(
        start: SolverState, end: SolverState, bound: Scalar, longest: Scalar
    ) -> "Checkpoint":
        number = lambda x: x.astype(end.y.dtype)
        clock = start.origin, start.elapsed
        scale = start.scale._replace(body=None, origin=None)  # type: ignore[arg-type]
        rows = STAGES if start.method is not None and start.method.is_multistep else 1
        before = start.stages[-rows:], start.last, number(start.continues), start.contraction
        course = end.elapsed, bound, longest, number(end.steps - start.steps)
        return Checkpoint(
            *clock,
            start.y,
            *before,
            start.proposal,
            scale,
            start.method,
            start.plan,
            *course,
            end.last,
            end.stages,
            end.method,
        )

    @staticmethod
    def like(solver: SolverState) -> "Checkpoint":
        """One without steps, which has the shapes of the others."""
        return Checkpoint.between(solver, solver, solver.elapsed, solver.last)

    def start(self, scale: Scale) -> SolverState:
        """`scale` is that of any time in the same rollout."""
        scale = self.scale._replace(body=scale.body, origin=scale.origin)
        stages = jnp.broadcast_to(self.before, self.stages.shape)
        last_step = stages, self.last, self.continues > 0, self.contraction
        counts = (jnp.zeros((), np.int32),) * 3
        return SolverState(
            self.origin,
            self.elapsed,
            self.y,
            *last_step,
            self.proposal,
            scale,
            *counts,
            self.method_before,
            self.plan,
        )

    def finish(self, scale: Scale, y: StateVector) -> SolverState:
        """As much of the solver's state at its end, y, as the rows in its last step depend on."""
        return self.start(scale)._replace(
            elapsed=self.end, y=y, stages=self.stages, last=self.h, method=self.method
        )

    def shortened(self, longest: Scalar) -> "Checkpoint":
        """This one step, to be taken as several."""
        steps = jnp.maximum(jnp.ceil(self.h / longest), 2.0)
        h = self.h / steps
        return self._replace(proposal=h, bound=self.end, longest=h, steps=steps)


class Recorder(NamedTuple):
    """Collects checkpoints while a rollout runs. They follow on each other without a gap."""

    table: ResultTable
    count: Index  # type: ignore[assignment]
    needed: Index  # how many of them lead up to the last row that has been reached
    start: SolverState  # of the one that is still open, which has the index `count`

    @staticmethod
    def empty(rows: Rows, solver: SolverState) -> "Recorder":
        """Steps that land on the rows need a checkpoint for each, since it holds their bound."""
        capacity = len(rows.ts)
        if not rows.control.lands_on_rows(rows.equations):
            capacity = math.ceil(capacity / _ROWS_PER_CHECKPOINT)
        none = jnp.zeros((), np.int32)
        table = ResultTable.empty(capacity, ravel_pytree(Checkpoint.like(solver))[0])
        return Recorder(table, none, none, solver.from_now())


def record_step(rows: Rows, before: Progress, after: Progress) -> Progress:
    """Note an attempt in the `Recorder` that the loop carries.

    A checkpoint of one step need not be stepped through again, so each step gets its own while
    there is room. Half of the room is free from the start, and the rest comes with the rows.
    """
    solver, (table, count, needed, start) = after.solver, after.own
    closes = has_rows = after.reached > before.reached
    if not rows.control.lands_on_rows(rows.equations):
        room = len(table.memory) / 2 * (1 + after.reached / len(rows.ts))
        closes = (solver.steps > before.solver.steps) & (count + 1 < room)
    bound = rows.interval(before.solver, before.reached).bound
    checkpoint = Checkpoint.between(start, solver, bound, solver.last + np.inf)
    table = table.write(count, ravel_pytree(checkpoint)[0], when=closes | has_rows)
    solver = choose(closes, solver.from_now(), solver)
    needed, start = jnp.where(has_rows, count + 1, needed), choose(closes, solver, start)
    return Progress(solver, after.reached, Recorder(table, count + closes, needed, start))


class Recording(NamedTuple):
    """What the forward pass saves."""

    scale: Scale  # of the whole motion
    y: StateVector  # at its end
    reached: Index  # the number of rows before a failure
    # The rows, if a joint tumbles. A derivative's steps may wrap that joint at other times.
    ys: Float[Array, "times state"] | None
    checkpoints: Float[Array, "capacity width"]  # each one flattened
    count: Index  # type: ignore[assignment]

    @staticmethod
    def of(last: Progress, ys: Array | None) -> "Recording":
        solver, reached, (table, _, count, _) = last
        # The results of a kernel must not hold whatever was in memory.
        capacity, width = table.memory.shape
        _, table = jax.lax.while_loop(
            lambda both: both[0] < capacity,
            lambda both: (both[0] + 1, both[1].write(both[0], jnp.zeros(width, solver.y.dtype))),
            (count, table),
        )
        return Recording(solver.scale, solver.y, reached, ys, table.finished(), count)

    def checkpoint(self, index: Index, like: Checkpoint) -> Checkpoint:
        """At a negative index, it is one without steps."""
        found = ravel_pytree(like)[1](row(self.checkpoints, jnp.maximum(index, 0)))
        return found._replace(steps=jnp.where(index >= 0, found.steps, 0.0))

    def aligned(self, equations: Equations, y: StateVector, index: Index) -> StateVector:
        """A state near a row, in the coordinates of that row."""
        return y if self.ys is None else equations.align(y, row(self.ys, index))
